"""Lets the CLI find a running server that has the same settings. It must not import heavy packages."""

import http.client
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

from pydantic import SecretStr

from scenefind.engine.local.handshake import verify_server_identity
from scenefind.engine.local.node_directory import write_private_file
from scenefind.errors import InputError
from scenefind.plugin_config.set_settings import SetSettings
from scenefind.plugin_config.settings import Settings

_HANDSHAKE_TIMEOUT = 2
_RESPONSE_TIMEOUT = 600


def _compute_fingerprint(settings: Settings) -> str:
    """Return a hash of everything that affects a search result: the cluster, account, runtime and installation."""
    values = {
        name: value.get_secret_value() if isinstance(value, SecretStr) else value
        for name, value in (*settings, *SetSettings.load())
        if name != "library"
    }
    return sha256(repr((values, __file__, Path(__file__).stat().st_mtime_ns)).encode()).hexdigest()


@contextmanager
def announce_server(settings: Settings, host: str, port: int, token: str) -> Iterator[None]:
    """Publish the server in a private discovery file during the block. If the home is read-only, there is none."""
    path = settings.home / "servers" / f"{port}.json"
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        record = {"host": host, "port": port, "token": token, "identity": _compute_fingerprint(settings)}
        write_private_file(path, json.dumps(record))
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


class LocalServerClient:
    """One connection to an authenticated server. It never reconnects, because a new socket would be unverified."""

    def __init__(self, host: str, port: int, token: str) -> None:
        self._headers = {"authorization": f"Bearer {token}", "host": "localhost"}
        self._connection = http.client.HTTPConnection(host, port, timeout=_HANDSHAKE_TIMEOUT)
        self._connection.auto_open = 0
        try:
            self._connection.connect()
            verify_server_identity(self._connection.sock, token)
        except OSError:
            self._connection.close()
            raise
        self._connection.sock.settimeout(_RESPONSE_TIMEOUT)

    @classmethod
    def find_server(cls, settings: Settings) -> Self | None:
        """Return a client of the first running server whose settings equal `settings`, or None."""
        for path in sorted((settings.home / "servers").glob("*.json")):
            with suppress(OSError, ValueError, KeyError):
                record = json.loads(path.read_bytes())
                if record["identity"] == _compute_fingerprint(settings):
                    return cls(record["host"], record["port"], record["token"])
        return None

    def request_search(self, parameters: dict[str, Any], image: bytes | None = None) -> dict[str, Any] | None:
        """Return the result of `/v1/search`, or None if the caller should search in its own process.

        Raises `InputError` if the server rejects a text search as invalid.
        """
        method = "GET" if image is None else "POST"
        try:
            query = urlencode({name: value for name, value in parameters.items() if value is not None}, doseq=True)
            self._connection.request(method, f"/v1/search?{query}", image, self._headers)
            response = self._connection.getresponse()
            body = json.loads(response.read())
        except OSError, ValueError, http.client.HTTPException:
            return None
        if response.status in (400, 404) and image is None:
            raise InputError(body["message"])
        return body if response.status == 200 else None
