"""The names and mappings of a library's indices, and the operations that all of them share."""

import json
import re
from collections.abc import Iterable
from importlib.resources import files
from itertools import batched

from scenefind.engine.client import Engine
from scenefind.engine.response_errors import build_engine_error
from scenefind.errors import EngineError, InputError
from scenefind.schemas.json_types import Json

INDEX_PREFIX = "scenefind-"
ASSET_INDEX_PATTERN = f"{INDEX_PREFIX}*-assets"
_MGET_BATCH_SIZE = 1000


def validate_library_name(library: str) -> str:
    """Return `library` in lower case, as index names require. Raises `InputError` if it is not a valid name."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,99}", library.lower()):
        raise InputError(f"{library!r} cannot name a library: use up to 100 letters, digits, '-', '_' and '.'.")
    return library.lower()


def parse_library_name(asset_index: str) -> str:
    """Return the name of the library whose `assets` index is `asset_index`."""
    return asset_index.removeprefix(INDEX_PREFIX).removesuffix("-assets")


def load_index_definition(role: str) -> Json:
    """Return the request body that creates the index of `role`: "assets", "features" or "vectors"."""
    return json.loads(files("scenefind.plugin_config").joinpath(f"mappings/{role}.json").read_text())


def create_index(engine: Engine, name: str, body: Json) -> None:
    """Create an index with the configured shard and replica counts, unless it already exists."""
    replica_count = engine.settings.index_replicas
    try:
        _put_index(engine, name, body, max_auto_replicas=1)
    except EngineError as error:
        # A cluster that balances shard copies across zones reports the zone count. Reading it needs a privilege.
        if not (match := re.search(r"multiple of total awareness attributes \[(\d+)]", str(error))):
            raise
        zone_count = int(match[1])
        if replica_count is not None:
            raise InputError(
                f"SCENEFIND_INDEX_REPLICAS is {replica_count}, but the cluster requires a multiple of {zone_count} "
                f"shard copies. Set it to {zone_count - 1}, or unset it."
            ) from None
        _put_index(engine, name, body, max_auto_replicas=zone_count - 1)


def _put_index(engine: Engine, name: str, body: Json, max_auto_replicas: int) -> None:
    index_settings = dict(body.get("settings", {}))
    if engine.settings.index_shards is not None:
        index_settings["index.number_of_shards"] = engine.settings.index_shards
    if engine.settings.index_replicas is not None:
        index_settings["index.number_of_replicas"] = engine.settings.index_replicas
    else:
        index_settings["index.auto_expand_replicas"] = f"0-{max_auto_replicas}"
    try:
        engine.send_request("PUT", f"/{name}", body | {"settings": index_settings})
    except EngineError as error:
        if error.error_type != "resource_already_exists_exception":
            raise


def list_library_names(engine: Engine) -> list[str]:
    return sorted(map(parse_library_name, engine.send_request("GET", f"/{ASSET_INDEX_PATTERN}/_alias")))


def get_documents(
    engine: Engine, index: str, document_ids: Iterable[str], include_source: bool = True
) -> dict[str, Json]:
    """Return the `_mget` hit of each document that exists, by id. The read is real-time: it needs no refresh."""
    hits = {}
    for batch in batched(document_ids, _MGET_BATCH_SIZE):
        response = engine.send_request("POST", f"/{index}/_mget", {"ids": list(batch)}, {"_source": include_source})
        for hit in response["docs"]:
            if "error" in hit:
                raise build_engine_error(404, hit["error"])
            if hit["found"]:
                hits[hit["_id"]] = hit
    return hits
