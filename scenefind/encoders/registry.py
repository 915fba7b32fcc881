"""Resolves a profile configuration to its encoder, and to the generation that records both."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from scenefind.encoders.base import Encoder
from scenefind.encoders.projection import IMAGE_FAMILY, MOTION_FAMILY
from scenefind.encoders.siglip_encoder import get_siglip_encoder
from scenefind.plugin_config.generation import Generation
from scenefind.plugin_config.profiles import (
    DEFAULT_PROFILE,
    ProfileConfig,
    ProfileSettings,
    get_profile,
    validate_profile_flags,
)
from scenefind.plugin_config.settings import Settings


def get_encoder(settings: Settings, config: ProfileConfig) -> Encoder:
    """Return the process's shared encoder for `config`. Raises `InputError` if its profile does not exist."""
    profile = get_profile(config.profile)
    if profile.encoder_family == "siglip":
        return get_siglip_encoder(settings.cache, settings.runtime, settings.threads, profile)
    from scenefind.encoders.classic.classic_encoder import get_classic_encoder

    return get_classic_encoder(settings.cache, settings.runtime, settings.threads, profile, config.profile_config)


def resolve_profile_config(
    settings: Settings, current_config: ProfileConfig, options: ProfileSettings, flags: dict[str, Any]
) -> ProfileConfig:
    """Return `current_config` with `options` applied, after installing the C3D checkpoint that they name.

    `flags` are the options that the caller passed explicitly. Raises `InputError` if the profile does not accept one.
    """
    config = options.apply_overrides(current_config)
    profile = get_profile(config.profile)
    validate_profile_flags(flags, profile)
    if not options.c3d_checkpoint or "c3d_checkpoint" not in profile.accepted_options:
        return config
    if options.c3d_checkpoint == "none":
        return replace(config, c3d_digest=None)
    from scenefind.encoders.classic.c3d import install_checkpoint

    return replace(config, c3d_digest=install_checkpoint(settings, options.c3d_checkpoint))


def format_projection_signature(generation: Generation) -> str:
    """Describe the configuration that a W depends on. W files store this text, so its format must not change."""
    text_suffix = f", {generation.text_representation} for text" if generation.text_representation else ""
    return f"{generation.encoder}, {generation.pooling} pooling{text_suffix}"


def build_generation(
    settings: Settings,
    config: ProfileConfig,
    projection_key: str | None = None,
    projected_families: Collection[str] = (),
) -> Generation:
    """Return the generation of `config` and of the blob `projection_key`, which has a W for `projected_families`."""
    encoder = get_encoder(settings, config)

    def get_knn_dim(family: str) -> int:
        """Return the dimension of f(x) W, or of f(x) if `family` has no W."""
        return encoder.text_dim if family in projected_families else encoder.model.dim

    dim = get_knn_dim(IMAGE_FAMILY)
    video_dim = get_knn_dim(MOTION_FAMILY) if encoder.uses_motion_model else dim
    return Generation(
        **asdict(config.profile_config),
        encoder=encoder.id,
        dim=dim,
        projection_key=projection_key,
        video_dim=None if video_dim == dim else video_dim,
    )


def build_initial_generation(settings: Settings, **flags: Any) -> Generation:
    """Return the generation of a new library. `flags` are fields of `ProfileSettings`."""
    config = resolve_profile_config(settings, DEFAULT_PROFILE.default_config, ProfileSettings.load(**flags), flags)
    return build_generation(settings, config)
