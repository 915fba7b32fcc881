"""The progress lines that an indexing run writes to a log."""

from types import SimpleNamespace

from scenefind.indexer import progress


def test_report_progress_prints_rate_remaining_time_and_disk_usage(monkeypatch, capfd):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    reporter = progress.ProgressReporter(file_count=1000, frame_count=1000)
    for seconds, completed_count in ((5, 10), (15, 50), (65, 250)):
        clock.seconds = seconds
        reporter.report_progress(completed_count)
    assert capfd.readouterr().err.splitlines() == [
        "1,000 files will take about 0:03:58 more, and up to 55 MB of disk.",
        "Indexing: 25%, 4.0 images per second, 0:03:08 remaining",
    ]
