"""Resolves the arguments of `rebuild` to the target generation, and runs the rebuild."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from scenefind.encoders.projection import build_projection_key, deserialize_projections
from scenefind.encoders.registry import build_generation, format_projection_signature, resolve_profile_config
from scenefind.errors import InputError
from scenefind.indexer.rebuild import find_last_generation, load_previous_generation, rebuild_index
from scenefind.plugin_config.generation import Generation
from scenefind.plugin_config.profiles import ProfileConfig, ProfileSettings
from scenefind.plugin_config.settings import Settings
from scenefind.schemas.json_types import Json
from scenefind.storage.store import Store

_PROFILE_KEYS = ("profile", "pooling", "text", "layer", "proposals", "c3d")
_MAX_PROJECTION_BYTES = 60 * 2**20


def rebuild_library(
    settings: Settings,
    store: Store,
    profile_options: dict[str, Any],
    w: str | Path | None,
    back: bool,
    skip_unreadable: bool,
) -> Json:
    """Rebuild the library with `profile_options`, or `back` to the previous generation, and return the JSON report.

    `w` is the path of a W file, "none" for the identity, or None for the W last used with the target profile.
    """
    live_generation = store.get_generation()
    overrides = {name: value for name, value in profile_options.items() if value is not None}
    if back and (overrides or w):
        raise InputError("--back restores the previous profile and W. Remove --w and the profile options.")
    if back:
        target = load_previous_generation(store)
    else:
        target = _resolve_target(settings, store, live_generation, overrides, w)
    failures = rebuild_index(settings, store, target, skip_unreadable)
    return {
        "library": store.name,
        **describe_generation(target),
        "previous": describe_generation(live_generation),
        "skipped": [failure.to_json() for failure in failures],
    }


def store_projection(settings: Settings, store: Store, profile_config: ProfileConfig, data: bytes) -> Generation:
    """Validate the serialized W `data` against `profile_config`, store it, and return a generation that uses both."""
    signature = format_projection_signature(build_generation(settings, profile_config))
    projections = deserialize_projections(data, signature)
    projection_key = build_projection_key(data)
    store.blobs.put_blobs({projection_key: data})
    return build_generation(settings, profile_config, projection_key, projections)


def describe_generation(generation: Generation) -> Json:
    """Return the profile options, encoder and W of `generation`, as they appear in the report of `rebuild`."""
    document = generation.to_json()
    profile_options = {key: document[key] for key in _PROFILE_KEYS if document[key] is not None}
    return profile_options | {"encoder": generation.encoder, "w": generation.projection_key}


def _resolve_target(
    settings: Settings, store: Store, live_generation: Generation, overrides: dict[str, Any], w: str | Path | None
) -> Generation:
    # Only `overrides` apply: an environment variable intended for new libraries must not discard this library's W.
    validated_overrides = ProfileSettings.load(**overrides).model_dump(include=set(overrides))
    profile_settings = ProfileSettings.model_construct(**validated_overrides)
    profile_config = resolve_profile_config(settings, live_generation, profile_settings, overrides)
    target = build_generation(settings, profile_config)
    if w == "none":
        return target
    if w is not None:
        return store_projection(settings, store, profile_config, _read_projection_file(Path(w)))
    is_live_compatible = format_projection_signature(target) == format_projection_signature(live_generation)
    compatible = live_generation if is_live_compatible else find_last_generation(store, target)
    if not compatible:
        return target
    return replace(target, projection_key=compatible.projection_key, dim=compatible.dim, video_dim=compatible.video_dim)


def _read_projection_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_PROJECTION_BYTES:
            limit = _MAX_PROJECTION_BYTES // 2**20
            raise InputError(f"{path} exceeds {limit} MB, so it is not a W from `scenefind train`.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
