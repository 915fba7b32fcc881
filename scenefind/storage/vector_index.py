"""The `vectors` index: one row per photo or shot. It is derived data, so it can be rebuilt behind its alias."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from scenefind.engine.client import Engine
from scenefind.errors import EngineError, InputError
from scenefind.plugin_config.generation import FORMAT_VERSION, Generation
from scenefind.redaction import redact_url
from scenefind.schemas.json_types import Json
from scenefind.storage.mappings import create_index, load_index_definition
from scenefind.storage.serializers import decode_path

_INDEX_SUFFIX_PATTERN = re.compile(r"-\d+(\.[0-9a-f]{8})?")


class VectorIndex:
    """Manages one physical index per `Generation`. `alias` points to the live one, which searches use."""

    def __init__(self, engine: Engine, alias: str) -> None:
        self.alias = alias
        self._engine = engine

    def get_index_name(self, generation: Generation) -> str:
        name = f"{self.alias}-{generation.number}"
        return f"{name}.{generation.build_id}" if generation.build_id else name

    def list_indices(self) -> list[str]:
        """Return the names of the live index and of any successor that is in progress or was abandoned."""
        names = self._engine.send_request("GET", f"/{self.alias}-*/_alias")
        return [name for name in names if _INDEX_SUFFIX_PATTERN.fullmatch(name.removeprefix(self.alias))]

    def get_live_generation(self, retry_timeout: float | None = None) -> Generation | None:
        """Return the live generation, or None if the library does not exist. A newer format raises `InputError`."""
        try:
            response = self._engine.send_request("GET", f"/{self.alias}/_mapping", retry_timeout=retry_timeout)
        except EngineError as error:
            if error.status == 404:
                return None
            raise
        metadata = next(iter(response.values()))["mappings"]["_meta"]
        if metadata["format"] > FORMAT_VERSION:
            raise InputError(
                f"{self.alias} has format {metadata['format']}, from a newer scenefind. "
                f"This version reads formats up to {FORMAT_VERSION}: upgrade it."
            )
        return Generation.from_json(metadata)

    def create_generation(self, generation: Generation, *, live: bool) -> None:
        """Create the empty index of `generation`. With `live`, `alias` points to it immediately."""
        body = load_index_definition("vectors")
        body["settings"] |= self._engine.build_vector_settings()
        mappings = body["mappings"]
        if self._engine.is_local:
            # Until a later merge, the engine retains excluded fields for replica recovery. This node has no replicas.
            mappings["_source"]["recovery_source_excludes"] = mappings["_source"]["excludes"]
        # Each media kind has its own k-NN field, so that a search for one kind needs no filter.
        mappings["properties"]["photo"] = self._engine.build_vector_mapping(generation.dim)
        mappings["properties"]["video"] = self._engine.build_vector_mapping(generation.video_dim or generation.dim)
        mappings["_meta"] = generation.to_json()
        body["aliases"] = {self._get_write_alias(generation): {}}
        if live:
            body["aliases"][self.alias] = {}
        create_index(self._engine, self.get_index_name(generation), body)

    def create_successor(self, live_generation: Generation, target: Generation) -> Generation:
        """Create an empty successor configured as `target`. It replaces any other, so the later rebuild wins."""
        successor = replace(
            target, number=live_generation.number + 1, build_id=secrets.token_hex(4), format=FORMAT_VERSION
        )
        live_index = self.get_index_name(live_generation)
        self._update_alias(live_generation, [name for name in self.list_indices() if name != live_index])
        self.create_generation(successor, live=False)
        return successor

    def switch_alias(self, live_generation: Generation, successor: Generation) -> None:
        """Atomically point `alias` to `successor` and delete the index of `live_generation`."""
        self._update_alias(successor, [self.get_index_name(live_generation)])

    def delete_successor(self, live_generation: Generation, successor: Generation) -> None:
        """Delete the index of `successor`, provided that the index of `live_generation` still exists."""
        self._update_alias(live_generation, [self.get_index_name(successor)])

    def mark_format_current(self, generation: Generation) -> None:
        """Record `FORMAT_VERSION` in the `_meta` of the index of `generation`."""
        metadata = replace(generation, format=FORMAT_VERSION).to_json()
        self._engine.send_request("PUT", f"/{self.get_index_name(generation)}/_mapping", {"_meta": metadata})

    def write_rows(self, generation: Generation, versioned_rows: Iterable[tuple[Json, int]]) -> list[str]:
        """Write (row, version) pairs and return the row ids.

        The version is the sequence number of the asset, so an older row never overwrites a newer one.
        """
        write_alias = self._get_write_alias(generation)
        row_ids = []

        def generate_actions() -> Iterator[tuple[Json, Json]]:
            for row, version in versioned_rows:
                row_ids.append(row["id"])
                yield {"index": _build_action_metadata(write_alias, row["id"], version) | {"require_alias": True}}, row

        self._engine.write_bulk(generate_actions())
        return row_ids

    def delete_rows(
        self, generation: Generation, asset_versions: Mapping[str, int], retained_row_ids: Iterable[str] = ()
    ) -> None:
        """Delete the rows of the assets in `asset_versions`, except `retained_row_ids` and rows of a later version."""
        if not asset_versions:
            return
        index = self.get_index_name(generation)
        retained_ids = set(retained_row_ids)
        self.refresh(generation)
        body = {"query": {"terms": {"asset": list(asset_versions)}}, "_source": ["asset"]}
        self._engine.write_bulk(
            ({"delete": _build_action_metadata(index, hit["_id"], asset_versions[hit["_source"]["asset"]])}, None)
            for hit in self._engine.scan_hits(index, body, "id")
            if hit["_id"] not in retained_ids
        )

    def search_rows(
        self, generation: Generation, bodies: Sequence[Json], retry_timeout: float | None = None
    ) -> list[list[Json]]:
        """Return the matching rows of each search in `bodies`, with one `_msearch` request."""
        index = self.get_index_name(generation)
        responses = self._engine.execute_msearch(
            [(index, body) for body in bodies], retry_timeout=retry_timeout, balance_load=True
        )
        return [[hit["_source"] for hit in response["hits"]["hits"]] for response in responses]

    def refresh(self, generation: Generation) -> None:
        self._engine.send_request("POST", f"/{self.get_index_name(generation)}/_refresh")

    def _update_alias(self, generation: Generation, indices_to_delete: list[str]) -> None:
        """Point `alias` to `generation` and delete `indices_to_delete`.

        The request is atomic: if the index of `generation` is missing, nothing is deleted, so a race between two
        rebuilds cannot delete the live index.
        """
        add_action = {"add": {"index": self.get_index_name(generation), "alias": self.alias}}
        remove_actions = [{"remove_index": {"index": name}} for name in indices_to_delete]
        self._engine.send_request("POST", "/_aliases", {"actions": [add_action, *remove_actions]})

    def _get_write_alias(self, generation: Generation) -> str:
        """Return the alias for writing rows. With `require_alias`, a delayed write cannot recreate a deleted index."""
        return f"{self.get_index_name(generation)}.write"


def read_row_source(row: Json) -> str:
    """Return the path or redacted URL of a row. Rows written by version 0.2.0 hold the complete URL."""
    return redact_url(decode_path(row["source"]))


def _build_action_metadata(index: str, row_id: str, version: int) -> Json:
    return {"_index": index, "_id": row_id, "version": version, "version_type": "external_gte"}
