import pytest

from tests.engine.stub_server import run_stub_server


@pytest.fixture
def stub():
    with run_stub_server() as server:
        yield server
