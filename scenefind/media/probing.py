"""Reading of a file's media kind, size, duration and metadata from its headers and sidecars."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from PIL import Image
from PIL.ExifTags import Base
from rawpy._rawpy import RawPy

from scenefind.media.file_types import guess_media_kind
from scenefind.media.inputs import (
    MediaInput,
    describe_exception,
    open_input,
    read_file_header,
    resolve_file_name,
    translate_decoder_errors,
)
from scenefind.media.metadata import MetadataEntry, MetadataReader, merge_metadata
from scenefind.media.photo_headers import check_file_size, get_oriented_size, open_image, read_exif, read_orientation
from scenefind.media.raw import get_raw_orientation, open_raw, read_preview
from scenefind.media.tags import (
    read_exif_entries,
    read_iptc_entries,
    read_sidecar_entries,
    read_tag_entries,
    read_xmp_entries,
)
from scenefind.media.transport_streams import has_incomplete_last_packet
from scenefind.schemas.media_types import MediaInfo, Metadata

_RAW_HEADER_BYTES = 2**20
_VIDEO_HEADER_BYTES = 2**16
_TIFF_HEADERS_BY_BYTE_ORDER = {b"II": b"II*\0", b"MM": b"MM\0*"}


def probe(source: MediaInput, name: str, sidecars: Sequence[Path] = ()) -> MediaInfo:
    """Return the media kind, upright size, duration and metadata of `source`, including that of `sidecars`.

    The file's content determines the kind, regardless of the extension of `name`.
    Raises `MediaError` if the file is unreadable, is in an unsupported format or exceeds a size limit.
    """
    name = resolve_file_name(source, name)
    with translate_decoder_errors("file"), open_input(source) as file:
        if raw := open_raw(file, name):
            with raw:
                return _probe_raw(raw, file, sidecars)
        if image := open_image(file):
            return _probe_image(image, sidecars)
        if guess_media_kind(name) == "photo":
            check_file_size(file)
        return _probe_video(source, file, sidecars)


def _probe_raw(raw: RawPy, file: BinaryIO, sidecars: Sequence[Path]) -> MediaInfo:
    warnings: list[str] = []
    width, height = get_oriented_size(raw.sizes.width, raw.sizes.height, get_raw_orientation(raw))
    # These readers parse proprietary layouts heuristically, so their errors do not indicate damage.
    readers: list[MetadataReader] = [
        lambda: _read_raw_entries(file),
        lambda: read_exif_entries(read_exif(read_preview(raw) or Image.Image())),
    ]
    metadata = _merge_with_sidecars(readers, sidecars, warnings)
    return MediaInfo("photo", width, height, metadata=metadata, warnings=tuple(warnings))


def _probe_image(image: Image.Image, sidecars: Sequence[Path]) -> MediaInfo:
    warnings: list[str] = []
    width, height = get_oriented_size(*image.size, read_orientation(image))
    readers = [
        _record_errors("the EXIF metadata", lambda: _read_validated_exif_entries(image), warnings),
        _record_errors("the XMP metadata", lambda: read_xmp_entries(image.info.get("xmp")), warnings),
        _record_errors("the IPTC metadata", lambda: read_iptc_entries(image), warnings),
        lambda: read_tag_entries({str(key): value for key, value in image.info.items()}),
    ]
    metadata = _merge_with_sidecars(readers, sidecars, warnings)
    return MediaInfo("photo", width, height, metadata=metadata, warnings=tuple(warnings))


def _probe_video(source: MediaInput, file: BinaryIO, sidecars: Sequence[Path]) -> MediaInfo:
    from scenefind.media import videos  # Loads FFmpeg, which photos do not need.

    # The container may share `file` and its position, so `file` is not read while the container is open.
    header = read_file_header(file, _VIDEO_HEADER_BYTES)
    with videos.open_video(source) as (container, stream):
        warnings = videos.list_stream_warnings(stream)
        width, height = get_oriented_size(*videos.get_display_size(stream), videos.get_video_orientation(stream))
        readers = [
            lambda: read_tag_entries(container.metadata),
            _record_errors("the XMP metadata", lambda: read_xmp_entries(container.metadata.get("xmp")), warnings),
        ]
        metadata = _merge_with_sidecars(readers, sidecars, warnings)
        duration = videos.get_duration(container, stream, header)
        is_transport_stream = container.format.name == "mpegts"
    if is_transport_stream and has_incomplete_last_packet(file):
        warnings.append(f"the video is truncated: its last MPEG-TS packet, at {duration:.0f} s, is incomplete")
    return MediaInfo("video", width, height, duration=duration, metadata=metadata, warnings=tuple(warnings))


def _record_errors(label: str, reader: MetadataReader, warnings: list[str]) -> MetadataReader:
    """Return a reader that appends any error of `reader` to `warnings`. `label` names the metadata source."""

    def read_entries() -> Iterator[MetadataEntry]:
        try:
            yield from reader()
        except Exception as error:  # On corrupt input, parsers raise almost any exception type.
            warnings.append(f"{label} cannot be read: {describe_exception(error):.200}")

    return read_entries


def _read_validated_exif_entries(image: Image.Image) -> Iterator[MetadataEntry]:
    yield from read_exif_entries(read_exif(image))
    if exif_data := image.info.get("exif"):
        Image.Exif().load(exif_data)  # Pillow suppresses the error of a corrupt header when it opens the image.


def _merge_with_sidecars(
    embedded_readers: list[MetadataReader], sidecars: Sequence[Path], warnings: list[str]
) -> Metadata:
    """Merge XMP sidecars, embedded metadata and other sidecars, in that order of precedence.

    XMP sidecars contain the user's edits. Google Takeout sidecars have only UTC times.
    """
    readers_by_path = {
        path: _record_errors(f"the sidecar {path.name}", partial(read_sidecar_entries, path), warnings)
        for path in sidecars
    }
    xmp_readers = [reader for path, reader in readers_by_path.items() if path.suffix.lower() == ".xmp"]
    other_readers = [reader for path, reader in readers_by_path.items() if path.suffix.lower() != ".xmp"]
    return merge_metadata([*xmp_readers, *embedded_readers, *other_readers], warnings)


def _read_raw_entries(file: BinaryIO) -> Iterator[MetadataEntry]:
    """Yield the EXIF and XMP entries in a RAW file's TIFF directories.

    LibRaw returns fewer entries, and only after it has unpacked the sensor data.
    """
    header = read_file_header(file, _RAW_HEADER_BYTES)
    if tiff_header := _TIFF_HEADERS_BY_BYTE_ORDER.get(header[:2]):
        tiff_blocks = [tiff_header + header[4:]]  # Some manufacturers change the TIFF version number.
    else:
        cr3_boxes = islice(re.finditer(rb"CMT[12]", header), 2)  # Canon's CR3 stores the directories in boxes.
        tiff_blocks = [header[box.end() :] for box in cr3_boxes]
    for tiff_block in tiff_blocks:
        exif = Image.Exif()
        exif.load(tiff_block)
        yield from read_exif_entries(exif)
        yield from read_xmp_entries(exif.get(Base.XMLPacket))
