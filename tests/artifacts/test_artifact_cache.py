"""Population of cache directories."""

import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from scenefind.artifacts.artifact_cache import ensure_cached_directory
from scenefind.artifacts.conda import ensure_spacy_model
from scenefind.errors import SetupError
from scenefind.plugin_config.settings import Settings


def test_ensure_cached_directory_discards_partial_download(tmp_path):
    def fail_download(directory):
        (directory / "partial").touch()
        raise ConnectionError("connection reset")

    def complete_download(directory):
        (directory / "complete").touch(mode=0o600)

    with pytest.raises(SetupError, match=r"Could not fetch the model .* connection reset"):
        ensure_cached_directory(tmp_path / "model", "the model", fail_download)
    directory = ensure_cached_directory(tmp_path / "model", "the model", complete_download)
    assert not (directory / "partial").exists()
    assert (directory / "complete").stat().st_mode & stat.S_IROTH


def test_ensure_cached_directory_populates_once_for_concurrent_callers(tmp_path, capfd):
    populated_directories = []

    def download_slowly(directory):
        populated_directories.append(directory)
        time.sleep(0.2)
        (directory / "complete").touch()

    def is_complete_on_return(_):
        return (ensure_cached_directory(tmp_path / "model", "the model", download_slowly) / "complete").exists()

    with ThreadPoolExecutor(3) as executor:
        assert all(executor.map(is_complete_on_return, range(3)))
    assert len(populated_directories) == 1
    assert capfd.readouterr().out == ""


@pytest.mark.integration
def test_ensure_spacy_model_does_not_import_rattler_on_cache_hit():
    assert (ensure_spacy_model(Settings.load()) / "config.cfg").is_file()
    script = (
        "import sys; from scenefind import Settings; from scenefind.artifacts.conda import ensure_spacy_model; "
        "ensure_spacy_model(Settings()); print('rattler' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
