"""Elasticsearch 8.19 with security enabled. Its integration-test zip has no Painless, and `GET /` returns HTTP 405."""

import hashlib
import json
import os
import subprocess
import zipfile
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scenefind.artifacts.artifact_cache import download_maven_zip, ensure_cached_directory
from scenefind.engine.local import distribution
from scenefind.plugin_config.settings import Settings
from tests.services.server import FAST_STARTUP_JVM_OPTIONS, EngineServer, create_temporary_server

_VERSION = "8.19.21"
_ARCHIVE_SHA256 = "215d5f3dbf0609a149f6218a9e47b6ae2df34ebbff3c5754e35f15a5e5393c8a"
_SUPERUSER_NAME = "admin"
_SUPERUSER_PASSWORD = "admin-password"
_KEYSTORE_PASSWORD = "keystore-password"
_JVM_OPTIONS = (*FAST_STARTUP_JVM_OPTIONS, "-XX:+UseG1GC", "-XX:-UsePerfData", "-Djava.io.tmpdir=${ES_TMPDIR}")
_COMMAND = [
    "/usr/bin/env",
    f"PATH={os.defpath}",
    "ES_JAVA_HOME={java}/lib/jvm",
    "ES_PATH_CONF={work}/config",
    "ES_TMPDIR={work}/tmp",
    "CLI_JAVA_OPTS=-XX:TieredStopAtLevel=1 -XX:-UsePerfData",
    "bash",
    "{engine}/bin/elasticsearch",
]


@contextmanager
def run_elasticsearch(
    *,
    users: Mapping[str, tuple[str, Sequence[str]]] | None = None,
    roles: Mapping[str, dict[str, Any]] | None = None,
    tls: bool = False,
) -> Iterator[EngineServer]:
    """Run a single node, whose `username` and `password` are those of a superuser.

    `users` maps a user name to its password and role names. `roles` maps a role name to its `roles.yml` definition.
    With `tls`, the certificate is valid only for 127.0.0.1, and is stored in the server's `ca_file`.
    """
    all_users = {_SUPERUSER_NAME: (_SUPERUSER_PASSWORD, ["superuser"]), **(users or {})}
    usernames_by_role = defaultdict(list)
    for username, (_, role_names) in all_users.items():
        for role_name in role_names:
            usernames_by_role[role_name].append(username)
    lines_by_file_name = {
        "users": [f"{username}:{_hash_password(password)}" for username, (password, _) in all_users.items()],
        "users_roles": [f"{role_name}:{','.join(usernames)}" for role_name, usernames in usernames_by_role.items()],
        "roles.yml": [f"{role_name}: {json.dumps(definition)}" for role_name, definition in (roles or {}).items()],
        "jvm.options": _JVM_OPTIONS,
    }
    config = {
        "discovery.type": "single-node",
        "xpack.security.enabled": True,
        "xpack.security.autoconfiguration.enabled": False,
    }
    with create_temporary_server(_ensure_elasticsearch(), _COMMAND) as server:
        server.username, server.password = _SUPERUSER_NAME, _SUPERUSER_PASSWORD
        for file_name, lines in lines_by_file_name.items():
            (server.config_directory / file_name).write_text("".join(f"{line}\n" for line in lines))
        if tls:
            config |= _create_certificate(server)
        server.write_config("elasticsearch.yml", config)
        server.start()
        yield server


def _ensure_elasticsearch() -> Path:
    def install_elasticsearch(directory: Path) -> None:
        group = "org.elasticsearch.distribution.integ-test-zip"
        archive_path = download_maven_zip(group, "elasticsearch", _VERSION, directory / "download.zip", _ARCHIVE_SHA256)
        with zipfile.ZipFile(archive_path) as archive:
            archive.extractall(directory)
        archive_path.unlink()
        for script in directory.glob("*/bin/*"):
            script.chmod(0o755)

    versioned_name = f"elasticsearch-{_VERSION}"
    cache_directory = Settings.load().cache / "tests" / versioned_name
    return ensure_cached_directory(cache_directory, "Elasticsearch", install_elasticsearch) / versioned_name


def _hash_password(password: str) -> str:
    salt = os.urandom(32)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, iterations=1000, dklen=32)
    return f"{{PBKDF2}}1000${b64encode(salt).decode()}${b64encode(digest).decode()}"


def _create_certificate(server: EngineServer) -> dict[str, Any]:
    """Create a self-signed certificate, set `server.ca_file`, and return the configuration that enables TLS."""
    keytool = distribution.ensure_java(Settings.load()) / "lib/jvm/bin/keytool"
    server.ca_file = server.directory.path / "ca.pem"
    keystore_path = server.config_directory / "http.p12"
    keystore_options = ["-alias", "node", "-keystore", str(keystore_path), "-storepass", _KEYSTORE_PASSWORD]
    for arguments in (
        ["-genkeypair", "-keyalg", "EC", "-dname", "CN=test", "-ext", "san=ip:127.0.0.1", "-ext", "bc=ca:true"],
        ["-exportcert", "-rfc", "-file", str(server.ca_file)],
    ):
        subprocess.run([keytool, *arguments, *keystore_options], check=True, capture_output=True)
    return {
        "xpack.security.http.ssl.enabled": True,
        "xpack.security.http.ssl.keystore.path": keystore_path.name,
        "xpack.security.http.ssl.keystore.password": _KEYSTORE_PASSWORD,
    }
