"""Classification of error responses as permanent (`EngineError`) or transient (`EngineUnavailableError`)."""

from typing import Any

from scenefind.errors import EngineError, EngineUnavailableError
from scenefind.schemas.json_types import Json

_TRANSIENT_STATUSES = {429, 502, 503, 504}
_TRANSIENT_ERROR_TYPES = {
    "es_rejected_execution_exception",
    "illegal_index_shard_state_exception",
    "no_shard_available_action_exception",
    "node_closed_exception",
    "node_disconnected_exception",
    "node_not_connected_exception",
    "rejected_execution_exception",
    "search_context_missing_exception",
    "shard_not_found_exception",
    "unavailable_shards_exception",
}
_DISK_FULL_MARKERS = (
    "flood-stage",
    "read-only / allow delete",
    "No space left on device",
    "cluster create-index blocked",
)


def build_engine_error(status: int, error: Any) -> EngineError:
    """Return the exception for a failed request or item. `error` is its `error` value: an object, a string or None."""
    error_type, reason = _parse_error(error)
    if any(marker in reason for marker in _DISK_FULL_MARKERS):
        message = f"The cluster rejects writes because its disk is full. Free disk space and run again. ({reason})"
        return EngineError(message, status, error_type)
    if status == 401:
        message = (
            "The cluster returned HTTP 401: the credentials are missing or invalid. "
            "Check SCENEFIND_USERNAME and SCENEFIND_PASSWORD, or SCENEFIND_ENGINE_API_KEY."
        )
        return EngineError(message, status, error_type)
    message = f"The cluster returned HTTP {status}"
    if error_type:
        message += f" ({error_type})"
    message += f": {reason}" if reason else "."
    if status in _TRANSIENT_STATUSES or error_type in _TRANSIENT_ERROR_TYPES or _has_only_transient_causes(error):
        return EngineUnavailableError(message, status, error_type)
    return EngineError(message, status, error_type)


def check_response_complete(response: Any) -> None:
    """Raise `EngineError` if `response` is a search, count or multi-get that succeeded on only some of its shards."""
    if not isinstance(response, dict):
        return
    if "hits" in response or "count" in response:
        _check_search_complete(response)
    elif isinstance(response.get("docs"), list):
        for document in response["docs"]:
            if "error" in document:
                error = build_engine_error(500, document["error"])
                if error.error_type != "index_not_found_exception":
                    raise error


def _check_search_complete(response: Json) -> None:
    shards = response.get("_shards", {})
    shard_errors = [failure.get("reason") for failure in shards.get("failures", [])]
    for error in shard_errors:
        if not _is_transient(error):
            error_type, reason = _parse_error(error)
            raise EngineError(f"The search failed on some shards: {reason}", 500, error_type)
    if shard_errors or shards.get("failed") or shards.get("successful", 0) < shards.get("total", 0):
        message = f"The search succeeded on only {shards.get('successful')} of {shards.get('total')} shards."
        raise EngineUnavailableError(message, 503, "shards_unavailable")
    if response.get("timed_out"):
        raise EngineUnavailableError("The search timed out in the cluster.", 504, "timed_out")


def _has_only_transient_causes(error: Any) -> bool:
    # A search on an initializing shard returns HTTP 400 or 500, with the transient error as a nested cause.
    root_causes = error.get("root_cause") if isinstance(error, dict) else None
    return all(map(_is_transient, root_causes)) if root_causes else False


def _is_transient(error: Any) -> bool:
    if not isinstance(error, dict):
        return False
    return error.get("type") in _TRANSIENT_ERROR_TYPES or _is_transient(error.get("caused_by"))


def _parse_error(error: Any) -> tuple[str | None, str]:
    """Return the type of `error`, and its distinct reasons joined from the outermost to the innermost."""
    if not isinstance(error, dict):
        return None, str(error or "")[:300]
    reasons = [error.get("reason")]
    cause = error.get("caused_by") or next(iter(error.get("root_cause") or []), None)
    while isinstance(cause, dict):
        reasons.append(cause.get("reason"))
        cause = cause.get("caused_by")
    distinct_reasons = dict.fromkeys(str(reason) for reason in reasons if reason)
    return error.get("type"), ": ".join(distinct_reasons)[:1000]
