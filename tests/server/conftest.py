"""The fixtures of a running server."""

import pytest

from scenefind.plugin_config.server_settings import ServerSettings
from scenefind.server.runner import run_server
from tests.server.api_client import ORIGIN, create_api_client
from tests.server.file_host import serve_directory


@pytest.fixture(scope="session")
def allowed_host(sample_directory):
    with serve_directory(sample_directory) as host:
        yield host


@pytest.fixture
def forbidden_host(sample_directory):
    with serve_directory(sample_directory) as host:
        yield host


@pytest.fixture(scope="package")
def server(settings, samples, allowed_host):
    """A server whose default library is `samples`. One setting differs, so that the CLI does not discover it."""
    server_settings = ServerSettings.load(
        port=0, allowed_hosts=allowed_host.authority, cors_origins=ORIGIN, server_names="find.test"
    )
    modified_settings = settings.model_copy(update={"library": "samples", "features_cache_mb": 64})
    with run_server(modified_settings, server_settings) as running_server:
        yield running_server


@pytest.fixture
def api(server):
    with create_api_client(server) as client:
        yield client


@pytest.fixture(scope="session")
def asset_ids(samples):
    """The asset ids of `samples`, by file name."""
    return {asset.source.rpartition("/")[2]: asset.id for asset in samples.store.assets.scan_assets()}
