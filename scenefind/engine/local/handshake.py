"""The challenge-response handshake that authenticates the local node on each connection before the password is sent."""

import hmac
import http.client
import secrets
import socket
from base64 import b64encode

RESPONSE_TIMEOUT = 5


def build_auth_headers(password: str) -> dict[str, str]:
    """Return the basic authentication header for the local node."""
    return {"authorization": "Basic " + b64encode(f"scenefind:{password}".encode()).decode()}


def verify_server_identity(connection: socket.socket, password: str) -> None:
    """Raise `ConnectionError` unless the peer of `connection` returns the HMAC of a random challenge under `password`.

    The signed message includes the port, so a process on another port cannot relay the challenge to the node.
    """
    challenge = secrets.token_hex(16)
    port = connection.getpeername()[1]
    connection.sendall(f"GET / HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Scenefind-Challenge: {challenge}\r\n\r\n".encode())
    try:
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            signature = response.getheader("X-Scenefind-Proof", "")
            response.read(4096)
    except http.client.HTTPException:
        signature = ""
    expected_signature = hmac.new(password.encode(), f"{port}:{challenge}".encode(), "sha256").hexdigest()
    if not hmac.compare_digest(signature.encode(), expected_signature.encode()):
        raise ConnectionError(f"the process on port {port} is not scenefind's node")


def is_node_responding(port: int, password: str, timeout: float = RESPONSE_TIMEOUT) -> bool:
    """Return whether the process on `port` completes the handshake. This does not reset the node's idle timer."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout) as connection:
            verify_server_identity(connection, password)
    except OSError:
        return False
    return True


def are_shards_ready(port: int, password: str) -> bool:
    """Return whether the node on `port` has started all primary shards, after waiting up to two seconds for them."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.connect()
        verify_server_identity(connection.sock, password)
        connection.request(
            "GET", "/_cluster/health?wait_for_status=yellow&timeout=2s", headers=build_auth_headers(password)
        )
        return connection.getresponse().status == 200
    except OSError, http.client.HTTPException:
        return False
    finally:
        connection.close()
