"""A loopback server with scripted responses, and an `Upstream` that connects to it."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from scenefind.gateway.proxy.upstream import Upstream
from scenefind.plugin_config.gateway_settings import GatewaySettings

OK_STATUS_LINE = b"HTTP/1.1 200 OK\r\n"
EMPTY_RESPONSE = OK_STATUS_LINE + b"Content-Length: 0\r\n\r\n"


@dataclass
class FakeEngine:
    """The members of `Engine` that `Upstream` uses. `send_request` switches to `failover_url`."""

    url: str
    node_credentials: str | None = None
    failover_url: str | None = None

    @property
    def is_local(self):
        return self.node_credentials is not None

    def get_auth_headers(self):
        return {"authorization": self.node_credentials}

    def send_request(self, *_arguments, **_options):
        self.url = self.failover_url or self.url


@asynccontextmanager
async def open_upstream(handle_connection, node_credentials=None, **settings):
    """Yield an `Upstream` whose cluster, at the URL prefix `/es`, is `handle_connection(reader, writer)`."""

    async def handle_and_close(reader, writer):
        try:
            await handle_connection(reader, writer)
        finally:
            writer.close()

    async with await asyncio.start_server(handle_and_close, "127.0.0.1", 0) as server:
        engine = FakeEngine(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/es", node_credentials)
        try:
            async with asyncio.timeout(20), aclosing(Upstream(engine, GatewaySettings.load(**settings))) as upstream:
                yield upstream
        finally:
            server.abort_clients()


def create_responder(response, received_requests):
    """Return a connection handler that records the head of one request and sends the bytes `response`."""

    async def send_response(reader, writer):
        received_requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(response)

    return send_response
