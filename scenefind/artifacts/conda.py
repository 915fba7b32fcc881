"""Installation of conda-forge packages into the cache. rattler is imported only on a cache miss."""

import platform
import sys
from collections.abc import Coroutine, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scenefind.artifacts.artifact_cache import ensure_cached_directory
from scenefind.errors import SetupError
from scenefind.plugin_config.settings import Settings
from scenefind.system.console import console

_CHANNEL = "conda-forge"
_SPACY_MODEL_VERSION = "3.8.0"


def ensure_spacy_model(settings: Settings) -> Path:
    """Download en_core_web_sm if necessary, and return its directory for `spacy.load`."""
    versioned_name = f"en_core_web_sm-{_SPACY_MODEL_VERSION}"
    package_directory = ensure_cached_directory(
        settings.cache / "conda" / versioned_name,
        "spaCy's English model",
        partial(extract_package, f"spacy-model-en_core_web_sm=={_SPACY_MODEL_VERSION}"),
    )
    return package_directory / "site-packages" / "en_core_web_sm" / versioned_name


def ensure_environment(settings: Settings, name: str, description: str, specs: Sequence[str]) -> Path:
    """Return the prefix of an environment with the packages in `specs` and their dependencies.

    `name` is the cache key, so it must change when `specs` does.
    """
    prefix = settings.cache / "conda" / f"{name}-{sys.platform}-{platform.machine()}"
    return ensure_cached_directory(prefix, description, partial(install_packages, specs))


def install_packages(specs: Sequence[str], prefix: Path, *, with_dependencies: bool = True) -> None:
    """Install the packages in `specs` into the empty directory `prefix`, with progress bars on stderr."""
    import rattler

    async def solve_and_install(download_directory: Path) -> None:
        client = rattler.Client.default_client()
        gateway = rattler.Gateway(cache_dir=download_directory / "index", client=client)
        if with_dependencies:
            records = await rattler.solve([_CHANNEL], specs, gateway, virtual_packages=rattler.VirtualPackage.detect())
        else:
            records = [await _find_newest_record(gateway, spec) for spec in specs]
        await rattler.install(
            records,
            prefix,
            cache_dir=download_directory / "packages",
            client=client,
            execute_link_scripts=False,
            show_progress=console.is_terminal,
        )

    with TemporaryDirectory(dir=prefix) as temporary_directory:
        _run_coroutine(solve_and_install(Path(temporary_directory)))


def extract_package(spec: str, output_directory: Path) -> None:
    """Extract one package without linking it. Unlike `install_packages`, this needs no interpreter for Python code."""
    import rattler
    from rattler.package_streaming import download_and_extract

    async def find_and_extract(download_directory: Path) -> None:
        client = rattler.Client.default_client()
        gateway = rattler.Gateway(cache_dir=download_directory / "index", client=client)
        record = await _find_newest_record(gateway, spec)
        await download_and_extract(client, record.url, output_directory, record.sha256)

    with TemporaryDirectory() as temporary_directory:
        _run_coroutine(find_and_extract(Path(temporary_directory)))


async def _find_newest_record(gateway: Any, spec: str) -> Any:
    import rattler

    records_by_subdir = await gateway.query([_CHANNEL], [rattler.Subdir.current(), "noarch"], [spec], recursive=False)
    records = [record for subdir_records in records_by_subdir for record in subdir_records]
    if not records:
        raise SetupError(f"{_CHANNEL} has no package {spec} for {rattler.Subdir.current()}.")
    return max(records, key=lambda record: (record.version, record.build_number))


def _run_coroutine(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run `coroutine` to completion, even if this thread has a running event loop, as in a notebook."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(max_workers=1) as executor:
            return executor.submit(asyncio.run, coroutine).result()
    asyncio.run(coroutine)
