"""Decoding of photos and videos into upright sRGB images, shots and metadata. Failures raise `MediaError`."""

from typing import TYPE_CHECKING

from scenefind.errors import MediaError
from scenefind.system.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from scenefind.media.photos import read_photo
    from scenefind.media.probing import probe
    from scenefind.media.shots import read_shots

__all__ = ["MediaError", "probe", "read_photo", "read_shots"]

# Lazy, so that importing a submodule such as `file_types` does not load the decoder libraries.
__getattr__ = create_lazy_getattr(__name__, probe="probing", read_photo="photos", read_shots="shots")
