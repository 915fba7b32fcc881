"""Decoding of videos: shots, frame times, orientation, color and errors."""

import io
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from scenefind.errors import InputError, MediaError
from scenefind.media import probe, read_shots
from scenefind.media.shots import _split_into_shots
from tests.media.synthetic_media import (
    BLUE,
    GREEN,
    QUADRANT_COLORS,
    RED,
    create_flat_frame,
    draw_quadrants,
    generate_clock_frames,
    get_center_color,
    get_corner_colors,
    read_clock,
    write_audio,
    write_video,
)


def list_frames(shots):
    return [frame for shot in shots for frame in shot.frames]


def list_time_ranges(shots):
    return [(shot.start, shot.end) for shot in shots]


def test_read_shots_splits_at_cuts_and_after_five_seconds(tmp_path):
    colors = [RED] * 20 + [GREEN] * 75 + [BLUE] * 21
    path = write_video(
        tmp_path / "a.mp4", [(index / 10, create_flat_frame(color)) for index, color in enumerate(colors)]
    )
    shots = list(read_shots(path))
    assert list_time_ranges(shots) == [(0, 2), (2, 7), (7, 9.5), (9.5, 11.6)]
    for shot, color in zip(shots, [RED, GREEN, GREEN, BLUE], strict=True):
        assert shot.frames
        for frame in shot.frames:
            assert get_center_color(frame.image) == pytest.approx(color, abs=5)


@pytest.mark.parametrize(
    ("name", "codec", "offset", "options"),
    [
        ("a.mp4", "libx264", 0, {}),
        ("late.mp4", "libx264", 10, {}),
        ("fragments.mp4", "libx264", 0, {"movflags": "frag_keyframe+empty_moov"}),
        ("late.mkv", "libx264", 10, {}),
        ("no-duration.webm", "libvpx", 0, {"live": "1"}),
        ("a.m2ts", "libx264", 1, {}),
        ("a.avi", "mpeg4", 0, {}),
        ("a.flv", "libx264", 0, {}),
    ],
)
def test_read_shots_returns_contiguous_ranges_with_accurate_frame_times(tmp_path, name, codec, offset, options):
    data = write_video(tmp_path / name, generate_clock_frames(20.3, offset), codec, options=options).read_bytes()
    info = probe(io.BytesIO(data), "")
    assert (info.kind, info.width, info.height, info.duration) == ("video", 64, 48, pytest.approx(20.3, abs=0.01))
    shots = [shot for start in (0, 7.3, 14.6, 21.9) for shot in read_shots(data, start, round(start + 7.3, 1))]
    assert (shots[0].start, shots[-1].end) == (0, pytest.approx(20.3, abs=0.01))
    assert all(shot.end == next_shot.start for shot, next_shot in pairwise(shots))
    for frame in list_frames(shots):
        assert -0.001 < frame.time - read_clock(frame.image) < 0.099


def test_read_shots_repeats_frames_of_variable_frame_rate_video(tmp_path):
    timed_colors = [(0, RED), (0.1, RED), (0.2, RED), (0.3, GREEN), (9, BLUE), (9.1, BLUE), (11.9, BLUE)]
    path = write_video(tmp_path / "a.mkv", [(time, create_flat_frame(color)) for time, color in timed_colors])
    assert list_time_ranges(read_shots(path)) == [(0, 5), (5, 9), (9, 12)]
    for frame in list_frames(read_shots(path)) + list_frames(read_shots(path, 4, 6)):
        assert get_center_color(frame.image) == pytest.approx(GREEN if frame.time < 9 else BLUE, abs=5)


def test_read_shots_returns_one_shot_for_single_frame(tmp_path):
    (shot,) = read_shots(write_video(tmp_path / "a.mp4", [(0, create_flat_frame(RED))]))
    assert (shot.start, shot.end, [frame.time for frame in shot.frames]) == (0, 0.1, [0])


class StubSample:
    def to_image(self):
        return None


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(1, 40))
def test_split_into_shots_bounds_frame_count_and_gaps(scene_lengths, repeat_count):
    cuts = [index == 0 for length in scene_lengths * repeat_count for index in range(length)]
    shots = list(_split_into_shots(((StubSample(), (index + 1) / 4, cut) for index, cut in enumerate(cuts)), 0))
    duration = len(cuts) / 4
    times = [frame.time for frame in list_frames(shots)]
    assert [0] + [shot.end for shot in shots] == [shot.start for shot in shots] + [duration]
    assert all(shot.frames and shot.end - shot.start <= 5 for shot in shots)
    assert all(shot.start <= frame.time < shot.end for shot in shots for frame in shot.frames)
    assert all(0 < later - earlier <= 2.5 for earlier, later in pairwise([-1.25, *times, duration + 1.25]))
    assert len(times) <= 32 * duration / 60 + 4


