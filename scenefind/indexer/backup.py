"""Writes and restores a library as gzipped JSON Lines of its assets, state documents and features.

A backup has no rows: a restore derives them from the features.
"""

import gzip
import os
import tempfile
import zlib
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from scenefind.engine.codec import decode_json, encode_ndjson
from scenefind.errors import InputError, ScenefindError
from scenefind.indexer.backup_secrets import record_placeholder_origins, recover_from_origins, redact_document
from scenefind.indexer.fragment_sets.thumbnails import delete_orphaned_thumbnails
from scenefind.indexer.rebuild import synchronize_rows
from scenefind.plugin_config.generation import FORMAT_VERSION, Generation
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.json_types import Json
from scenefind.storage.mappings import list_library_names
from scenefind.storage.space_loader import load_space
from scenefind.storage.store import RESTORE_MARKER, Store
from scenefind.system.console import announce_step

_FORMAT_KEY = "scenefind_backup"
_PAGE_SIZES = {"assets": 1000, "features": 100}
_RESTORE_BATCH_SIZE = 5000
_MAX_HEADER_BYTES = 1 << 16
_MAX_LINE_BYTES = 256 << 20


def write_backup(store: Store, path: Path) -> dict[str, int]:
    """Write the library to `path` atomically, and return its document counts. Indexing may continue meanwhile.

    Raise `InputError` if `path` exists and is not a backup.
    """
    generation = store.get_generation()
    delete_orphaned_thumbnails(store)
    if path.exists() and not _is_backup(path):
        raise InputError(f"{path} exists and is not a backup. Pass the path of a new file.")
    try:
        descriptor, temporary_name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    temporary_path = Path(temporary_name)
    try:
        with announce_step(f"Backing up library {store.name}"), os.fdopen(descriptor, "wb") as file:
            counts = _write_documents(store, generation, file)
            file.flush()
            os.fsync(descriptor)
        if store.get_generation() != generation:
            raise ScenefindError(f"Library {store.name!r} was rebuilt during the backup. Run the backup again.")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    return counts


def restore_backup(settings: Settings, store: Store, path: Path) -> dict[str, int]:
    """Create a library from the backup at `path`, and return its document counts. It is searchable once complete."""
    with closing(_read_records(path)) as records:
        try:
            generation = Generation.from_json(next(records)["generation"])
        except KeyError, TypeError:
            raise InputError(f"{path} is damaged, or from a newer scenefind.") from None
        generation = replace(generation, number=1, build_id="", format=FORMAT_VERSION)
        if store.is_being_restored() and not store.vectors.get_live_generation():
            store.delete_indices()
        if store.name in list_library_names(store.engine):
            raise InputError(f"Library {store.name!r} exists. Restore under another name (--library), or delete it.")
        store.create_source_indices()
        try:
            store.open_state_store(RESTORE_MARKER).put_documents({RESTORE_MARKER: {}})
            with announce_step(f"Restoring library {store.name}"):
                counts = _index_documents(store, path, records)
                placeholder_origins = record_placeholder_origins(store)
                _create_vector_index(settings, store, generation)
        except BaseException:
            with suppress(ScenefindError):
                store.delete_indices()
            raise
    store.open_state_store(RESTORE_MARKER).delete_documents([RESTORE_MARKER], refresh=True)
    recover_from_origins(store, placeholder_origins)
    return counts


def _get_index_names(store: Store) -> dict[str, str]:
    """Return the index of each record type. Assets come first: by the time one is done, its features are stored."""
    return {"assets": store.assets.index, "features": store.blobs.index}


def _get_count_key(record_type: str, document: Json) -> str:
    """Return the key under which `document` is counted. State documents are counted apart from the assets."""
    return "notes" if "note" in document else record_type


def _is_backup(path: Path) -> bool:
    try:
        with closing(_read_records(path)) as records:
            next(records)
    except InputError:
        return False
    return True


def _write_documents(store: Store, generation: Generation, file: BinaryIO) -> dict[str, int]:
    """Write the header, every document and the document counts to `file`. Return the counts."""
    counts = Counter[str](assets=0, notes=0, features=0)
    with gzip.GzipFile(filename="", mode="wb", compresslevel=1, fileobj=file, mtime=0) as gzip_file:
        gzip_file.write(encode_ndjson({_FORMAT_KEY: FORMAT_VERSION, "generation": generation.to_json()}))
        for record_type, index in _get_index_names(store).items():
            store.engine.send_request("POST", f"/{index}/_refresh")
            for hit in store.engine.scan_hits(index, {"size": _PAGE_SIZES[record_type]}, "id"):
                gzip_file.write(encode_ndjson({record_type: redact_document(hit["_source"])}))
                counts[_get_count_key(record_type, hit["_source"])] += 1
        gzip_file.write(encode_ndjson({"end": counts}))
    return dict(counts)


def _read_records(path: Path) -> Generator[Json]:
    """Yield the header and then each record of the backup. Raise `InputError` if it is unreadable or too new."""
    try:
        with gzip.open(path) as gzip_file:
            header = decode_json(gzip_file.readline(_MAX_HEADER_BYTES).decode())
            if not isinstance(header, dict) or not isinstance(header.get(_FORMAT_KEY), int):
                raise ValueError("its first line is not a backup header")
            if header[_FORMAT_KEY] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {header[_FORMAT_KEY]}, from a newer scenefind. "
                    f"This version reads formats up to {FORMAT_VERSION}: upgrade it."
                )
            yield header
            while line := gzip_file.readline(_MAX_LINE_BYTES):
                yield decode_json(line.decode())
    except InputError:
        raise
    except (OSError, EOFError, ValueError, RecursionError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a backup: {getattr(error, 'strerror', None) or error}.") from None


def _index_documents(store: Store, path: Path, records: Iterator[Json]) -> dict[str, int]:
    """Write the documents of `records` to the engine, verify their counts, and return the counts."""
    index_names = _get_index_names(store)
    counts = Counter[str](assets=0, notes=0, features=0)
    recorded_counts = []

    def generate_actions() -> Iterator[tuple[Json, Json]]:
        for record in records:
            match record:
                case {"end": end_counts}:
                    recorded_counts.append(end_counts)
                case {"assets": {"id": str(document_id)}} | {"features": {"id": str(document_id)}} if len(record) == 1:
                    ((record_type, document),) = record.items()
                    counts[_get_count_key(record_type, document)] += 1
                    yield {"index": {"_index": index_names[record_type], "_id": document_id}}, document

    # `batched` would hold a batch of blobs in memory, whereas `islice` streams them.
    actions = generate_actions()
    while store.engine.write_bulk(islice(actions, _RESTORE_BATCH_SIZE)):
        pass
    if recorded_counts != [dict(counts)]:
        raise InputError(f"{path} is incomplete or damaged: its documents do not match the counts in its last line.")
    return dict(counts)


def _create_vector_index(settings: Settings, store: Store, generation: Generation) -> None:
    """Derive the rows from the restored features, and then add the alias that makes them searchable."""
    space = load_space(settings, store, generation)
    store.vectors.create_generation(generation, live=False)
    # An asset whose features were deleted during the backup is embedded again by the next run.
    assets_without_features = synchronize_rows(store, space, generation)
    store.assets.save_assets([replace(asset, state="pending") for asset in assets_without_features])
    alias = {"index": store.vectors.get_index_name(generation), "alias": store.vectors.alias}
    store.engine.send_request("POST", "/_aliases", {"actions": [{"add": alias}]})
