"""Readers for EXIF, IPTC, XMP, container tags and sidecars. Each yields its entries in order of precedence."""

import codecs
import io
import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from defusedxml import ElementTree
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import IFD, Base
from PIL.ImageFile import ImageFile

from scenefind.media.metadata import MetadataEntry, decode_text

_MAX_METADATA_BYTES = 4 * 2**20

# Each table maps a format's tags to entry names.
_EXIF_TEXT_TAGS = {Base.ImageDescription: "caption", Base.Make: "make", Base.Model: "model", Base.Artist: "creator"}
_EXIF_SUB_IFD_TAGS = {Base.DateTimeOriginal: "taken", Base.DateTimeDigitized: "taken", Base.LensModel: "lens"}
_EXIF_WINDOWS_TAGS = {
    Base.XPTitle: "caption",
    Base.XPSubject: "caption",
    Base.XPComment: "caption",
    Base.XPKeywords: "keyword",
}

_IPTC_TAG_MARKER = 0x1C
_IPTC_APPLICATION_RECORD = 2
_IPTC_DATE_CREATED = 55
_IPTC_TIME_CREATED = 60
_IPTC_DATASETS = {
    120: "caption",  # Caption/Abstract
    105: "caption",  # Headline
    5: "caption",  # Object Name
    25: "keyword",
    80: "creator",
    90: "city",
    95: "state",
    101: "country",
    92: "location",
}

_DUBLIN_CORE_NAMESPACE = "{http://purl.org/dc/elements/1.1/}"
_IPTC_CORE_NAMESPACE = "{http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/}"
_PHOTOSHOP_NAMESPACE = "{http://ns.adobe.com/photoshop/1.0/}"
_TIFF_NAMESPACE = "{http://ns.adobe.com/tiff/1.0/}"
_XMP_NAMESPACE = "{http://ns.adobe.com/xap/1.0/}"
_XMP_PROPERTIES = {
    f"{_DUBLIN_CORE_NAMESPACE}description": "caption",
    f"{_DUBLIN_CORE_NAMESPACE}title": "caption",
    f"{_PHOTOSHOP_NAMESPACE}Headline": "caption",
    f"{_IPTC_CORE_NAMESPACE}AltTextAccessibility": "caption",
    f"{_DUBLIN_CORE_NAMESPACE}subject": "keyword",
    "{http://iptc.org/std/Iptc4xmpExt/2008-02-29/}PersonInImage": "keyword",
    "{http://ns.adobe.com/exif/1.0/}DateTimeOriginal": "taken",
    f"{_PHOTOSHOP_NAMESPACE}DateCreated": "taken",
    f"{_XMP_NAMESPACE}CreateDate": "taken",
    f"{_DUBLIN_CORE_NAMESPACE}creator": "creator",
    f"{_XMP_NAMESPACE}Rating": "rating",
    f"{_XMP_NAMESPACE}Label": "label",
    f"{_TIFF_NAMESPACE}Make": "make",
    f"{_TIFF_NAMESPACE}Model": "model",
    "{http://ns.adobe.com/exif/1.0/aux/}Lens": "lens",
    "{http://cipa.jp/exif/1.0/}LensModel": "lens",
    f"{_PHOTOSHOP_NAMESPACE}City": "city",
    f"{_PHOTOSHOP_NAMESPACE}State": "state",
    f"{_PHOTOSHOP_NAMESPACE}Country": "country",
    f"{_IPTC_CORE_NAMESPACE}Location": "location",
}
_RDF_ITEM_XPATH = ".//{http://www.w3.org/1999/02/22-rdf-syntax-ns#}li"

_CONTAINER_TAGS = {
    "title": "caption",
    "description": "caption",
    "comment": "caption",
    "keywords": "keyword",
    "creationdate": "taken",
    "date": "taken",
    "creation_time": "taken",
    "creation time": "taken",
    "make": "make",
    "manufacturer": "make",
    "model": "model",
    "artist": "creator",
    "author": "creator",
}


def read_exif_entries(exif: Image.Exif) -> Iterator[MetadataEntry]:
    """Yield the entries of an EXIF block."""
    for tag, name in _EXIF_TEXT_TAGS.items():
        value = exif.get(tag)
        # The text is ASCII by the standard and UTF-8 in practice, but Pillow decodes it as Latin-1.
        yield name, (value.encode("latin-1", "ignore") if isinstance(value, str) else value)
    for tag, name in _EXIF_WINDOWS_TAGS.items():
        value = exif.get(tag)
        if isinstance(value, bytes | tuple):
            yield from _build_entries(name, bytes(value).decode("utf-16-le", "ignore"))
    yield "rating", exif.get(Base.Rating)
    sub_ifd = exif.get_ifd(IFD.Exif)
    for tag, name in _EXIF_SUB_IFD_TAGS.items():
        yield name, sub_ifd.get(tag, exif.get(tag))


