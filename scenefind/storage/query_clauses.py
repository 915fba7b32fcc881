"""Builds query clauses for the `assets` index."""

from collections.abc import Iterable

from scenefind.schemas.json_types import Json
from scenefind.storage.serializers import encode_path

ALL_ASSETS_CLAUSE = {"exists": {"field": "state"}}
"""Excludes the state documents, which share the index."""
UNATTACHED_CLAUSE = {"bool": {"must_not": {"exists": {"field": "owner"}}}}
"""Excludes the assets of an attached index."""


def build_term_clause(field: str, value: str) -> Json:
    return {"term": {field: encode_path(value)}}


def build_all_clause(*clauses: Json) -> Json:
    """Return the conjunction of `clauses`."""
    return {"bool": {"filter": list(clauses)}}


def build_any_clause(clauses: Iterable[Json]) -> Json:
    """Return the disjunction of `clauses`."""
    return {"bool": {"should": list(clauses), "minimum_should_match": 1}}


def build_path_clause(path: str) -> Json:
    """Return a clause that matches the assets at or under `path`, which may be a URL."""
    prefix_clause = {"prefix": {"source": encode_path(path.rstrip("/") + "/")}}
    return {"bool": {"should": [build_term_clause("source", path), prefix_clause]}}