@pytest.mark.parametrize(("degrees", "is_mirrored"), [(90, False), (180, False), (-90, False), (0, True), (90, True)])
def test_read_shots_applies_display_matrix(tmp_path, degrees, is_mirrored):
    stored_image = draw_quadrants().transpose(Image.Transpose.FLIP_LEFT_RIGHT) if is_mirrored else draw_quadrants()
    frames = [(0, np.asarray(stored_image.rotate(-degrees, expand=True)))]
    path = write_video(
        tmp_path / "a.mp4",
        frames,
        configure_stream=lambda stream: stream.set_display_rotation(degrees, hflip=is_mirrored),
    )
    (frame,) = list_frames(read_shots(path, side=32))
    info = probe(path, "")
    assert (info.width, info.height, frame.image.size) == (96, 64, (48, 32))
    np.testing.assert_allclose(get_corner_colors(frame.image), QUADRANT_COLORS, atol=6)


def test_read_shots_applies_pixel_aspect_ratio(tmp_path):
    def set_pixel_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = write_video(tmp_path / "a.mp4", [(0, create_flat_frame(RED))], configure_stream=set_pixel_aspect_ratio)
    assert probe(path, "").width == 128
    assert list_frames(read_shots(path, side=24))[0].image.size == (64, 24)


@pytest.mark.parametrize(
    ("height", "yuv", "tags", "expected"),
    [
        (48, (81, 90, 240), {}, (255, 0, 0)),
        (720, (63, 102, 240), {}, (255, 0, 0)),
        (48, (63, 102, 240), {"colorspace": 1}, (255, 0, 0)),
        (48, (74, 97, 240), {"colorspace": 9}, (255, 0, 0)),
        (48, (16, 128, 128), {"color_range": 2}, (16, 16, 16)),
        (48, (143, 128, 128), {"colorspace": 9, "color_primaries": 9, "color_trc": 16}, (225, 225, 225)),
        (48, (180, 128, 128), {"colorspace": 9, "color_primaries": 9, "color_trc": 18}, (225, 225, 225)),
        (48, (99, 128, 128), {"colorspace": 9, "color_primaries": 9, "color_trc": 18}, (100, 100, 100)),
    ],
)
def test_read_shots_converts_colors_to_srgb(tmp_path, height, yuv, tags, expected):
    def set_color_tags(stream):
        stream.codec_context.pix_fmt = "yuv444p"
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)

    frame = av.VideoFrame.from_ndarray(np.stack([np.full((height, 64), level, np.uint8) for level in yuv]), "yuv444p")
    path = write_video(tmp_path / "a.mp4", [(0, frame)], configure_stream=set_color_tags)
    assert get_center_color(list_frames(read_shots(path))[0].image) == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_read_shots_returns_readable_range_of_truncated_video(tmp_path, name, options):
    data = write_video(tmp_path / name, generate_clock_frames(20), options=options).read_bytes()
    data = data[: len(data) * 2 // 3]
    shots = list(read_shots(data))
    assert 5 < shots[-1].end < 17 and probe(data, name).duration > 5
    assert read_clock(shots[0].frames[0].image) == 1.2
    assert list(read_shots(data, 18, 20)) == []


def test_video_errors_name_cause(tmp_path):
    video = write_video(tmp_path / "real.mp4", generate_clock_frames(1))
    (tmp_path / "script.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    (tmp_path / "list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.mp4\n#EXT-X-ENDLIST\n")
    cases = [(b"", "empty"), (video.read_bytes()[:200], "damaged"), (b"export const x = 1;", "supported format")]
    cases += [(tmp_path / name, "supported format") for name in ("script.mp4", "list.m3u8")]
    cases += [(write_audio(tmp_path / "a.m4a"), "only audio"), (write_audio(tmp_path / "a.wav", "pcm_s16le"), "audio")]
    for source, expected_message in cases:
        with pytest.raises(MediaError, match=expected_message):
            probe(source, "a.mp4")
        with pytest.raises(MediaError, match=expected_message):
            list(read_shots(source))
    with pytest.raises(InputError, match="start < end"):
        list(read_shots(video, 2, 1))
