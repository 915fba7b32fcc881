"""Loads the embedding space of a library's generation."""

from scenefind.encoders.projection import IMAGE_FAMILY, MOTION_FAMILY, Projection, deserialize_projections
from scenefind.encoders.registry import format_projection_signature, get_encoder
from scenefind.encoders.space import EmbeddingSpace
from scenefind.errors import InputError
from scenefind.plugin_config.generation import Generation
from scenefind.plugin_config.settings import Settings
from scenefind.storage.store import Store


def load_projections(store: Store, generation: Generation) -> dict[str, Projection]:
    """Return the stored projections of `generation` by family: none if W is the identity."""
    key = generation.projection_key
    if not key:
        return {}
    return deserialize_projections(store.blobs.get_blobs([key])[key], format_projection_signature(generation))


def load_space(settings: Settings, store: Store, generation: Generation) -> EmbeddingSpace:
    """Return the embedding space of `generation`. Raises `InputError` if it requires another encoder version."""
    encoder = get_encoder(settings, generation)
    if generation.encoder != encoder.id:
        raise InputError(
            f"Library {store.name!r} was embedded with {generation.encoder}, but the installed encoder is "
            f"{encoder.id}. Run `scenefind rebuild` to embed it again."
        )
    projections = load_projections(store, generation)
    video_space = EmbeddingSpace(encoder, projections.get(MOTION_FAMILY)) if encoder.uses_motion_model else None
    return EmbeddingSpace(encoder, projections.get(IMAGE_FAMILY), video_space)
