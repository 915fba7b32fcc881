"""Periodic synchronization with `watch_sources`."""

from scenefind.errors import EngineUnavailableError
from scenefind.indexer.sources.directory import list_directories
from scenefind.indexer.watch import watch_sources
from tests.indexer.helpers import get_nonzero_counts, list_indexed_names, write_photo


def test_watch_applies_changes_and_survives_outages(create_preloaded_library, directory, tmp_path):
    library = create_preloaded_library()
    injected_errors = []

    def sync_listing(listing):
        if injected_errors:
            raise injected_errors.pop()
        return library.sync_listing(listing)

    reports = watch_sources(lambda: [list_directories([directory])], sync_listing, 0.01)
    assert get_nonzero_counts(next(reports)) == {"added": 2}
    (directory / "a.jpg").rename(directory / "c.jpg")
    injected_errors.append(EngineUnavailableError("No response."))
    assert get_nonzero_counts(next(reports)) == {"moved": 1, "unchanged": 1}
    directory.rename(tmp_path / "renamed")
    assert get_nonzero_counts(next(reports)) == {"warnings": 1}
    (tmp_path / "renamed").rename(directory)
    assert get_nonzero_counts(next(reports)) == {"unchanged": 2}
    assert list_indexed_names(library) == ["b.jpg", "c.jpg"]


def test_watch_defers_file_until_copy_completes(create_preloaded_library, directory):
    library = create_preloaded_library()
    photo_bytes = write_photo(directory / "c.jpg", 2).read_bytes()
    file_sizes = [100, 200, 300, len(photo_bytes)]

    def list_sources_during_copy():
        listing = list_directories([directory])
        if file_sizes:
            (directory / "c.jpg").write_bytes(photo_bytes[: file_sizes.pop(0)])
        return [listing]

    reports = watch_sources(list_sources_during_copy, library.sync_listing, 0.01)
    assert [get_nonzero_counts(next(reports)) for _ in range(2)] == [{"added": 2}, {"added": 1, "unchanged": 2}]
