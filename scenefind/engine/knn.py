"""Vector mappings and k-NN queries in the dialects of OpenSearch and Elasticsearch.

Both engines rank by inner product, accept vectors of any norm, and report the same `_score`.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from scenefind.errors import InputError
from scenefind.schemas.json_types import Json

type EngineFlavor = Literal["opensearch", "elasticsearch"]

MAX_K = 10_000
_HNSW_PARAMETERS = {"m": 16, "ef_construction": 100}


def build_vector_mapping(flavor: EngineFlavor, dimension: int) -> Json:
    """Return the mapping of an unquantized HNSW field for vectors of `dimension` components."""
    if flavor == "elasticsearch":
        # The default index type is quantized, which loses nearly half of the true image neighbors of a text vector.
        return {
            "type": "dense_vector",
            "dims": dimension,
            "index": True,
            "similarity": "max_inner_product",
            "index_options": {"type": "hnsw", **_HNSW_PARAMETERS},
        }
    # Only Lucene needs no native library. faiss crashes the node if its library is missing.
    method = {"name": "hnsw", "engine": "lucene", "space_type": "innerproduct", "parameters": dict(_HNSW_PARAMETERS)}
    return {"type": "knn_vector", "dimension": dimension, "method": method}


def build_vector_settings(flavor: EngineFlavor, version: tuple[int, ...]) -> Json:
    """Return the index settings that vector fields require, with flat (dotted) names."""
    if flavor == "elasticsearch":
        return {}
    index_settings = {"index.knn": True}
    if version >= (3,):
        # Vectors are excluded from `_source`, so deriving them on each read is wasted work.
        index_settings["index.knn.derived_source.enabled"] = False
    return index_settings


def build_knn_query(
    flavor: EngineFlavor, field: str, vector: ArrayLike, k: int, filter_clause: Json | None = None
) -> Json:
    """Return a clause for the `k` nearest neighbors of `vector` among the documents that match `filter_clause`.

    `k` applies per shard, and OpenSearch 2 matches every candidate that it visited, so the search also needs a `size`.
    """
    if not 1 <= k <= MAX_K:
        raise InputError(f"k must be from 1 to {MAX_K}, not {k}.")
    query_vector = np.ascontiguousarray(vector, dtype=np.float32)
    candidate_count = min(max(min(5 * k, k + 400), 200), MAX_K)
    options = {"k": k, "filter": filter_clause} if filter_clause else {"k": k}
    if flavor == "elasticsearch":
        return {"knn": {"field": field, "query_vector": query_vector, "num_candidates": candidate_count, **options}}
    return {"knn": {field: {"vector": query_vector, "method_parameters": {"ef_search": candidate_count}, **options}}}


def convert_score_to_inner_product(score: float) -> float:
    """Return the inner product `p` for a hit's `_score`, which is `1 + p` if `p >= 0` and otherwise `1 / (1 - p)`."""
    return score - 1 if score >= 1 else 1 - 1 / score
