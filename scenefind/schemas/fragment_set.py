"""A fragment set: reference images that represent a phrase."""

import time
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from scenefind.text.tokenization import tokenize_text

SetPooling = Literal["max", "T", "G", "P"]
SET_SIZE = 20
TAUGHT_SOURCE = "examples"


def build_set_key(phrase: str) -> str:
    """Return the key of the set for `phrase`. It ignores articles, grammatical number and letter case."""
    return " ".join(tokenize_text(phrase))


@dataclass(frozen=True)
class FragmentSet:
    """The reference images of `phrase`, in descending order of density.

    Vectors are in the encoder's space (before W), centered on the library's mean and normalized.
    """

    phrase: str
    source: str
    quality: float
    is_usable: bool
    built_at: float
    members: np.ndarray
    """(n, dim): for each image, the mean of the regions that match the phrase."""
    densities: np.ndarray
    global_embedding: np.ndarray
    """(dim,): the centroid of the images' global embeddings."""
    member_metadata: list[dict[str, Any]]
    """For each member: its `label`, and its `asset` and `time`, or else its `thumbnail` key."""

    @classmethod
    def create_empty(cls, phrase: str, source: str) -> Self:
        """Return an unusable set, which records that `source` has no images for `phrase`."""
        return cls(
            phrase=phrase,
            source=source,
            quality=0,
            is_usable=False,
            built_at=time.time(),
            members=np.zeros((0, 1)),
            densities=np.zeros(0),
            global_embedding=np.zeros(1),
            member_metadata=[],
        )

    def to_state_document(self) -> dict[str, Any]:
        """Return the stored form. Its keys are frozen by the format."""
        return {
            "phrase": self.phrase,
            "source": self.source,
            "quality": self.quality,
            "good": self.is_usable,
            "built": self.built_at,
            "members": _encode_array(self.members),
            "densities": _encode_array(self.densities),
            "whole": _encode_array(self.global_embedding),
            "pictures": self.member_metadata,
        }

    @classmethod
    def from_state_document(cls, document: dict[str, Any]) -> Self:
        global_embedding = _decode_array(document["whole"])
        return cls(
            phrase=document["phrase"],
            source=document["source"],
            quality=document["quality"],
            is_usable=document["good"],
            built_at=document["built"],
            members=_decode_array(document["members"]).reshape(-1, len(global_embedding)),
            densities=_decode_array(document["densities"]),
            global_embedding=global_embedding,
            member_metadata=document["pictures"],
        )


def _encode_array(array: np.ndarray) -> str:
    return b64encode(array.astype("<f2").tobytes()).decode()


def _decode_array(text: str) -> np.ndarray:
    return np.frombuffer(b64decode(text), "<f2").astype(np.float32)
