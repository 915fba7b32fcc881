"""Runs the server in a background thread, so that the main thread can index and handle signals."""

import errno
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

import uvicorn

from scenefind.errors import InputError, SetupError
from scenefind.plugin_config.server_settings import DEFAULT_PORT, ServerSettings
from scenefind.plugin_config.settings import Settings
from scenefind.server.app import create_app
from scenefind.server.discovery import announce_server
from scenefind.server.state import ServerState

_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_DEFAULT_PORTS = (*range(DEFAULT_PORT, DEFAULT_PORT + 20), 0)  # With port 0, the OS selects one.


@dataclass(frozen=True)
class RunningServer:
    """The handle that `run_server` yields."""

    url: str
    state: ServerState
    thread: threading.Thread

    def build_sign_in_link(self, token: str | None = None) -> str:
        """Return the page's URL. `token` is in the fragment, which a browser omits from requests and so from logs."""
        page_url = f"{self.url}/?{urlencode({'library': self.state.settings.library})}"
        return f"{page_url}#{urlencode({'key': token})}" if token else page_url


def bind_socket(server_settings: ServerSettings) -> socket.socket:
    """Listen on the configured port, or on the first free one if it is unset. Raise `InputError` on failure."""
    host = server_settings.host
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    ports = _DEFAULT_PORTS if server_settings.port is None else (server_settings.port,)
    for port in ports:
        try:
            return socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    raise InputError(f"Port {server_settings.port} is in use. Pass another with --port, or omit it to get a free one.")


@contextmanager
def run_server(
    settings: Settings, server_settings: ServerSettings, listener: socket.socket | None = None
) -> Iterator[RunningServer]:
    """Serve until the block exits. Requests that arrive during startup wait in the socket's backlog."""
    with listener or bind_socket(server_settings) as server_socket:
        server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = create_app(settings, server_settings)
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,  # Queries are private.
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        address, port = server_socket.getsockname()[:2]
        host = _LOOPBACK_BY_WILDCARD.get(address, address)
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        thread = threading.Thread(target=server.run, args=([server_socket],), name="server", daemon=True)
        thread.start()
        try:
            with announce_server(settings, host, port, app.state.credentials.cli_token):
                yield RunningServer(url, app.state, thread)
            if not thread.is_alive():
                raise SetupError("The server thread exited unexpectedly. The log above has the cause.")
        finally:
            server.should_exit = True
            thread.join()
