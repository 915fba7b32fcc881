"""Broker TLS verification, against a real Valkey and, for AMQP, a TLS listener."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kombu.exceptions import OperationalError

from scenefind.errors import InputError, ServiceError
from scenefind.indexer.executors.distributed import count_queued_tasks
from scenefind.indexer.executors.tasks import TASK_NAME, create_celery_app
from scenefind.plugin_config.settings import Settings
from tests.services.server import find_free_port
from tests.services.valkey import run_valkey

pytestmark = pytest.mark.integration

AMQP_HEADER = b"AMQP\x00\x00\x09\x01"


@pytest.fixture(scope="module")
def tls_valkey():
    with run_valkey(tls=True) as server:
        yield server


@pytest.fixture(autouse=True)
def clear_broker_variables(monkeypatch):
    for name in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "SCENEFIND_BROKER_CA_FILE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def trusted_ca(tls_valkey, monkeypatch):
    monkeypatch.setenv("SCENEFIND_BROKER_CA_FILE", str(tls_valkey.certificate_file))


def open_app(url):
    return closing(create_celery_app(Settings.load(broker=url)))


def get_queue_length(url):
    with open_app(url) as app:
        return count_queued_tasks(app)


def receive_amqp_header(tls_valkey, url_template):
    """Connect to a TLS listener with Valkey's certificate. Return the bytes that it received and the client's error."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls_valkey.certificate_file, tls_valkey.key_file)

    def accept_connection():
        try:
            with listener, context.wrap_socket(listener.accept()[0], server_side=True) as connection:
                return connection.recv(len(AMQP_HEADER))
        except ssl.SSLError, ConnectionError:
            return b""

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(30)
        url = url_template.format(port=listener.getsockname()[1], ca=tls_valkey.certificate_file)
        header_future = pool.submit(accept_connection)
        with pytest.raises(ServiceError) as error_info:
            get_queue_length(url)
        return header_future.result(), str(error_info.value)


def test_rediss_rejects_untrusted_certificate(tls_valkey):
    with pytest.raises(ServiceError, match="certificate verify failed: self-signed") as error_info:
        get_queue_length(f"rediss://:hunter2@localhost:{tls_valkey.tls_port}/0")
    assert "hunter2" not in str(error_info.value)


def test_rediss_rejects_wrong_host_name(tls_valkey, trusted_ca):
    with pytest.raises(ServiceError, match=r"not valid for '127\.0\.0\.1'"):
        get_queue_length(f"rediss://127.0.0.1:{tls_valkey.tls_port}/0")


@pytest.mark.parametrize(("database", "query"), [(1, ""), (2, "?ssl_cert_reqs=required")])
def test_rediss_sends_task_with_ca_file(tls_valkey, trusted_ca, database, query):
    with open_app(f"rediss://localhost:{tls_valkey.tls_port}/{database}{query}") as app:
        app.send_task(TASK_NAME, ("library", {"assets": []}), ignore_result=True)
        assert count_queued_tasks(app) == 1


@pytest.mark.parametrize(
    "address",
    [
        "localhost:{port}/0?ssl_ca_certs={ca}",
        "127.0.0.1:{port}/0?ssl_ca_certs={ca}&ssl_check_hostname=false",
        "127.0.0.1:{port}/0?ssl_cert_reqs=none",
    ],
)
def test_rediss_preserves_url_parameters(tls_valkey, address):
    url = "rediss://" + address.format(port=tls_valkey.tls_port, ca=tls_valkey.certificate_file)
    assert get_queue_length(url) == 0


def test_rediss_verifies_failover_url(tls_valkey):
    url = f"redis://127.0.0.1:{find_free_port()}/0;rediss://localhost:{tls_valkey.tls_port}/0"
    with open_app(url) as app, app.connection_for_read() as connection:
        connection.maybe_switch_next()
        with pytest.raises(OperationalError, match="certificate verify failed"):
            connection.ensure_connection(max_retries=0)


def test_rediss_verifies_celery_broker_url(tls_valkey, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", f"rediss://localhost:{tls_valkey.tls_port}/0")
    with pytest.raises(ServiceError, match="certificate verify failed"):
        get_queue_length(tls_valkey.url)


def test_redis_without_tls_ignores_ca_file(tls_valkey, trusted_ca):
    assert get_queue_length(tls_valkey.url) == 0


@pytest.mark.parametrize("file_name", ["missing.pem", "invalid.pem"])
def test_create_celery_app_rejects_unusable_ca_file(tls_valkey, tmp_path, monkeypatch, file_name):
    (tmp_path / "invalid.pem").write_text("not a certificate")
    monkeypatch.setenv("SCENEFIND_BROKER_CA_FILE", str(tmp_path / file_name))
    with pytest.raises(InputError, match=f"SCENEFIND_BROKER_CA_FILE names .*{file_name}"):
        open_app(f"rediss://localhost:{tls_valkey.tls_port}/0")


def test_amqps_rejects_untrusted_certificate(tls_valkey):
    header, message = receive_amqp_header(tls_valkey, "amqps://localhost:{port}")
    assert header == b"" and "certificate verify failed: self-signed" in message


def test_amqps_rejects_wrong_host_name(tls_valkey, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls_valkey.certificate_file))
    header, message = receive_amqp_header(tls_valkey, "amqps://127.0.0.1:{port}")
    assert header == b"" and "not valid for '127.0.0.1'" in message


def test_amqps_completes_handshake_with_ca_file(tls_valkey, trusted_ca):
    assert receive_amqp_header(tls_valkey, "amqps://localhost:{port}")[0] == AMQP_HEADER


@pytest.mark.parametrize("address", ["localhost:{port}?ssl_ca_certs={ca}", "127.0.0.1:{port}?ssl_cert_reqs=none"])
def test_amqps_preserves_url_parameters(tls_valkey, address):
    assert receive_amqp_header(tls_valkey, f"amqps://{address}")[0] == AMQP_HEADER


def test_amqps_clone_verifies_host_name_of_failover_url():
    with open_app("amqps://localhost;amqps://127.0.0.1") as app:
        connection = app.connection_for_read().clone()
        assert connection.ssl["server_hostname"] == "localhost"
        connection.maybe_switch_next()
        assert connection.ssl["server_hostname"] == "127.0.0.1"


def test_amqps_rejects_unsupported_url_parameter():
    with pytest.raises(InputError, match="does not support ssl_check_hostname"):
        open_app("amqps://localhost?ssl_check_hostname=false")
