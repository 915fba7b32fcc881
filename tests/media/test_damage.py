"""The stated duration and the readable ranges of truncated, damaged and intact videos."""

import io
import struct

import av
import numpy as np
import pytest

from scenefind.media import frame_sampling, probe, read_shots
from scenefind.media.damage import scan_timestamp_resets
from scenefind.media.transcode import transcode_clip
from scenefind.media.transport_streams import has_incomplete_last_packet
from tests.media.synthetic_media import (
    generate_clock_frames,
    generate_noisy_clock,
    get_center_color,
    read_clock,
    write_video,
    write_video_with_audio,
    zero_bytes,
)

FASTSTART_OPTIONS = {"movflags": "faststart"}
CONTAINERS = [
    ("a.mp4", "libx264", FASTSTART_OPTIONS),
    ("a.mkv", "libx264", {}),
    ("a.avi", "mpeg4", {}),
    ("a.flv", "libx264", {}),
]
PACKET_LAYOUTS = [(0, 0), (4, 0), (0, 16)]  # The bytes before and after each 188-byte MPEG-TS packet.


def encode_noisy_clock(path, codec, options):
    def set_constant_quantizer(stream):
        if codec != "libx264":
            stream.codec_context.options |= {"qmin": "2", "qmax": "2"}

    write_video(path, generate_noisy_clock(24), codec, configure_stream=set_constant_quantizer, options=options)
    return path.read_bytes()


def read_segment_shots(source):
    """Read 0-25 s in segments, as indexing does."""
    return [shot for start in range(0, 25, 5) for shot in read_shots(source, start, start + 5)]


def merge_shot_ranges(shots):
    ranges = []
    for shot in shots:
        if ranges and ranges[-1][1] == shot.start:
            ranges[-1] = (ranges[-1][0], shot.end)
        else:
            ranges.append((shot.start, shot.end))
    return ranges


