"""A large library derived from small real ones, with an exhaustive scorer that gives the expected hits.

    python -m bench.derived NAME COUNT --source coco --source flickr8k

Each image is a collage: half of the regions of one real photo and half of another's, both slightly attenuated, with a
blend of the two global embeddings. All images differ, and the k-NN vector, tags and features of each are consistent.
The library is attached to an index of the same name, whose `draw` field is uniform in 0..999.

`write_indices` writes only the rows, because the features would take gigabytes. `generate_features_on_demand` stores
those that a search reads: run the queries once in that context, and time them afterwards.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import batched
from unittest import mock

import numpy as np

from scenefind import Library
from scenefind.linalg import normalize_vectors
from scenefind.query.rerank import Candidate, score_candidates
from scenefind.ranking import formula
from scenefind.ranking.concept_tags import encode_concept_tags
from scenefind.ranking.segments import SegmentFeatures
from scenefind.schemas.features import Features
from scenefind.schemas.json_types import Json
from scenefind.schemas.search import TextQuery
from scenefind.storage.attachments import Attachment, save_attachment
from scenefind.storage.blob_index import BlobIndex, build_features_key
from scenefind.storage.query_clauses import build_term_clause

DEFAULT_SOURCES = ("coco", "flickr8k")
_BATCH_SIZE = 1000
_TOP_REGION_COUNT = 4
_REGION_FIELDS = ("codes", "steps", "gains", "boxes")
_HASH_PREFIX = "derived"


class DerivedLibrary:
    """The images 0 to `image_count` - 1. Image n has the id and owner `str(n)`, and depends only on the sources."""

    def __init__(self, name: str, image_count: int, source_names: Sequence[str] = DEFAULT_SOURCES) -> None:
        self.image_count = image_count
        self.library = Library(name)
        sources = [Library(source_name, engine=self.library.store.engine) for source_name in source_names]
        context = sources[0].searcher.get_context()
        self._generation = replace(context.generation, number=1, build_id="")
        self._space = context.space

        photos = [features for source in sources for features in _load_photo_features(source)]
        mean = np.concatenate([features.means for features in photos]).mean(0, np.float32).astype(np.float16)
        self._halves = [half for features in photos for half in _split_regions(_recenter_regions(features, mean))]
        self._half_embeddings = np.concatenate([half.global_embeddings for half in self._halves]).astype(np.float32)

        samples = np.random.default_rng(0).random((image_count, 6))
        self._half_indices = (samples[:, :2] * len(self._halves)).astype(int)
        self._attenuations = (0.8 + 0.2 * samples[:, 2:4]).astype(np.float32)
        self._blend_weights = (0.5 + 0.4 * samples[:, 4:5]).astype(np.float32)
        self.draws = (samples[:, 5] * 1000).astype(int)

    def write_indices(self) -> None:
        """Write the rows and the attached index."""
        store, name = self.library.store, self.library.name
        store.ensure_generation(self._generation)
        properties = {"picture": {"type": "keyword", "index": False}, "draw": {"type": "integer"}}
        store.engine.send_request("PUT", f"/{name}", {"mappings": {"properties": properties}})
        settings_path = f"/{name},{store.vectors.alias}/_settings"
        store.engine.send_request("PUT", settings_path, {"index.refresh_interval": "-1"})
        top_scores = _select_top_regions(half.score_regions(self._space.concept_vectors) for half in self._halves)
        for indices in map(list, batched(range(self.image_count), _BATCH_SIZE)):
            store.vectors.write_rows(self._generation, ((row, 0) for row in self._build_rows(indices, top_scores)))
            store.engine.write_bulk(
                ({"index": {"_index": name, "_id": str(i)}}, {"picture": _format_path(i), "draw": int(self.draws[i])})
                for i in indices
            )
            print(f"{indices[-1] + 1:,} of {self.image_count:,}", file=sys.stderr)
        store.engine.send_request("PUT", settings_path, {"index.refresh_interval": None})
        store.engine.send_request("POST", f"/{name},{store.vectors.alias}/_refresh")
        save_attachment(store, Attachment(name, name, "picture", follow=False))

    @contextmanager
    def generate_features_on_demand(self) -> Iterator[None]:
        """In this context, features that this process reads are generated and stored if they are missing."""
        get_stored_blobs = BlobIndex.get_blobs

        def get_or_generate_blobs(blob_index: BlobIndex, keys: Iterable[str]) -> dict[str, bytes]:
            keys = list(keys)
            stored_blobs = get_stored_blobs(blob_index, keys)
            generated_blobs = {
                key: self._generate_features(int(key.partition(":")[0].removeprefix(_HASH_PREFIX))).to_bytes()
                for key in keys
                if key not in stored_blobs and key.startswith(_HASH_PREFIX)
            }
            self.library.store.blobs.put_blobs(generated_blobs)
            return stored_blobs | generated_blobs

        with mock.patch.object(BlobIndex, "get_blobs", get_or_generate_blobs):
            yield

    def score_all_images(self, text: str) -> np.ndarray:
        """Return the scores (image_count,) that the product's formula gives for `text`."""
        query = self.library.searcher.encode_query(TextQuery(text))
        ranking = self._space.ranking
        fragment_scores = self._pool_halves(_select_top_regions(map(query.score_regions, self._halves)), slice(None))
        with mock.patch.object(formula, "score_fragments", return_value=fragment_scores):
            (scores,) = formula.score_frames([self._all_images], [frozenset()], query, ranking)
        best_index = int(scores.argmax())
        segment = SegmentFeatures.from_features(self._generate_features(best_index), self._space)
        (expected,) = score_candidates([Candidate("", "", "photo", segment)], query, ranking)
        assert abs(expected.hit.score - scores[best_index]) < 0.002, "score_all_images disagrees with score_candidates"
        return scores

    @cached_property
    def _all_images(self) -> SegmentFeatures:
        """All images as the frames of one segment."""
        batches = [self._blend_embeddings(list(indices)) for indices in batched(range(self.image_count), _BATCH_SIZE)]
        embeddings = np.concatenate(batches, dtype=np.float32)
        return SegmentFeatures(self._halves[0], embeddings, np.ones((1, 1), bool), self._space)

    def _blend_embeddings(self, indices: list[int]) -> np.ndarray:
        first, second = (self._half_embeddings[self._half_indices[indices, side]] for side in (0, 1))
        weights = self._blend_weights[indices]
        return normalize_vectors(weights * first + (1 - weights) * second).astype(np.float16)

    def _generate_features(self, index: int) -> Features:
        first, second = (self._halves[half_index] for half_index in self._half_indices[index])
        arrays = {name: np.concatenate([getattr(first, name), getattr(second, name)], 1) for name in _REGION_FIELDS}
        attenuations = np.repeat(self._attenuations[index], first.steps.shape[1])
        arrays |= {name: (arrays[name] * attenuations).astype(np.float16) for name in ("steps", "gains")}
        return replace(first, global_embeddings=self._blend_embeddings([index]), **arrays)

    def _pool_halves(self, top_scores: np.ndarray, indices: slice | list[int]) -> np.ndarray:
        """Return the fragment scores (images, fragments), given the top region scores of each half."""
        region_scores = top_scores[self._half_indices[indices]] * self._attenuations[indices, :, None, None]
        region_scores = region_scores.reshape(-1, 2 * _TOP_REGION_COUNT, top_scores.shape[-1])
        return formula.pool_regions(region_scores, self._space.ranking.top_k_mean_weight)

    def _build_rows(self, indices: list[int], top_scores: np.ndarray) -> Iterator[Json]:
        embeddings = self._blend_embeddings(indices).astype(np.float32)
        concept_sums = formula.combine_concept_scores(embeddings, self._pool_halves(top_scores, indices), self._space)
        # Four decimals are about the precision of stored features, and the engine parses them much faster.
        knn_vectors = self._space.project_images(embeddings).round(4)
        for index, knn_vector, image_sums in zip(indices, knn_vectors, concept_sums, strict=True):
            yield {
                "id": f"{index}:0:0",
                "asset": str(index),
                "owner": str(index),
                "source": _format_path(index),
                "content": f"{_HASH_PREFIX}{index}",
                "kind": "photo",
                "stretch": 0,
                "times": [0, 0],
                "words": "",
                "concepts": encode_concept_tags(image_sums),
                "photo": knn_vector,
            }


