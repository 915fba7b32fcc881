"""Selects the read timeout of a request to the cluster."""

import re

from scenefind.plugin_config.gateway_settings import GatewaySettings

# The cluster sends no data for these requests until a task of unbounded duration has finished.
_TASK_REQUEST = re.compile(
    rb"^[^?]*/(_reindex|_delete_by_query|_update_by_query|_forcemerge|_snapshot|_downsample)(?:[/?]|$)"
    rb"|[?&]wait_for_completion(?:=true|=)?(?:&|$)"
)
_TIMEOUT_PARAMETER = re.compile(rb"[?&]\w*timeout=(\d{1,9})(ms|s|m|h|d)(?=&|$)")
_UNIT_SECONDS = {b"ms": 0.001, b"s": 1, b"m": 60, b"h": 3600, b"d": 86_400}


def select_read_timeout(target: bytes, settings: GatewaySettings) -> float:
    """Return the read timeout in seconds for `target`, a path with its query string."""
    requested_seconds = sum(int(count) * _UNIT_SECONDS[unit] for count, unit in _TIMEOUT_PARAMETER.findall(target))
    task_timeout = settings.gateway_task_timeout if _TASK_REQUEST.search(target) else 0
    return max(settings.gateway_read_timeout, task_timeout) + requested_seconds
