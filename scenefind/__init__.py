"""Finds photos and video moments from a sentence."""

from typing import TYPE_CHECKING

from scenefind.system.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from scenefind.errors import ScenefindError
    from scenefind.library import Library
    from scenefind.plugin_config.settings import Settings
    from scenefind.schemas.search import Filters

__all__ = ["Filters", "Library", "ScenefindError", "Settings"]

# The exports are lazy, so that `--help` and child processes start quickly.
__getattr__ = create_lazy_getattr(
    __name__,
    Filters="schemas.search",
    Library="library",
    ScenefindError="errors",
    Settings="plugin_config.settings",
)
