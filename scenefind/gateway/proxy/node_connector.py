"""An aiohttp connector that verifies the local node's identity on each new socket."""

import asyncio
import socket
from base64 import b64decode
from collections.abc import Callable
from typing import Any, override

import aiohttp
from aiohttp.client_proto import ResponseHandler

from scenefind.engine.local.handshake import verify_server_identity


class LocalNodeConnector(aiohttp.BaseConnector):
    """Pools only verified sockets: another program may have bound the node's port, and must not get the password.

    `get_credentials` returns the node's current Authorization value.
    """

    def __init__(self, get_credentials: Callable[[], str], **pool_options: Any) -> None:
        super().__init__(**pool_options)
        self._get_credentials = get_credentials

    @override
    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        password = b64decode(self._get_credentials().split()[1]).decode().partition(":")[2]
        try:
            node_socket = await asyncio.to_thread(_open_verified_socket, req.host, req.port, password, timeout.connect)
        except TimeoutError:
            raise
        except OSError as error:
            raise aiohttp.ClientConnectorError(req.connection_key, error) from error
        _, protocol = await self._loop.create_connection(self._factory, sock=node_socket)
        return protocol


def _open_verified_socket(host: str, port: int | None, password: str, timeout: float | None) -> socket.socket:
    assert port is not None
    node_socket = socket.create_connection((host, port), timeout)
    try:
        verify_server_identity(node_socket, password)
    except OSError:
        node_socket.close()
        raise
    return node_socket
