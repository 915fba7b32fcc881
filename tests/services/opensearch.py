"""OpenSearch test servers: scenefind's local node, and external nodes without authentication."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from scenefind.artifacts.artifact_cache import ensure_cached_directory
from scenefind.engine.local import account, distribution
from scenefind.engine.local.lifecycle import ensure_node, stop_node
from scenefind.plugin_config.settings import Settings
from tests.services.server import FAST_STARTUP_JVM_OPTIONS, EngineServer, create_temporary_server

OPENSEARCH_2_VERSION = "2.19.1"
_OPENSEARCH_2_JAVA_VERSION = 21  # OpenSearch 2 requires the security manager, which Java 24 disabled.
_OPENSEARCH_2_KNN_SHA256 = "eab8c9818865bc035212eab5068cdacae164baa09d4c152f49b736d6f6b0e85c"


@contextmanager
def run_local_node() -> Iterator[Settings]:
    """Run a local node with a temporary home directory, and yield its settings."""
    with tempfile.TemporaryDirectory(prefix="scenefind-test-") as home:
        settings = Settings(home=Path(home), url=None)
        try:
            ensure_node(settings)
            yield settings
        finally:
            stop_node(settings)


@contextmanager
def run_opensearch(version: str = OPENSEARCH_2_VERSION, *, with_knn: bool = True) -> Iterator[EngineServer]:
    """Run a single node. `version` is `OPENSEARCH_2_VERSION` or the local node's version."""
    with _create_server(version, with_knn=with_knn) as server:
        server.write_config("opensearch.yml", {"discovery.type": "single-node"})
        server.start()
        yield server


@contextmanager
def run_opensearch_cluster(version: str = OPENSEARCH_2_VERSION) -> Iterator[list[EngineServer]]:
    """Run two data nodes. Only the first is cluster-manager eligible, so the cluster survives the second's loss."""
    with ExitStack() as stack:
        servers = [stack.enter_context(_create_server(version, with_knn=True)) for _ in range(2)]
        for index, server in enumerate(servers):
            config = {
                "node.name": f"node-{index}",
                "node.roles": ["cluster_manager", "data", "ingest"] if index == 0 else ["data", "ingest"],
                "discovery.seed_hosts": [f"127.0.0.1:{servers[0].transport_port}"],
                "cluster.initial_cluster_manager_nodes": ["node-0"],
            }
            server.write_config("opensearch.yml", config)
            server.start(wait=False)
        for server in servers:
            server.wait_until_ready(node_count=2)
        yield servers


def _create_server(version: str, *, with_knn: bool) -> AbstractContextManager[EngineServer]:
    settings = Settings.load()
    if version == OPENSEARCH_2_VERSION:
        engine_directory = distribution.ensure_opensearch(settings, version, _OPENSEARCH_2_KNN_SHA256)
        java_version = _OPENSEARCH_2_JAVA_VERSION
        version_options = ("-Djava.security.manager=allow",)
    elif version == distribution.OPENSEARCH_VERSION:
        engine_directory = distribution.ensure_opensearch(settings)
        java_version = distribution.JAVA_VERSION
        version_options = distribution.JAVA_25_OPTIONS
    else:
        raise ValueError(f"version must be {OPENSEARCH_2_VERSION} or {distribution.OPENSEARCH_VERSION}, not {version}.")
    if not with_knn:
        engine_directory = _copy_without_knn(
            engine_directory, settings.cache / "tests" / f"opensearch-{version}-no-knn"
        )
    command = [
        "{java}/lib/jvm/bin/java",
        *FAST_STARTUP_JVM_OPTIONS,
        *distribution.JVM_OPTIONS,
        *version_options,
        "-Djava.io.tmpdir={work}/tmp",
        "-Duser.home={work}/tmp",
        "-Dopensearch.path.home={engine}",
        "-Dopensearch.path.conf={work}/config",
        "-cp",
        "{engine}/lib/*",
        "org.opensearch.bootstrap.OpenSearch",
    ]
    return create_temporary_server(engine_directory, command, java_version)


def _copy_without_knn(engine_directory: Path, output_directory: Path) -> Path:
    def populate_directory(directory: Path) -> None:
        account.link_tree(engine_directory, directory)
        shutil.rmtree(directory / "plugins/opensearch-knn")

    return ensure_cached_directory(output_directory, "OpenSearch without k-NN", populate_directory)
