"""Indexing against an engine that rejects writes or drops connections."""

import random
import threading
from collections import Counter

import pytest

from scenefind import Library
from scenefind.errors import EngineError
from tests.indexer.helpers import (
    get_nonzero_counts,
    get_top_file_name,
    list_indexed_names,
    snapshot_library,
    write_photo,
)
from tests.indexer.proxy import parse_bulk_actions

REJECTION_ERROR = {"type": "rejected_execution_exception", "reason": "the queue is full"}
FAULT_CYCLE = ("429", "partial rejection", "lost response", "partial rejection", "lost request", None, None)
MAX_BODY_BYTES = 60_000


def reject_some_actions(body, accepted_flags, forward_request):
    """Forward the accepted actions of the bulk `body`, and return a response that rejects the others with 429."""
    actions = list(zip(parse_bulk_actions(body), accepted_flags, strict=True))
    accepted_body = b"".join(lines for (_, lines), is_accepted in actions if is_accepted)
    accepted_items = iter(forward_request(accepted_body)[1]["items"] if accepted_body else [])
    items = [
        next(accepted_items) if is_accepted else {operation: {"status": 429, "error": REJECTION_ERROR}}
        for (operation, _), is_accepted in actions
    ]
    return 200, {"errors": True, "items": items}


def test_index_retries_every_transient_bulk_failure(create_library, create_preloaded_library, directory, proxy):
    rng = random.Random(3)
    fault_counts = Counter()
    lock = threading.Lock()

    def inject_fault(body, forward_request):
        with lock:
            fault = "413" if len(body) > MAX_BODY_BYTES else FAULT_CYCLE[fault_counts.total() % len(FAULT_CYCLE)]
            fault_counts[fault] += 1
            accepted_flags = [rng.random() < 0.5 for _ in parse_bulk_actions(body)]
        match fault:
            case "413" | "429":
                return int(fault), {"error": REJECTION_ERROR}
            case "partial rejection":
                return reject_some_actions(body, accepted_flags, forward_request)
            case "lost request":
                return None
            case "lost response":
                forward_request(body)
                return None
        return forward_request(body)

    proxy.on_write = inject_fault
    library, expected_library = create_library(), create_preloaded_library()
    proxied_library = Library(library.name, library.settings.model_copy(update={"url": proxy.url}))
    for number in range(24):
        write_photo(directory / f"copy-{number}.jpg")
    for _ in range(2):
        assert not proxied_library.index(directory).failed
        expected_library.index(directory)
        assert list_indexed_names(library) == list_indexed_names(expected_library)
        assert snapshot_library(library)["assets"] == snapshot_library(expected_library)["assets"]
        for path in sorted(directory.glob("copy-*"))[:5]:
            path.unlink()
    assert get_top_file_name(library, "a rocket") == "b.jpg"
    assert set(fault_counts) == {*FAULT_CYCLE, "413"}


def test_index_reports_full_disk_and_next_run_resumes(library, directory):
    library.index(directory)

    def set_flood_stage_block(value):
        index_settings = {"index.blocks.read_only_allow_delete": value}
        library.store.engine.send_request("PUT", f"/{library.store.blobs.index}/_settings", index_settings)

    # The engine removes the block at its next disk check, which may occur during one attempt.
    with pytest.raises(EngineError, match="disk is full"):
        for number in (2, 3, 4):
            write_photo(directory / "c.jpg", number)
            set_flood_stage_block(True)
            library.index(directory)
            library.forget(str(directory / "c.jpg"))
    set_flood_stage_block(None)
    assert get_nonzero_counts(library.index(directory)) == {"added": 1, "unchanged": 2}
