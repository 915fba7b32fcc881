"""Implements `fragments`: reports the fragments of a query and the set of each."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from scenefind.errors import InputError, NotFoundError, SourceError
from scenefind.indexer.fragment_sets.contact_sheet import draw_contact_sheet
from scenefind.indexer.fragment_sets.image_sources import LibrarySource
from scenefind.indexer.fragment_sets.scheduler import create_set_builder
from scenefind.query.searcher import Searcher
from scenefind.query.set_blending import insert_taught_names
from scenefind.schemas.fragment_set import FragmentSet, build_set_key
from scenefind.schemas.json_types import Json
from scenefind.storage.store import Store

type AssetThumbnailGetter = Callable[[str, float], bytes]
"""Takes an asset id and a time in seconds."""

_SHEET_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


def summarize_set(fragment_set: FragmentSet | None) -> Json | None:
    """Return the public JSON form of `fragment_set`."""
    if fragment_set is None:
        return None
    return {
        "source": fragment_set.source,
        "quality": round(fragment_set.quality, 3),
        "used": fragment_set.is_usable,
        "pictures": [metadata["label"] for metadata in fragment_set.member_metadata],
    }


def report_fragments(
    store: Store,
    searcher: Searcher,
    text: str,
    sheet_path: str | Path | None,
    get_asset_thumbnail: AssetThumbnailGetter,
) -> Json:
    """Return the fragments of the query `text` with their sets, which are built synchronously.

    If `sheet_path` is set, also write a contact sheet there.
    """
    set_cache = searcher.get_context().set_cache
    builder = create_set_builder(store, searcher)
    parsed_query = insert_taught_names(searcher.parse_query(text), set_cache.get_taught_sets())
    fragments = []
    fragment_sets = []
    for index, phrase in enumerate((*parsed_query.positive_fragments, *parsed_query.negated_fragments)):
        fragment: Json = {"text": phrase, "negated": index >= len(parsed_query.positive_fragments)}
        document = set_cache.set_store.get_document(build_set_key(phrase))
        fragment_set = FragmentSet.from_state_document(document) if document else None
        # A stored web result is not requested again.
        if fragment_set is None or fragment_set.source == LibrarySource.name:
            try:
                fragment_set = builder.build_set(phrase)
            except SourceError as error:
                fragment["problem"] = str(error)
        fragments.append(fragment | {"set": summarize_set(fragment_set)})
        fragment_sets.append((phrase, fragment_set))

    report = {"query": text, "style": "list" if parsed_query.is_list else "scene", "fragments": fragments}
    if sheet_path:
        if Path(sheet_path).suffix.lower() not in _SHEET_SUFFIXES:
            raise InputError(f"The contact sheet's name must end in .jpg, .png or .webp: {sheet_path}")
        load_thumbnail = partial(_load_member_thumbnail, store, get_asset_thumbnail)
        draw_contact_sheet(fragment_sets, load_thumbnail, builder.decoders).save(sheet_path)
        report["sheet"] = str(sheet_path)
    return report


def _load_member_thumbnail(store: Store, get_asset_thumbnail: AssetThumbnailGetter, metadata: Json) -> bytes | None:
    """Return the thumbnail of the set member with `metadata`, or None if it was deleted."""
    if "thumbnail" in metadata:
        return store.blobs.get_blobs([metadata["thumbnail"]]).get(metadata["thumbnail"])
    try:
        return get_asset_thumbnail(metadata["asset"], metadata["time"])
    except NotFoundError:
        return None
