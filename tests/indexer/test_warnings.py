"""Warnings about partially indexed files, which persist until the file changes."""

import re
import shutil

import pytest

from tests.indexer.helpers import (
    get_assets_by_name,
    get_nonzero_counts,
    list_indexed_names,
    run_command,
    start_command,
    write_photo,
)
from tests.media.synthetic_media import generate_clock_frames, generate_noisy_clock, write_video, zero_bytes
from tests.services.valkey import run_valkey

FASTSTART = {"movflags": "faststart"}


def parse_times(warning):
    """Return the bounds of the readable ranges, followed by the stated duration."""
    return [float(number) for number in re.findall(r"[\d.]+", warning.partition(" only ")[2])]


def test_index_and_status_report_truncated_video_until_it_changes(library, tmp_path):
    path = write_video(tmp_path / "a.mp4", generate_noisy_clock(8), options=FASTSTART)
    intact_bytes = path.read_bytes()
    path.write_bytes(intact_bytes[: len(intact_bytes) // 2])
    report = library.index(tmp_path)
    assert get_nonzero_counts(report) == {"added": 1, "warnings": 1}
    (warning,) = report.warnings
    assert warning.startswith(f"{path}: the video is truncated or damaged: only 0-")
    assert parse_times(warning) == pytest.approx([0, 4, 8], abs=0.5)
    assert set(list_indexed_names(library)) == {"a.mp4"}
    assert library.index(tmp_path).warnings == [warning]
    assert library.status()["warnings"] == [{"path": str(path), "reason": warning.removeprefix(f"{path}: ")}]
    assert f"warning: {warning}" in run_command("status", library=library.name).stdout
    assert run_command("index", tmp_path, library=library.name).returncode == 0
    assert run_command("index", tmp_path, "--strict", library=library.name).returncode == 5

    (tmp_path / "copies").mkdir()
    copy_path = shutil.copy(path, tmp_path / "copies/b.mp4")
    assert library.index(tmp_path / "copies").warnings == [warning.replace(str(path), str(copy_path))]
    shutil.rmtree(copy_path.parent)
    path.write_bytes(intact_bytes)
    assert get_nonzero_counts(library.index(tmp_path)) == {"updated": 1, "removed": 1}
    assert (library.status()["warnings"], get_assets_by_name(library)["a.mp4"].reason) == ([], None)


@pytest.mark.parametrize("uses_celery", [False, True])
def test_index_reports_damaged_middle_of_video_split_over_jobs(create_library, tmp_path, uses_celery):
    path = write_video(tmp_path / "a.mkv", generate_noisy_clock(130))
    path.write_bytes(zero_bytes(path.read_bytes(), 0.04, 0.95))
    if uses_celery:
        with run_valkey() as broker, start_command("worker", "--broker", broker.url):
            report = create_library(broker=broker.url).index(tmp_path)
    else:
        report = create_library().index(tmp_path)
    assert get_nonzero_counts(report) == {"added": 1, "warnings": 1}
    assert "the video is damaged" in report.warnings[0]
    assert parse_times(report.warnings[0]) == pytest.approx([0, 5.2, 125, 130, 130], abs=2)


def test_index_reports_timestamp_reset_and_corrupt_sidecar(library, tmp_path):
    path = write_video(tmp_path / "a.m2ts", generate_clock_frames(4))
    path.write_bytes(path.read_bytes() * 2)
    write_photo(tmp_path / "b.jpg")
    (tmp_path / "b.xmp").write_text("<x:xmpmeta")
    video_warning, photo_warning = library.index(tmp_path).warnings
    assert "a.m2ts: the timestamps jump back after 4 s" in video_warning
    assert "b.jpg: the sidecar b.xmp cannot be read" in photo_warning
    (tmp_path / "b.xmp").unlink()
    assert library.index(tmp_path).warnings == [video_warning]
