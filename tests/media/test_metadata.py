"""Embedded metadata and sidecars."""

import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scenefind.media import probe
from scenefind.media.metadata import merge_metadata
from scenefind.schemas.media_types import Metadata
from tests.media.synthetic_media import RED, build_exif, create_flat_frame, draw_quadrants, encode_image, write_video

XMP = """<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
  xmlns:ps="http://ns.adobe.com/photoshop/1.0/" xmp:Rating="4" ps:DateCreated="2019-07-04T08:30+02:00">
<ps:City>Zürich</ps:City>
<dc:title><rdf:Alt><rdf:li xml:lang="x-default">Lake at dawn</rdf:li></rdf:Alt></dc:title>
<dc:subject><rdf:Bag><rdf:li>lake</rdf:li><rdf:li>Lake</rdf:li><rdf:li>boat</rdf:li></rdf:Bag></dc:subject>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>""".encode()
XMP_METADATA = Metadata(("Lake at dawn",), ("lake", "boat"), "2019-07-04T08:30:00", {"rating": "4", "city": "Zürich"})
EXIF = build_exif(
    {271: "Acme\0", 270: "Café".encode(), 0x9C9E: "sun;sea\0".encode("utf-16-le")}, {36867: "2021:03:04 05:06:07"}
)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF"])
def test_probe_reads_exif(format):
    metadata = probe(encode_image(draw_quadrants(), format, exif=EXIF), "").metadata
    assert metadata == Metadata(("Café",), ("sun", "sea"), "2021-03-04T05:06:07", {"make": "Acme"})


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "HEIF", "AVIF"])
def test_probe_reads_xmp(format):
    assert probe(encode_image(draw_quadrants(), format, xmp=XMP), "").metadata == XMP_METADATA


def test_probe_reads_iptc():
    values = [(120, b"Caf\xe9"), (25, b"one"), (25, "två".encode()), (55, b"20010203"), (60, b"040506+0100")]
    records = b"".join(struct.pack(">BBBH", 0x1C, 2, number, len(value)) + value for number, value in values)
    block = b"Photoshop 3.0\08BIM\4\4\0\0" + struct.pack(">I", len(records)) + records
    heif = encode_image(draw_quadrants(), "HEIF", metadata=[{"type": "iptc", "content_type": "", "data": records}])
    tiff = encode_image(draw_quadrants(), "TIFF", tiffinfo={33723: records})
    jpeg = encode_image(draw_quadrants(), "JPEG", extra=b"\xff\xed" + struct.pack(">H", len(block) + 2) + block)
    for data in (jpeg, heif, tiff):
        assert probe(data, "").metadata == Metadata(("Café",), ("one", "två"), "2001-02-03T04:05:06")


@pytest.mark.parametrize("caption", ["OLYMPUS DIGITAL CAMERA   ", "   ", "SONY DSC", "IMG_0042.JPG", "DCIM\\100GOPRO"])
def test_probe_discards_boilerplate_caption_and_invalid_time(caption):
    data = encode_image(draw_quadrants(), "JPEG", exif=build_exif({270: caption}, {36867: "0000:00:00 00:00:00"}))
    assert probe(data, "").metadata == Metadata()


def test_merge_metadata_retains_caption_that_resembles_boilerplate():
    for caption in ("my old digital camera", "Samsung store in Seoul", "created with love"):
        assert merge_metadata([lambda caption=caption: [("caption", caption)]]).captions == (caption,)


def test_probe_merges_sidecars_and_only_xmp_overrides_capture_time(tmp_path):
    takeout_document = {"title": "a.jpg", "description": "Trip", "people": [{"name": "Ada"}]}
    sidecars = {"a.jpg.json": json.dumps({**takeout_document, "photoTakenTime": {"timestamp": "1000000000"}}).encode()}
    sidecars |= {"a.txt": "A red\nboat".encode("utf-16"), "a.XMP": XMP}
    for name, data in sidecars.items():
        (tmp_path / name).write_bytes(data)
    paths = [tmp_path / name for name in sidecars]
    photo_with_exif = encode_image(draw_quadrants(), "JPEG", exif=EXIF)
    photo_without_exif = encode_image(draw_quadrants(), "JPEG")
    metadata = probe(photo_with_exif, "a.jpg", paths).metadata
    assert metadata.captions == ("Lake at dawn", "Café", "Trip", "A red boat")
    assert metadata.keywords == ("lake", "boat", "sun", "sea", "Ada")
    assert metadata.taken == "2019-07-04T08:30:00"
    assert probe(photo_with_exif, "a.jpg", paths[:1]).metadata.taken == "2021-03-04T05:06:07"
    assert probe(photo_without_exif, "a.jpg", paths[:1]).metadata.taken == "2001-09-09T01:46:40"