def read_iptc_entries(image: Image.Image) -> Iterator[MetadataEntry]:
    """Yield the entries of the IPTC block of a JPEG, TIFF or HEIF image."""
    datasets = IptcImagePlugin.getiptcinfo(image) if isinstance(image, ImageFile) else None
    datasets = datasets or _parse_heif_iptc(image)
    for dataset_number, name in _IPTC_DATASETS.items():
        value = datasets.get((_IPTC_APPLICATION_RECORD, dataset_number))
        for item in value if isinstance(value, list) else [value]:
            yield name, item
    date = datasets.get((_IPTC_APPLICATION_RECORD, _IPTC_DATE_CREATED))
    time = datasets.get((_IPTC_APPLICATION_RECORD, _IPTC_TIME_CREATED))
    if isinstance(date, bytes):
        yield "taken", date + b"T" + (time if isinstance(time, bytes) else b"")


def _parse_heif_iptc(image: Image.Image) -> dict[tuple[int, int], bytes | list[bytes]]:
    """Return the IPTC values of a HEIF image by record and dataset number, as `getiptcinfo` does."""
    datasets: dict[tuple[int, int], list[bytes]] = {}
    data = b"".join(block["data"] for block in image.info.get("metadata", ()) if block["type"] == "iptc")
    stream = io.BytesIO(data[:_MAX_METADATA_BYTES])
    while len(header := stream.read(5)) == 5 and header[0] == _IPTC_TAG_MARKER:
        value_size = int.from_bytes(header[3:])
        datasets.setdefault((header[1], header[2]), []).append(stream.read(value_size))
    return {key: values if len(values) > 1 else values[0] for key, values in datasets.items()}


def read_xmp_entries(packet: bytes | str | None) -> Iterator[MetadataEntry]:
    """Yield the entries of an XMP packet, whose properties may be attributes, elements or RDF lists."""
    if not packet:
        return
    _check_metadata_size(packet)
    xml = packet if isinstance(packet, str) else _decode_with_bom(packet)
    xml = xml.strip("\0 \t\r\n")
    if not xml:
        return
    values_by_property: dict[str, list[str | None]] = {key: [] for key in _XMP_PROPERTIES}
    for element in ElementTree.fromstring(xml).iter():
        for key in element.attrib.keys() & values_by_property.keys():
            values_by_property[key].append(element.attrib[key])
        if element.tag in values_by_property:
            values_by_property[element.tag] += [item.text for item in element.findall(_RDF_ITEM_XPATH) or [element]]
    for key, name in _XMP_PROPERTIES.items():
        for value in values_by_property[key]:
            yield name, value


def read_tag_entries(tags: Mapping[str, object]) -> Iterator[MetadataEntry]:
    """Yield the entries of video container tags or PNG text chunks. "com.apple.quicktime.make" is read as "make"."""
    unqualified_tags = {key.lower().rpartition(".")[2]: value for key, value in tags.items()}
    for key, name in _CONTAINER_TAGS.items():
        value = unqualified_tags.get(key)
        if isinstance(value, str):
            yield from _build_entries(name, value)


def read_sidecar_entries(path: Path) -> Iterator[MetadataEntry]:
    """Yield the entries of an XMP file, a Google Takeout JSON file or a plain-text caption file."""
    with path.open("rb") as file:
        data = file.read(_MAX_METADATA_BYTES + 1)
    _check_metadata_size(data)
    match path.suffix.lower():
        case ".xmp":
            yield from read_xmp_entries(data)
        case ".txt":
            yield "caption", _decode_with_bom(data)
        case ".json":
            yield from _read_takeout_entries(json.loads(data))


def _read_takeout_entries(document: object) -> Iterator[MetadataEntry]:
    if not isinstance(document, dict):
        return  # Valid JSON of another program.
    yield "caption", document.get("description")
    people = document.get("people")
    if isinstance(people, list):
        yield from (("keyword", person.get("name")) for person in people if isinstance(person, dict))
    if "photoTakenTime" in document:
        yield "taken", datetime.fromtimestamp(int(document["photoTakenTime"]["timestamp"]), UTC).isoformat()


def _check_metadata_size(data: bytes | str) -> None:
    if len(data) > _MAX_METADATA_BYTES:
        raise ValueError(f"it exceeds the limit of {_MAX_METADATA_BYTES // 2**20} MiB")


def _build_entries(name: str, text: str) -> list[MetadataEntry]:
    """Return one entry for `text`, or for a keyword list, one per comma- or semicolon-separated keyword."""
    values = re.split("[;,]", text) if name == "keyword" else [text]
    return [(name, value) for value in values]


def _decode_with_bom(data: bytes) -> str:
    """Decode `data` according to its byte order mark, if it has one."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "ignore")
    return decode_text(data.removeprefix(codecs.BOM_UTF8))
