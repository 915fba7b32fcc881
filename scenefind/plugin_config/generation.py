"""The configuration with which a `vectors` index was built."""

from dataclasses import dataclass
from typing import Self

from scenefind.plugin_config.profiles import ProfileConfig
from scenefind.schemas.json_types import Json

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Generation(ProfileConfig):
    """One `vectors` index with its profile, encoder and W. Vectors of two generations never share an index."""

    encoder: str
    """The id of the encoder."""
    dim: int
    """The dimension of the k-NN field for photos."""
    projection_key: str | None = None
    """The blob key of W, or None for the identity."""
    number: int = 1
    format: int = FORMAT_VERSION
    video_dim: int | None = None
    """The dimension of the k-NN field for videos, or None if it equals `dim`."""
    build_id: str = ""
    """Distinguishes the successors of two concurrent rebuilds."""

    @property
    def is_current(self) -> bool:
        """Whether the rows have the current format. Formats 1 and 2 differ only in the concept tags of their rows."""
        return self.format == FORMAT_VERSION

    def to_json(self) -> Json:
        """Return the stored form: an index's `_meta`, a backup's header and the rollback state."""
        return {
            "profile": self.profile,
            "pooling": self.pooling,
            "text": self.text_representation,
            "layer": self.layer,
            "proposals": self.proposals,
            "c3d": self.c3d_digest,
            "encoder": self.encoder,
            "dim": self.dim,
            "w": self.projection_key,
            "number": self.number,
            "format": self.format,
            "video_dim": self.video_dim,
            "build": self.build_id,
        }

    @classmethod
    def from_json(cls, document: Json) -> Self:
        """Parse the result of `to_json`. Raises `KeyError` if a key is missing."""
        return cls(
            profile=document["profile"],
            pooling=document["pooling"],
            text_representation=document["text"],
            layer=document["layer"],
            proposals=document["proposals"],
            c3d_digest=document["c3d"],
            encoder=document["encoder"],
            dim=document["dim"],
            projection_key=document["w"],
            number=document["number"],
            format=document["format"],
            video_dim=document["video_dim"],
            build_id=document["build"],
        )
