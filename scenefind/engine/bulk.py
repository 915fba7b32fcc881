"""`_bulk` and `_msearch` requests that retry only their transiently failed operations.

opensearch-py's `helpers.streaming_bulk` is not used: it retries only HTTP 429, never splits a body on HTTP 413, and
reorders the results of retried items, which callers pair with their actions by index.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from scenefind.engine import codec
from scenefind.engine.response_errors import build_engine_error, check_response_complete
from scenefind.engine.retry import retry_with_backoff
from scenefind.errors import EngineError, EngineUnavailableError
from scenefind.schemas.json_types import Json

type NdjsonSender = Callable[[bytes], Json]
"""Sends an NDJSON body without retrying, and returns the response body."""

_MAX_BATCH_ACTIONS = 5_000
_INITIAL_MAX_BATCH_BYTES = 8 << 20


class BulkWriter:
    """Sends bulk actions in batches, and lowers the batch size limit when the cluster or a proxy returns HTTP 413."""

    def __init__(self) -> None:
        self._max_batch_bytes = _INITIAL_MAX_BATCH_BYTES

    def write_actions(
        self, send_ndjson: NdjsonSender, actions: Iterable[tuple[Json, Json | None]], retry_timeout: float
    ) -> list[Json]:
        """Send (action line, source) pairs, and return their results in the order of `actions`."""
        encoded_actions = (
            codec.encode_ndjson(action) if source is None else codec.encode_ndjson(action, source)
            for action, source in actions
        )

        def send_batch(batch: list[bytes]) -> list[Json]:
            return self._send_batch(send_ndjson, batch)

        results: list[Json] = []
        for batch in self._split_into_batches(encoded_actions):
            results += _retry_failed_items(batch, send_batch, _check_bulk_item, retry_timeout)
        return results

    def _split_into_batches(self, actions: Iterable[bytes]) -> Iterator[list[bytes]]:
        batch: list[bytes] = []
        byte_count = 0
        for action in actions:
            if batch and (byte_count + len(action) > self._max_batch_bytes or len(batch) == _MAX_BATCH_ACTIONS):
                yield batch
                batch, byte_count = [], 0
            batch.append(action)
            byte_count += len(action)
        if batch:
            yield batch

    def _send_batch(self, send_ndjson: NdjsonSender, batch: list[bytes]) -> list[Json]:
        """Return one result per action of `batch`. On HTTP 413, split `batch` recursively."""
        body = b"".join(batch)
        try:
            return [next(iter(item.values())) for item in send_ndjson(body)["items"]]
        except EngineError as error:
            if error.status != 413:
                raise
            if len(batch) == 1:
                message = (
                    f"Bulk item of {len(body):,} bytes was rejected with HTTP 413. "
                    "Increase http.max_content_length or the proxy's request size limit."
                )
                raise EngineError(message, 413, error.error_type) from None
        self._max_batch_bytes = min(self._max_batch_bytes, len(body) // 2)
        results: list[Json] = []
        for smaller_batch in self._split_into_batches(batch):
            try:
                results += self._send_batch(send_ndjson, smaller_batch)
            except EngineUnavailableError as error:
                # The preceding batches are written, so only the remaining actions may be retried.
                results += [{"status": 503, "error": str(error)}] * (len(batch) - len(results))
                break
        return results


def execute_msearch(
    send_ndjson: NdjsonSender, searches: Sequence[tuple[str, Json]], routing: Json, retry_timeout: float
) -> list[Json]:
    """Return the responses to (index, body) pairs, in order. `routing` is added to the header line of each search."""

    def send_batch(batch: list[bytes]) -> list[Json]:
        return send_ndjson(b"".join(batch))["responses"]

    encoded_searches = [codec.encode_ndjson({"index": index} | routing, body) for index, body in searches]
    return _retry_failed_items(encoded_searches, send_batch, _check_search_response, retry_timeout)


def _retry_failed_items(
    items: list[bytes],
    send_batch: Callable[[list[bytes]], list[Json]],
    check_result: Callable[[Json], None],
    retry_timeout: float,
) -> list[Json]:
    """Return the result of each item, in order. `retry_timeout` restarts whenever some of the items succeed."""
    results: dict[int, Json] = {}

    def send_pending_items() -> None:
        pending_indices = [index for index in range(len(items)) if index not in results]
        batch_results = send_batch([items[index] for index in pending_indices])
        last_error = None
        for index, result in zip(pending_indices, batch_results, strict=True):
            try:
                check_result(result)
                results[index] = result
            except EngineUnavailableError as error:
                last_error = error
        if last_error:
            raise last_error

    if items:
        retry_with_backoff(send_pending_items, retry_timeout, count_completed=lambda: len(results))
    return [results[index] for index in range(len(items))]


def _check_bulk_item(item: Json) -> None:
    if "error" in item and item["status"] not in {404, 409}:
        raise build_engine_error(item["status"], item["error"])


def _check_search_response(response: Json) -> None:
    if "error" in response:
        raise build_engine_error(response.get("status", 500), response["error"])
    check_response_complete(response)
