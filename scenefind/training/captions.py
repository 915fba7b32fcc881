"""Reads training captions by asset id: from a file, from a metadata field, or from the assets' stored captions."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

from scenefind.errors import InputError
from scenefind.indexer.sources.manifest import MANIFEST_COLUMNS
from scenefind.query.parsing.normalization import MAX_QUERY_CHARACTERS, normalize_query
from scenefind.schemas.assets import Asset
from scenefind.schemas.json_types import Json
from scenefind.storage.query_clauses import build_term_clause
from scenefind.storage.store import Store
from scenefind.system.console import console
from scenefind.text.tables import TableRow, format_cell, read_table, resolve_column
from scenefind.text.text_files import read_text
from scenefind.training.asset_resolver import AssetResolver
from scenefind.training.judgments import (
    AMBIGUOUS_GRADE_HEADERS,
    find_grade_header,
    get_cells,
    has_grades,
    parse_grade,
    remove_column,
    select_relevant_values,
)

_FILE_HEADERS = ("file", "filename", "filepath", "image", "image name", "image path", "photo", "video")
_COLUMN_ALIASES = {
    "path": [*_FILE_HEADERS, "url", "relevant", "id", "image id", "video id"],
    "caption": ["captions", "text", "sentence", "sentences", "description", "comment", "query", "label"],
}
_MAX_CAPTION_CHARACTERS = MAX_QUERY_CHARACTERS // 2
_DOCUMENT_BATCH_SIZE = 500

type CaptionPairs = Iterator[tuple[str, str]]
"""(file name or asset id, caption)"""


def read_captions(store: Store, path: str | Path | None = None, field: str | None = None) -> dict[str, list[str]]:
    """Return the distinct captions by asset id, normalized like queries.

    They come from the file `path`, from the metadata `field`, or with neither from the assets' stored captions.
    Raises `InputError` if there are none.
    """
    if path and field:
        raise InputError("--captions and --field are mutually exclusive. Pass only one of them.")
    store.assets.refresh()
    pairs = _read_file_captions(store, Path(path)) if path else _read_stored_captions(store, field)
    captions: defaultdict[str, set[str]] = defaultdict(set)
    for asset_id, text in pairs:
        with suppress(InputError):  # The caption contains no word.
            captions[asset_id].add(normalize_query(text[:_MAX_CAPTION_CHARACTERS]))
    if any(captions.values()):
        return {asset_id: sorted(texts) for asset_id, texts in captions.items() if texts}

    message = f"No indexed file of library {store.name!r} has a caption"
    if path:
        raise InputError(f"{message} in a `caption` column of {path}.")
    if field:
        raise InputError(f"{message} in the field {field!r}.")
    raise InputError(f"{message} in its metadata. Pass --captions FILE.")


def read_pairs(path: Path) -> CaptionPairs:
    """Return (file name, caption) from CSV, TSV, JSON Lines or COCO JSON, without the pairs whose grade is 0."""
    document = None
    if path.suffix.lower() == ".json":
        text = read_text(path)
        with suppress(json.JSONDecodeError, RecursionError):  # `read_table` reports the error with its line number.
            document = json.loads(text)
    if isinstance(document, dict) and "annotations" in document:
        return _parse_coco_pairs(path, document)
    rows = list(read_table(path, _COLUMN_ALIASES, ["path"]))
    grade_header = _find_caption_grade_header(rows)
    return (
        (str(remove_column(row, grade_header).get_text("path")), caption)
        for row in rows
        for caption in select_relevant_values(row, "caption", grade_header)
    )


def _find_caption_grade_header(rows: list[TableRow]) -> str | None:
    """Return the header of the grade column. In a caption table, a `rating` or a class `label` is not a grade."""
    # Numbers under `relevant` are asset ids, unless another column names the file or they are all 0 or 1.
    has_file_column = any(get_cells(row, header) for row in rows[:1] for header in ("path", *_FILE_HEADERS, "url"))
    if (
        all("path" in remove_column(row, "relevant").values for row in rows)
        and has_grades(rows, "relevant")
        and (has_file_column or _is_binary_column(rows, "relevant"))
    ):
        return "relevant"
    if not any("caption" in remove_column(row, "label").values for row in rows):
        return find_grade_header(rows, ())
    if any(get_cells(row, "query") for row in rows[:1]):
        return find_grade_header(rows, AMBIGUOUS_GRADE_HEADERS)
    headers = [header for header in AMBIGUOUS_GRADE_HEADERS if header not in ("rating", "label")]
    if _is_binary_column(rows, "label"):
        headers.append("label")
    return find_grade_header(rows, headers)


def _is_binary_column(rows: list[TableRow], header: str) -> bool:
    return all(parse_grade(value) in (0, 1) for row in rows for value in get_cells(row, header))


def _parse_coco_pairs(path: Path, document: Json) -> CaptionPairs:
    try:
        file_names = {format_cell(image["id"]): format_cell(image["file_name"]) for image in document["images"]}
        pairs = [
            (file_names[format_cell(annotation["image_id"])], format_cell(annotation["caption"]))
            for annotation in document["annotations"]
            if annotation["caption"]
        ]
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a COCO captions file, whose `images` have `id` and `file_name`, "
            f"and whose `annotations` have `image_id` and `caption` (failed at {error})."
        ) from None
    return iter(pairs)


def _read_file_captions(store: Store, path: Path) -> CaptionPairs:
    """Yield (asset id, caption) from the file `path`. Files that are not indexed are skipped with a warning."""
    resolver = AssetResolver(store, path)
    errors_by_name: dict[str, InputError] = {}
    for file_name, caption in read_pairs(path):
        try:
            asset_ids = resolver.resolve_ids(file_name)
        except InputError as error:
            errors_by_name[file_name] = error
        else:
            yield from ((asset_id, caption) for asset_id in asset_ids)
    if errors_by_name:
        first_error = next(iter(errors_by_name.values()))
        console.print(f"Skipped {len(errors_by_name):,} files of {path}. {first_error}.")


def _read_stored_captions(store: Store, field: str | None) -> CaptionPairs:
    """Yield (asset id, caption) from the metadata `field`, or from `Asset.captions` if `field` is None."""
    assets = store.assets.scan_assets(build_term_clause("state", "done"))
    if not field:
        yield from ((asset.id, caption) for asset in assets for caption in asset.captions)
        return

    # A manifest's `description` column is stored in `captions`, and its `tags` column in `keywords`.
    column = resolve_column(field, MANIFEST_COLUMNS)
    attached_assets: defaultdict[str, list[Asset]] = defaultdict(list)
    for asset in assets:
        if asset.owner is not None:
            attached_assets[asset.origin.removeprefix("index:")].append(asset)
        elif value := asset.fields.get(field.lower()):
            yield asset.id, value
        elif column == "caption":
            yield from ((asset.id, caption) for caption in asset.captions)
        elif column == "keyword":
            yield from ((asset.id, keyword) for keyword in asset.keywords)
    for index, index_assets in attached_assets.items():
        for batch in batched(index_assets, _DOCUMENT_BATCH_SIZE):
            yield from _fetch_document_captions(store, index, field, batch)


def _fetch_document_captions(store: Store, index: str, field: str, assets: Sequence[Asset]) -> CaptionPairs:
    """Return the current values of `field` in the documents of the attached `index` that own `assets`."""
    body = {"query": {"ids": {"values": [asset.owner for asset in assets]}}, "size": len(assets), "_source": [field]}
    (response,) = store.engine.execute_msearch([(index, body)])
    documents = {hit["_id"]: hit.get("_source") for hit in response["hits"]["hits"]}
    return ((asset.id, text) for asset in assets for text in _extract_texts(documents.get(asset.owner)))


def _extract_texts(value: Any) -> Iterator[str]:
    """Yield the non-null leaves of the JSON `value` as strings."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _extract_texts(item)
    elif value is not None:
        yield format_cell(value)