@pytest.mark.parametrize(("name", "codec", "options"), [*CONTAINERS, ("a.wmv", "wmv2", {})])
def test_probe_returns_stated_duration_of_truncated_video(tmp_path, name, codec, options):
    data = encode_noisy_clock(tmp_path / name, codec, options)
    data = data[: len(data) // 2]
    assert probe(data, name).duration == pytest.approx(24, abs=0.3)
    ((start, end),) = merge_shot_ranges(read_segment_shots(data))
    assert start == 0 and 6 < end < 14


@pytest.mark.parametrize(("name", "codec", "options"), [*CONTAINERS, ("a.m2ts", "libx264", {})])
def test_read_shots_skips_damaged_middle_and_keeps_later_times(tmp_path, name, codec, options):
    data = encode_noisy_clock(tmp_path / name, codec, options)
    data = zero_bytes(data, 0.3, 0.65)
    assert probe(data, name).duration == pytest.approx(24, abs=0.3)
    for shots in (read_segment_shots(data), list(read_shots(data))):
        (start, gap_start), (gap_end, end) = merge_shot_ranges(shots)
        assert (start, end) == (0, pytest.approx(24, abs=0.3))
        assert 3 < gap_start < 8.5 and 11 < gap_end < 19
        frame = shots[-1].frames[-1]
        assert read_clock(frame.image) == pytest.approx(frame.time, abs=0.11)


def test_read_shots_returns_frames_after_damaged_first_segment(tmp_path):
    data = write_video(tmp_path / "a.mp4", generate_noisy_clock(24), options=FASTSTART_OPTIONS).read_bytes()
    damaged_data = zero_bytes(data, data.index(b"mdat") / len(data) + 1e-3, 0.5)
    start, end = merge_shot_ranges(read_segment_shots(damaged_data))[-1]
    assert 9 < start < 15 and end == pytest.approx(24)


def test_read_shots_decodes_nothing_past_truncation(tmp_path, monkeypatch):
    data = write_video(tmp_path / "a.mp4", generate_noisy_clock(24), options=FASTSTART_OPTIONS).read_bytes()
    monkeypatch.setattr(frame_sampling, "_resample_frames", lambda *_: pytest.fail("earlier frames were decoded"))
    assert list(read_shots(data[: len(data) // 4], 20, 24)) == []


@pytest.mark.parametrize(
    ("name", "video_codec", "audio_codec"),
    [
        ("a.mp4", "libx264", "aac"),
        ("a.mkv", "libx264", "aac"),
        ("a.avi", "mpeg4", "mp2"),
        ("a.flv", "libx264", "aac"),
        ("a.wmv", "wmv2", "wmav2"),
        ("a.m2ts", "mpeg2video", "mp2"),
        ("a.mpg", "mpeg2video", "mp2"),
    ],
)
@pytest.mark.parametrize("frame_times", [np.arange(0, 4, 0.04), [0, 0.04, 0.08, 6, 6.04, 6.08, 12, 12.04, 12.08]])
def test_read_shots_covers_intact_video_with_longer_audio(tmp_path, name, video_codec, audio_codec, frame_times):
    path = write_video_with_audio(tmp_path / name, frame_times, 20, video_codec, audio_codec)
    ((start, end),) = merge_shot_ranges(read_segment_shots(path))
    assert start == 0 and end >= probe(path, name).duration - 0.5
    assert set(scan_timestamp_resets(path)) <= {None}
    assert probe(path, name).warnings == ()


@pytest.mark.parametrize(("name", "stride"), [("a.ts", 188), ("a.m2ts", 192)])
def test_probe_warns_about_incomplete_transport_stream_packet(tmp_path, name, stride):
    path = write_video(tmp_path / name, generate_noisy_clock(4))
    data = path.read_bytes()
    assert probe(path, name).warnings == ()
    path.write_bytes(data[: len(data) // 2 // stride * stride + 100])
    for source in (path, path.read_bytes()):
        assert probe(source, name).warnings == (
            "the video is truncated: its last MPEG-TS packet, at 2 s, is incomplete",
        )


def build_transport_stream(prefix_size, suffix_size, pid=0x100, payload_byte=0xFF):
    packet = struct.pack(">BHB", 0x47, pid, 0x10) + bytes([payload_byte]) * 184
    return (bytes(prefix_size) + packet + bytes(suffix_size)) * 40


@pytest.mark.parametrize(("prefix_size", "suffix_size"), PACKET_LAYOUTS)
def test_has_incomplete_last_packet_detects_every_truncation_inside_packet(prefix_size, suffix_size):
    data = build_transport_stream(prefix_size, suffix_size)
    for missing_byte_count in range(1, 188):
        assert has_incomplete_last_packet(io.BytesIO(data[: -missing_byte_count - suffix_size]))


@pytest.mark.parametrize(("prefix_size", "suffix_size"), PACKET_LAYOUTS)
@pytest.mark.parametrize(("pid", "payload_byte"), [(0x100, 0xFF), (0x147, 0xFF), (0x4700, 0xFF), (0x100, 0x47)])
def test_has_incomplete_last_packet_accepts_intact_stream(prefix_size, suffix_size, pid, payload_byte):
    data = build_transport_stream(prefix_size, suffix_size, pid, payload_byte)
    padded_variants = [data + bytes(size) for size in (1, 100, 200, 5000)]
    for variant in (data, data[50:], data[: len(data) // 20], data + b"trailer", *padded_variants):
        assert not has_incomplete_last_packet(io.BytesIO(variant))


def test_probe_warns_about_dolby_vision_without_standard_base_layer(tmp_path):
    data = write_video(tmp_path / "a.mp4", generate_clock_frames(1)).read_bytes()
    offset = data.index(b"btrt")  # An optional box of the sample entry, with 12 bytes of payload.

    def build_video_with_profile(profile, compatibility_id):
        record = struct.pack(">BBHB7x", 1, 0, profile << 9 | 0b101, compatibility_id << 4)
        return data[:offset] + b"dvcC" + record + data[offset + 16 :]

    (warning,) = probe(build_video_with_profile(5, 0), "a.mp4").warnings
    assert "Dolby Vision profile 5" in warning
    assert probe(build_video_with_profile(8, 4), "a.mp4").warnings == ()


@pytest.mark.parametrize("transfer", [18, 16, 1])
@pytest.mark.parametrize("size", [(96, 64), (94, 62), (960, 540)])
def test_wide_gamut_colors_do_not_depend_on_scaling(tmp_path, transfer, size):
    def set_color_tags(stream):
        context = stream.codec_context
        context.pix_fmt = "yuv420p10le"
        context.colorspace = context.color_primaries = 9  # BT.2020
        context.color_trc = transfer

    pixels = np.full((size[1], size[0], 3), (160, 130, 100), np.uint8)
    path = write_video(tmp_path / "a.mp4", [(0, pixels)], configure_stream=set_color_tags)
    scaled_color, unscaled_color = (
        get_center_color(next(read_shots(path, side=side)).frames[0].image) for side in (32, 540)
    )
    assert scaled_color[0] > scaled_color[1] > scaled_color[2]
    assert unscaled_color == pytest.approx(scaled_color, abs=2)
    transcode_clip(path, tmp_path / "clip.mp4", 0, 1, "mp4")
    with av.open(tmp_path / "clip.mp4") as clip:
        assert get_center_color(next(clip.decode(video=0)).to_image()) == pytest.approx(scaled_color, abs=5)
