"""The pinned Python, the dependency bounds and `scripts/setup`."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

REPOSITORY_ROOT = Path(__file__).parents[2]
PROJECT_METADATA = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]

# Logs its arguments. `uv venv` symlinks the interpreter of the tests, which is the pinned version.
UV_STUB_SCRIPT = f"""
case "$*" in *--help) echo --system-certs; exit ;; esac
echo "$*" >> uv.log
if [ "$1" = venv ]; then rm -rf .venv; mkdir -p .venv/bin; ln -s '{sys.executable}' .venv/bin/python; fi
"""


def read_python_version():
    return (REPOSITORY_ROOT / ".python-version").read_text().strip()


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def run_setup(checkout):
    variables = os.environ | {"PATH": f"{checkout / 'stubs'}{os.pathsep}{os.defpath}"}
    return subprocess.run([checkout / "scripts/setup"], env=variables, capture_output=True, text=True)


def read_uv_commands(checkout):
    return (checkout / "uv.log").read_text().splitlines()


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "scripts", tmp_path / "scripts")
    for name in (".python-version", "pyproject.toml"):
        shutil.copy(REPOSITORY_ROOT / name, tmp_path)
    write_script(tmp_path / "stubs/uv", UV_STUB_SCRIPT)
    write_script(tmp_path / "stubs/python3", "exit 1")
    return tmp_path


def test_project_image_and_tests_use_pinned_python():
    python_version = read_python_version()
    supported_versions = SpecifierSet(PROJECT_METADATA["requires-python"]).filter(f"3.{minor}" for minor in range(30))
    assert list(supported_versions) == [python_version]
    assert set(re.findall(r"FROM python:([\d.]+)", (REPOSITORY_ROOT / "deploy/Dockerfile").read_text())) == {
        python_version
    }
    assert sys.version.startswith(f"{python_version}.")


@pytest.mark.parametrize(("name", "incompatible_version"), [("urllib3", "2.7.0"), ("celery", "5.6.3")])
def test_lower_bound_excludes_incompatible_release(name, incompatible_version):
    specifiers = {
        requirement.name: requirement.specifier for requirement in map(Requirement, PROJECT_METADATA["dependencies"])
    }
    assert incompatible_version not in specifiers[name]


def test_setup_installs_once_on_pinned_python(checkout):
    assert [run_setup(checkout).returncode for _ in range(2)] == [0, 0]
    create_command, install_command = read_uv_commands(checkout)
    assert create_command.startswith("venv") and f"--python {read_python_version()} " in create_command
    assert install_command.startswith("pip install")


def test_setup_replaces_environment_of_other_python_version(checkout):
    write_script(checkout / ".venv/bin/python", "echo 3.12")
    shutil.copy(checkout / "pyproject.toml", checkout / ".venv/installed-")
    assert run_setup(checkout).returncode == 0
    assert [command.split()[0] for command in read_uv_commands(checkout)] == ["venv", "pip"]
    assert "--clear" in read_uv_commands(checkout)[0]


def test_setup_reports_failure_to_install_uv(checkout):
    write_script(checkout / "stubs/uv", "exit 127")
    result = run_setup(checkout)
    assert result.returncode == 1 and "python3 could not install uv" in result.stderr


@pytest.mark.parametrize(
    ("architecture", "macos_version", "is_supported"),
    [("x86_64", "15.1", False), ("arm64", "13.7.2", False), ("arm64", "14.0", True), ("arm64", "26.1", True)],
)
def test_setup_requires_macos_14_on_apple_silicon(checkout, architecture, macos_version, is_supported):
    write_script(checkout / "stubs/uname", f'[ "$1" = -s ] && echo Darwin || echo {architecture}')
    write_script(checkout / "stubs/sw_vers", f"echo {macos_version}")
    result = run_setup(checkout)
    assert (result.returncode == 0, (checkout / ".venv").exists()) == (is_supported, is_supported)
    assert (f"not macOS {macos_version} on {architecture}" in result.stderr) != is_supported