def test_probe_returns_readable_metadata_despite_corrupt_sources(tmp_path):
    sidecars = {"a.xmp": XMP[:300], "a.json": b"[1]", "b.xmp": b'<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'}
    for name, data in sidecars.items():
        (tmp_path / name).write_bytes(data)
    data = encode_image(draw_quadrants(), "JPEG", exif=b"Exif\0\0invalid", xmp=XMP)
    assert probe(data, "a.jpg", [tmp_path / name for name in (*sidecars, "missing.txt")]).metadata == XMP_METADATA


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_probe_reads_video_container_tags(tmp_path, name):
    tags = {"title": "First steps", "keywords": "baby, home", "creation_time": "2020-01-02T03:04:05Z"}
    path = write_video(tmp_path / name, [(0, create_flat_frame(RED))], tags=tags)
    assert probe(path, name).metadata == Metadata(("First steps",), ("baby", "home"), "2020-01-02T03:04:05")


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.text(st.characters() | st.just("\udc80")) | st.binary(), st.sampled_from([1, 3000]))
def test_merge_metadata_returns_bounded_encodable_text(value, repeat_count):
    metadata = merge_metadata(
        [lambda: [(name, value * repeat_count) for name in ("caption", "keyword", "taken", "make")]]
    )
    for text in (*metadata.captions, *metadata.keywords, *metadata.fields.values()):
        assert 0 < len(text.encode().decode()) <= 2000
        assert text == text.strip() and "\0" not in text


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.xmp", XMP[:300], "the sidecar a.xmp cannot be read: "),
        ("a.json", b'{"description": "Tr', "the sidecar a.json cannot be read: Unterminated string"),
        ("a.txt", b"a" * (4 * 2**20 + 1), "the sidecar a.txt cannot be read: it exceeds the limit of 4 MiB"),
    ],
    ids=["xmp", "json", "oversized"],
)
def test_probe_warns_about_unreadable_sidecar(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    (warning,) = probe(encode_image(draw_quadrants(), "JPEG"), "a.jpg", [tmp_path / name]).warnings
    assert warning.startswith(expected)


def test_probe_warns_about_corrupt_embedded_metadata():
    warnings = probe(encode_image(draw_quadrants(), "JPEG", exif=b"Exif\0\0invalid", xmp=XMP[:300]), "a.jpg").warnings
    assert [warning.partition(" cannot")[0] for warning in warnings] == ["the EXIF metadata", "the XMP metadata"]


@pytest.mark.parametrize("content", ["[1]", '{"boxes": [], "people": 2}'])
def test_probe_ignores_json_of_other_programs(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    data = encode_image(draw_quadrants(), "JPEG", exif=EXIF, xmp=XMP)
    assert probe(data, "a.jpg", [tmp_path / "a.json"]).warnings == ()


def test_probe_warns_about_truncated_caption(tmp_path):
    (tmp_path / "a.txt").write_text("a" * 2001)
    info = probe(encode_image(draw_quadrants(), "JPEG"), "a.jpg", [tmp_path / "a.txt"])
    assert info.metadata.captions == ("a" * 2000,)
    assert info.warnings == ("only the first 2,000 characters of a longer caption are indexed",)


def test_probe_warns_about_excess_keywords_in_video(tmp_path):
    keywords = tuple(f"k{index}" for index in range(201))
    path = write_video(tmp_path / "a.mkv", [(0, create_flat_frame(RED))], tags={"keywords": ",".join(keywords)})
    info = probe(path, "a.mkv")
    assert info.metadata.keywords == keywords[:200]
    assert info.warnings == ("only the first 200 of 201 keywords are indexed",)


@pytest.mark.parametrize(
    ("name", "values", "expected_warnings"),
    [
        ("caption", list("abcdefghi"), ["only the first 8 of 9 captions are indexed"]),
        ("caption", ["a" + " " * 9000 + "b"], ["only the first 2,000 characters of a longer caption are indexed"]),
        ("keyword", ["a" * 101, "b" * 101], ["only the first 100 characters of a longer keyword are indexed"]),
        ("caption", [*"abcdefgh", "A", "SONY DSC"], []),
        ("caption", ["a" * 2000 + " \0" * 9000], []),
        ("caption", ["-" * 3000], []),
        ("keyword", [f"{index:0100}" for index in range(200)], []),
    ],
)
def test_merge_metadata_warns_only_if_text_is_lost(name, values, expected_warnings):
    warnings = []
    merge_metadata([lambda: [(name, value) for value in values]], warnings)
    assert warnings == expected_warnings
