"""Files that crash or hang a real decoder process."""

import os

import psutil
import pytest

from scenefind.errors import InputError
from tests.indexer.helpers import get_nonzero_counts, start_command, write_photo
from tests.services.server import wait_until

# No real file is known to do that, so an audit hook injects a fault that the file name triggers.
FAULT_HOOK_SOURCE = """
import os, signal, sys, time

def inject_fault(event, arguments):
    if event == "open" and str(arguments[0]).endswith(("crash.jpg", "hang.jpg", "slow.jpg")):
        with open(os.path.dirname(__file__) + "/attempts.log", "a") as log:
            print(os.path.basename(arguments[0]), os.getpid(), file=log)
        if str(arguments[0]).endswith("crash.jpg"):
            os.kill(os.getpid(), signal.SIGKILL)
        if str(arguments[0]).endswith("hang.jpg") and signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.setitimer(signal.ITIMER_REAL, 0.1)  # Shorten the decode timeout.
        time.sleep(600)

if "scenefind.media.decoder_process" in sys.orig_argv:
    sys.addaudithook(inject_fault)
"""


@pytest.fixture
def read_attempts(tmp_path, monkeypatch):
    """Install the fault hook. The returned function lists the [file name, pid] of each decoding attempt."""
    (tmp_path / "sitecustomize.py").write_text(FAULT_HOOK_SOURCE)
    (tmp_path / "attempts.log").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return lambda: [line.split() for line in (tmp_path / "attempts.log").read_text().splitlines()]


def test_index_fails_file_after_three_decoder_deaths_until_retry_failed(
    create_preloaded_library, directory, tmp_path, read_attempts
):
    library = create_preloaded_library()
    write_photo(directory / "crash.jpg")
    write_photo(directory / "hang.jpg")
    assert get_nonzero_counts(library.index(directory)) == {"added": 2, "failed": 2}
    assert get_nonzero_counts(library.index(directory)) == {"unchanged": 2, "failed": 2}
    assert sorted(name for name, _ in read_attempts()) == ["crash.jpg"] * 3 + ["hang.jpg"] * 3
    reasons = {failure["path"]: failure["reason"] for failure in library.status()["failed"]}
    assert reasons[str(directory / "crash.jpg")].startswith("the decoder crashed (Killed")
    assert reasons[str(directory / "hang.jpg")] == "the decoder hung for 60 seconds"

    (tmp_path / "sitecustomize.py").unlink()
    assert get_nonzero_counts(library.index(directory, retry_failed=True)) == {"added": 2, "unchanged": 2}


@pytest.mark.parametrize(("name", "cause"), [("crash.jpg", "crashed"), ("hang.jpg", "hung for 61 seconds")])
def test_teach_reports_example_that_stops_decoder(create_preloaded_library, tmp_path, read_attempts, name, cause):
    # A distinct timeout creates a new shared pool, whose processes load the fault hook.
    library = create_preloaded_library(decode_timeout=61)
    with pytest.raises(InputError, match=f"{name} cannot be used: the decoder {cause}"):
        library.teach("zorblat", write_photo(tmp_path / name))


def test_busy_decoder_exits_when_parent_is_killed(library, tmp_path, read_attempts):
    with start_command("index", write_photo(tmp_path / "slow.jpg"), library=library.name, decode_timeout=600):
        wait_until(read_attempts)
        decoder = psutil.Process(int(read_attempts()[0][1]))
    try:
        wait_until(lambda: not decoder.is_running() or decoder.status() == psutil.STATUS_ZOMBIE, 30)
    except TimeoutError:
        decoder.kill()
        raise
