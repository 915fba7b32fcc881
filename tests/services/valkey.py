"""A Valkey test server, used as the Celery broker."""

import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scenefind.artifacts import conda
from scenefind.plugin_config.settings import Settings
from tests.services.server import find_free_port, wait_until


class ValkeyServer:
    """A server without persistence: a restart preserves its port and loses its queues."""

    def __init__(self, directory: str, *, tls: bool = False) -> None:
        prefix = conda.ensure_environment(Settings.load(), "valkey", "Valkey", ["valkey-server"])
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", directory, "--save", ""]
        if tls:
            self.tls_port = find_free_port()
            self.certificate_file = Path(directory, "certificate.pem")
            self.key_file = Path(directory, "key.pem")
            self._write_certificate(prefix / "bin/openssl")
            options += ["--tls-port", str(self.tls_port), "--tls-auth-clients", "no"]
            options += ["--tls-cert-file", str(self.certificate_file), "--tls-key-file", str(self.key_file)]
        self._command = [str(prefix / "bin/valkey-server"), *options]
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        wait_until(self._is_responding, timeout=30)

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _write_certificate(self, openssl: Path) -> None:
        """Write a self-signed certificate that is valid for `localhost`, and not for 127.0.0.1."""
        key_options = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        subject_options = ["-subj", "/CN=test", "-addext", "subjectAltName=DNS:localhost"]
        output_options = ["-out", str(self.certificate_file), "-keyout", str(self.key_file)]
        subprocess.run([openssl, *key_options, *subject_options, *output_options], check=True, capture_output=True)

    def _is_responding(self) -> bool:
        if self._process and self._process.poll() is not None:
            raise RuntimeError(f"Valkey exited with status {self._process.returncode}.")
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(16).startswith(b"+PONG")
        return False


@contextmanager
def run_valkey(*, tls: bool = False) -> Iterator[ValkeyServer]:
    """Run a server on a free port. With `tls`, it also listens on `tls_port`."""
    with tempfile.TemporaryDirectory(prefix="scenefind-test-") as directory:
        server = ValkeyServer(directory, tls=tls)
        try:
            server.start()
            yield server
        finally:
            server.stop()
