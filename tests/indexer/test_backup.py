"""Writing a backup, and restoring a library from it."""

import gzip

import pytest

from scenefind.errors import InputError
from scenefind.storage.mappings import list_library_names
from scenefind.storage.store import RESTORE_MARKER
from tests.indexer.helpers import get_embedded_count, get_nonzero_counts, snapshot_library


@pytest.fixture(scope="module")
def backup_path(reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("backup") / "library.jsonl.gz"
    reference.store.open_state_store("example").put_documents({"key": {"value": 1}})
    assert reference.backup(path)["assets"] == 5
    return path


def test_restore_reproduces_library(library, reference, reference_directory, backup_path):
    embedded_count = get_embedded_count(library)
    assert library.restore(backup_path)["assets"] == 5
    assert snapshot_library(library) == snapshot_library(reference)
    assert dict(library.store.open_state_store("example").scan_documents()) == {"key": {"value": 1}}
    assert library.search("a cat", all=True) == reference.search("a cat", all=True)
    assert get_nonzero_counts(library.index(reference_directory)) == {"unchanged": 4, "failed": 1}
    assert get_embedded_count(library) == embedded_count
    assert backup_path.stat().st_mode & 0o777 == 0o600


def test_backup_and_restore_overwrite_only_backups(reference, backup_path, directory):
    with pytest.raises(InputError, match="exists"):
        reference.restore(backup_path)
    with pytest.raises(InputError, match="is not a backup"):
        reference.backup(directory / "a.jpg")
    assert reference.backup(backup_path)["assets"] == reference.status()["indexed"] + 1
    assert list(backup_path.parent.iterdir()) == [backup_path]


@pytest.mark.parametrize(
    ("corrupt_backup", "expected_message"),
    [
        (lambda data: data[:-2000], "cannot be read as a backup"),
        (lambda data: b"path\na.jpg\n", "cannot be read as a backup"),
        (lambda data: gzip.compress(b"\n".join(gzip.decompress(data).splitlines()[:-3]), 1), "incomplete"),
        (lambda data: gzip.compress(b'{"scenefind_backup": 99}\n'), "newer scenefind"),
    ],
)
def test_restore_of_damaged_backup_creates_no_library(library, backup_path, tmp_path, corrupt_backup, expected_message):
    (tmp_path / "damaged").write_bytes(corrupt_backup(backup_path.read_bytes()))
    with pytest.raises(InputError, match=expected_message):
        library.restore(tmp_path / "damaged")
    assert library.name not in list_library_names(library.store.engine)


def test_index_rejects_library_of_interrupted_restore(library, backup_path, directory):
    library.store.create_source_indices()
    library.store.open_state_store(RESTORE_MARKER).put_documents({RESTORE_MARKER: {}})
    with pytest.raises(InputError, match="has not finished"):
        library.index(directory)
    library.restore(backup_path)
    assert library.status()["indexed"] == 4
