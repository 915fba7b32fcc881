"""The output and exit codes of `index` and related commands, run in this process."""

import json
import sys
from importlib.metadata import version
from typing import NamedTuple

import pytest

from scenefind.cli import main
from tests.indexer.helpers import write_photo
from tests.services.server import find_free_port


class CliResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(monkeypatch, capfd):
    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["scenefind", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CliResult(exit_info.value.code, *capfd.readouterr())

    return run_main


@pytest.fixture
def directory(tmp_path):
    write_photo(tmp_path / "photos/a.jpg", 0)
    write_photo(tmp_path / "photos/trip/b.jpg", 1)
    return tmp_path / "photos"


def test_index_returns_documented_exit_codes(create_library, directory, tmp_path, run_cli, monkeypatch):
    monkeypatch.setenv("SCENEFIND_LIBRARY", create_library().name)
    (directory / "empty.jpg").touch()
    result = run_cli("index", directory, "--json")
    failures = [{"path": str(directory / "empty.jpg"), "reason": "the file is empty"}]
    counts = {"added": 2, "updated": 0, "moved": 0, "removed": 0, "unchanged": 0, "skipped": 0}
    assert (result.exit_code, json.loads(result.stdout)) == (0, counts | {"failed": failures, "warnings": []})
    assert run_cli("index", directory, "--strict").exit_code == 5
    assert f"failed: {directory}/empty.jpg: the file is empty" in run_cli("status").stdout

    assert run_cli("index", tmp_path / "typo") == (2, "", f"scenefind: {tmp_path}/typo does not exist.\n")
    assert run_cli("index").exit_code == 2
    assert run_cli("index", "--manifest", tmp_path / "typo.csv").exit_code == 2

    directory.rename(tmp_path / "renamed")
    assert run_cli("index", directory).exit_code == 3
    result = run_cli("forget", directory, "--json")
    assert (result.exit_code, result.stdout) == (0, '{"removed": 3}\n')

    monkeypatch.setenv("SCENEFIND_URL", f"http://admin:hunter2@127.0.0.1:{find_free_port()}")
    result = run_cli("index", tmp_path / "renamed")
    assert result.exit_code == 4
    assert "hunter2" not in result.stderr


def test_version_prints_package_version(run_cli):
    assert run_cli("--version") == (0, f"scenefind {version('scenefind')}\n", "")


def test_help_lists_up_as_first_command(run_cli):
    first_row = run_cli("--help").stdout.partition("Index and search")[2].splitlines()[1]
    assert first_row.split()[1] == "up"


def test_search_reports_unreadable_image_and_filters_without_matches(create_library, directory, tmp_path, run_cli):
    library = create_library()
    library.index(directory)
    arguments = ("search", "-l", library.name, "--no-server")
    result = run_cli(*arguments, "--image", tmp_path / "typo.jpg")
    assert result.exit_code == 2
    assert f"{tmp_path}/typo.jpg cannot be used" in result.stderr
    assert run_cli(*arguments, "a cat", "--all", "--kind", "video").stdout == "Nothing indexed passes the filters.\n"


def test_index_counts_file_in_directory_and_manifest_once(create_library, directory, tmp_path, run_cli):
    library, restored_library = create_library(), create_library()
    (tmp_path / "list.csv").write_text("path,id\nphotos/a.jpg,cat\n")
    result = run_cli("index", directory, "--manifest", tmp_path / "list.csv", "-l", library.name)
    assert result.stdout == "2 added, 0 updated, 0 moved, 0 removed, 0 unchanged, 0 skipped, 0 failed\n"
    assert run_cli("backup", tmp_path / "backup.gz", "-l", library.name).exit_code == 0
    result = run_cli("restore", tmp_path / "backup.gz", "-l", restored_library.name)
    assert result.stdout == f"Restored library {restored_library.name} (2 files).\n"
    assert restored_library.get_asset("cat").source == str(directory / "a.jpg")


def test_index_requires_flag_for_mass_removal(create_library, directory, run_cli):
    arguments = ("index", "--manifest", directory / "list.csv", "-l", create_library().name, "--json")
    names = [write_photo(directory / f"{number}.jpg").name for number in range(8)]
    (directory / "list.csv").write_text("\n".join(["path", *names]))
    assert run_cli(*arguments).exit_code == 0
    (directory / "list.csv").write_text("path\n0.jpg\n")
    for flags, expected in (((), (3, 0)), ((), (3, 0)), (("--allow-mass-removal",), (0, 7))):
        result = run_cli(*arguments, *flags)
        assert (result.exit_code, json.loads(result.stdout)["removed"]) == expected