def _select_top_regions(region_scores: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.sort(scores, axis=1)[:, -_TOP_REGION_COUNT:].copy() for scores in region_scores])


def _format_path(index: int) -> str:
    return f"/derived/{index}.jpg"


def _load_photo_features(library: Library) -> list[Features]:
    photos = library.store.assets.scan_assets(build_term_clause("kind", "photo"))
    content_hashes = sorted({asset.content_hash for asset in photos if asset.content_hash})
    encoder_id = library.store.get_generation().encoder
    keys = [build_features_key(content_hash, encoder_id, 0) for content_hash in content_hashes]
    blobs = library.store.blobs.get_blobs(keys)
    return [Features.from_bytes(blobs[key]) for key in keys]


def _recenter_regions(features: Features, mean: np.ndarray) -> Features:
    """Quantize the regions around `mean`, which all photos share, so that any two halves form one frame."""
    regions = features.score_regions(np.eye(len(mean), dtype=np.float32))[0]
    # Adding each region's reflection about `mean` makes that the mean of the frame.
    mirrored_regions = np.concatenate([regions, 2 * mean - regions])
    boxes = np.tile(features.boxes[0], (2, 1)) / 255
    mirrored_features = Features.from_frame(features.global_embeddings[0], mirrored_regions, boxes, (0, 0, 0))
    return replace(_select_regions(mirrored_features, slice(len(regions))), means=mean[None])


def _split_regions(features: Features) -> list[Features]:
    """Return the left and the right half of the regions."""
    order = np.argsort(features.boxes[0, :, [0, 2]].astype(int).sum(0), kind="stable")
    half_size = len(order) // 2
    return [_select_regions(features, order[:half_size]), _select_regions(features, order[-half_size:])]


def _select_regions(features: Features, indices: slice | np.ndarray) -> Features:
    return replace(features, **{name: getattr(features, name)[:, indices] for name in _REGION_FIELDS})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("count", type=int)
    parser.add_argument("--source", action="append", help="a library of photos; the default is coco and flickr8k")
    arguments = parser.parse_args()
    DerivedLibrary(arguments.name, arguments.count, arguments.source or DEFAULT_SOURCES).write_indices()
