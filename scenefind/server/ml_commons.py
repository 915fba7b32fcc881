"""Installs the ML Commons connectors and the search pipeline through which OpenSearch calls scenefind."""

import json
import re
from collections.abc import Callable
from importlib.resources import files
from urllib.parse import quote, urlsplit

from scenefind.errors import EngineError, InputError, SetupError
from scenefind.schemas.json_types import Json

type RequestSender = Callable[[str, str, Json | None], Json]
"""Sends a method, a path and a body to the cluster, and returns the response body."""

_TRUSTED_ENDPOINTS_SETTING = "plugins.ml_commons.trusted_connector_endpoints_regex"
_PRIVATE_IP_SETTING = "plugins.ml_commons.connector.private_ip_enabled"


def render_template(name: str, values: dict[str, str]) -> Json:
    """Return the template `name` of `plugin_config`, with each `<key>` replaced by its JSON-escaped value."""
    text = files("scenefind.plugin_config").joinpath(f"templates/{name}.json").read_text()
    return json.loads(re.sub(r"<(\w+)>", lambda match: json.dumps(values[match[1]])[1:-1], text))


def install_connectors(
    send_request: RequestSender,
    server_url: str,
    token: str,
    library_name: str,
    field: str,
    *,
    allow_private_address: bool,
) -> dict[str, str]:
    """Create both models and the pipeline, and return their ids. `server_url` must be reachable from the cluster."""
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", server_url) or not urlsplit(server_url).hostname:
        raise InputError(f"{server_url!r} is not an address such as http://scenefind.internal:9280.")
    server_url = server_url.rstrip("/")
    _add_trusted_endpoint(send_request, server_url, allow_private_address=allow_private_address)
    values = {"server": server_url, "token": token, "library": library_name, "field": field}
    resource_ids = {}
    for role in ("rerank", "embeddings"):
        connector = render_template(f"{role}-connector", values)
        connector_id = send_request("POST", "/_plugins/_ml/connectors/_create", connector)["connector_id"]
        model = render_template("model", values | {"role": role, "connector": connector_id})
        response = send_request("POST", "/_plugins/_ml/models/_register?deploy=true", model)
        if "model_id" not in response:
            raise EngineError(f"ML Commons returned no model_id: {response}")
        resource_ids[f"{role}_model"] = response["model_id"]
    resource_ids["pipeline"] = f"scenefind-{library_name}"
    pipeline = render_template("rerank-pipeline", values | {"model": resource_ids["rerank_model"]})
    send_request("PUT", f"/_search/pipeline/{quote(resource_ids['pipeline'])}", pipeline)
    return resource_ids


def _add_trusted_endpoint(send_request: RequestSender, server_url: str, *, allow_private_address: bool) -> None:
    """Append `server_url` to the endpoints that connectors may call. The existing ones remain."""
    cluster_settings = send_request("GET", "/_cluster/settings?include_defaults=true&flat_settings=true", None)
    for level in ("transient", "persistent", "defaults"):
        if _TRUSTED_ENDPOINTS_SETTING in cluster_settings.get(level, {}):
            break
    else:
        raise SetupError("The cluster has no ML Commons plugin. The gateway of `scenefind serve` does not need it.")
    patterns = [*cluster_settings[level][_TRUSTED_ENDPOINTS_SETTING], f"^{re.escape(server_url)}/.*$"]
    changes: Json = {_TRUSTED_ENDPOINTS_SETTING: list(dict.fromkeys(patterns))}
    if allow_private_address:
        changes[_PRIVATE_IP_SETTING] = True
    send_request("PUT", "/_cluster/settings", {"transient" if level == "transient" else "persistent": changes})
