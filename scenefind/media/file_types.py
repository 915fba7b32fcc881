"""Classification of files by name: media kinds and sidecars."""

import re
from collections import defaultdict
from collections.abc import Collection

from scenefind.schemas.media_types import MediaKind

_IMAGE_EXTENSIONS = "jpg jpeg jpe jfif mpo png apng gif webp tif tiff bmp heic heif hif heics heifs avif avifs"
_RAW_EXTENSIONS = "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf rw2 rwl sr2 srf srw"
# "ts" is excluded: far more of those files are TypeScript than MPEG transport streams.
_VIDEO_EXTENSIONS = "mp4 m4v mov qt mkv webm avi wmv asf flv f4v mpg mpeg m2v vob mts m2ts m2t 3gp 3g2 ogv mxf dv"
# Audio files are listed as videos, so that indexing reports why they are not searchable.
_AUDIO_EXTENSIONS = "m4a mka mp3 wav flac aac ogg opus wma"
_SIDECAR_EXTENSIONS = ("xmp", "txt", "json")

_RAW_EXTENSION_SET = frozenset(_RAW_EXTENSIONS.split())
_KINDS_BY_EXTENSION: dict[str, MediaKind] = {
    **dict.fromkeys(f"{_IMAGE_EXTENSIONS} {_RAW_EXTENSIONS}".split(), "photo"),
    **dict.fromkeys(f"{_VIDEO_EXTENSIONS} {_AUDIO_EXTENSIONS}".split(), "video"),
}
_COPY_SUFFIX_PATTERN = re.compile(r"\(\d+\)$")


def get_extension(name: str) -> str:
    """Return the lowercase extension of `name` without its dot, or an empty string."""
    _, dot, extension = name.rpartition(".")
    return extension.lower() if dot else ""


def has_raw_extension(name: str) -> bool:
    """Return whether `name` has the extension of a camera RAW format."""
    return get_extension(name) in _RAW_EXTENSION_SET


def guess_media_kind(name: str) -> MediaKind | None:
    """Return the media kind for the extension of a file name or path, or None if it is not a media extension."""
    if name.endswith(".d.mts"):  # A TypeScript declaration file.
        return None
    return _KINDS_BY_EXTENSION.get(get_extension(name))


def find_sidecars(names: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Map each media file among one directory's `names` to its sidecars. Files without sidecars are omitted."""
    sidecars_by_target: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        if get_extension(name) in _SIDECAR_EXTENSIONS:
            sidecars_by_target[_get_sidecar_target(name.lower())].append(name)
    if not sidecars_by_target:
        return {}

    sidecars_by_name = {}
    for name in filter(guess_media_kind, names):
        lowercase_name = name.lower()
        stem = lowercase_name.rpartition(".")[0]
        sidecars = sorted(sidecars_by_target.get(lowercase_name, ())) + sorted(sidecars_by_target.get(stem, ()))
        if sidecars:
            sidecars_by_name[name] = tuple(sidecars)
    return sidecars_by_name


def _get_sidecar_target(sidecar_name: str) -> str:
    """Return the name or stem of the media file that the lowercase `sidecar_name` describes."""
    sidecar_stem, _, sidecar_extension = sidecar_name.rpartition(".")
    if sidecar_extension != "json":
        return sidecar_stem
    # Google Takeout truncates ".supplemental-metadata" in long names, and puts a duplicate's "(1)" after it.
    base_name = _COPY_SUFFIX_PATTERN.sub("", sidecar_stem)
    copy_suffix = sidecar_stem[len(base_name) :]
    media_name, _, takeout_suffix = base_name.rpartition(".")
    if not "supplemental-metadata".startswith(takeout_suffix):
        media_name = base_name
    media_stem, _, media_extension = media_name.rpartition(".")
    return f"{media_stem}{copy_suffix}.{media_extension}"
