"""Embeds a photo that is not in a library."""

from pathlib import Path

from scenefind.encoders.base import Encoder
from scenefind.media.decoder_pool import DecoderPool
from scenefind.schemas.features import Features


def embed_photo(source: str | Path | bytes, decoders: DecoderPool, encoder: Encoder) -> Features:
    """Decode `source`, which is the path or the content of a photo, and return its features."""
    path_or_bytes = source if isinstance(source, bytes) else Path(source)
    return encoder.extract_features(decoders.decode_photo(path_or_bytes, "", encoder.photo_decode_size).image)
