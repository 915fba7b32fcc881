"""Installation of Java, OpenSearch and its two plugins into the cache, and the JVM options that OpenSearch needs."""

import hashlib
import subprocess
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from scenefind.artifacts import conda
from scenefind.artifacts.artifact_cache import download_maven_zip, ensure_cached_directory
from scenefind.engine.local.account import link_tree
from scenefind.errors import SetupError
from scenefind.plugin_config.settings import Settings

OPENSEARCH_VERSION = "3.5.0"
JAVA_VERSION = 25
_KNN_PLUGIN_SHA256 = "99fdf3ac9ef95974e276298b83a58532bf21ba13bd5fd96a4b59465b7e613309"
_AUTH_PLUGIN_NAME = "scenefind-authentication"
_AUTH_PLUGIN_SOURCE = Path(__file__).with_name("AuthenticationPlugin.java")
_AUTH_PLUGIN_DESCRIPTOR = f"""\
name={_AUTH_PLUGIN_NAME}
description=Requires a password on the HTTP port and rejects requests on the transport port
classname=scenefind.AuthenticationPlugin
version=1
java.version={JAVA_VERSION}
opensearch.version={OPENSEARCH_VERSION}
"""

# The options of bin/opensearch. That script is not used: it starts four other JVMs, and fails on paths with spaces.
JVM_OPTIONS = (
    "-Xss1m",
    "-XX:+UseG1GC",
    "-XX:G1ReservePercent=25",
    "-XX:InitiatingHeapOccupancyPercent=30",
    "-XX:-UsePerfData",
    "-Djava.awt.headless=true",
    "-Dfile.encoding=UTF-8",
    "-Djava.locale.providers=SPI,CLDR",
    "-Djna.nosys=true",
    "-Dio.netty.noUnsafe=true",
    "-Dio.netty.noKeySetOptimization=true",
    "-Dio.netty.recycler.maxCapacityPerThread=0",
    "-Dio.netty.allocator.numDirectArenas=0",
    "-Dlog4j.shutdownHookEnabled=false",
    "-Dlog4j2.disable.jmx=true",
    "-Dorg.apache.lucene.store.MMapDirectory.sharedArenaMaxPermits=1",
    "-Dopensearch.distribution.type=tar",
)
# The options that config/jvm.options of OpenSearch 3.5 adds on Java 25.
JAVA_25_OPTIONS = (
    "--add-modules=jdk.incubator.vector",
    "-javaagent:agent/opensearch-agent.jar",
    "-XX:+UseCompactObjectHeaders",
)


def ensure_java(settings: Settings, version: int = JAVA_VERSION) -> Path:
    """Install the JDK if necessary, and return the prefix of its conda environment. `JAVA_HOME` is `lib/jvm` in it."""
    return conda.ensure_environment(settings, f"openjdk-{version}", f"Java {version}", [f"openjdk={version}"])


def ensure_opensearch(
    settings: Settings, version: str = OPENSEARCH_VERSION, knn_sha256: str = _KNN_PLUGIN_SHA256
) -> Path:
    """Install OpenSearch with the k-NN plugin if necessary, and return its home directory."""

    def install_opensearch(prefix: Path) -> None:
        conda.install_packages([f"opensearch=={version}"], prefix, with_dependencies=False)
        archive_path = prefix / "knn.zip"
        download_maven_zip("org.opensearch.plugin", "opensearch-knn", f"{version}.0", archive_path, knn_sha256)
        with zipfile.ZipFile(archive_path) as archive:
            archive.extractall(prefix / "libexec/opensearch/plugins/opensearch-knn")
        archive_path.unlink()

    prefix = settings.cache / "conda" / f"opensearch-{version}"
    ensure_cached_directory(prefix, f"OpenSearch {version} with k-NN", install_opensearch)
    return prefix / "libexec/opensearch"


def ensure_secured_opensearch(settings: Settings) -> Path:
    """Return the home directory of a hard-linked copy of OpenSearch that also has the authentication plugin.

    A change to the plugin's source creates a new copy, without a download.
    """

    def install_secured_opensearch(home: Path) -> None:
        javac = ensure_java(settings) / "lib/jvm/bin/javac"
        link_tree(ensure_opensearch(settings), home)
        _compile_auth_plugin(javac, home)

    source_digest = hashlib.sha256(_AUTH_PLUGIN_SOURCE.read_bytes()).hexdigest()[:12]
    # The class files require the Java version that compiled them, and several releases can share one cache.
    home = settings.cache / "node" / f"{OPENSEARCH_VERSION}-java{JAVA_VERSION}-{source_digest}"
    return ensure_cached_directory(home, "the local node's authentication plugin", install_secured_opensearch)


def _compile_auth_plugin(javac: Path, opensearch_home: Path) -> None:
    plugin_directory = opensearch_home / "plugins" / _AUTH_PLUGIN_NAME
    plugin_directory.mkdir()
    (plugin_directory / "plugin-descriptor.properties").write_text(_AUTH_PLUGIN_DESCRIPTOR)
    with TemporaryDirectory() as class_directory:
        options = ["-proc:none", "-nowarn", "-cp", "lib/*", "-d", class_directory]
        result = subprocess.run(
            [javac, *options, _AUTH_PLUGIN_SOURCE], cwd=opensearch_home, capture_output=True, text=True
        )
        if result.returncode:
            raise SetupError(f"Could not compile the local node's authentication plugin:\n{result.stderr.strip()}")
        with zipfile.ZipFile(plugin_directory / f"{_AUTH_PLUGIN_NAME}.jar", "w") as jar:
            for class_file in Path(class_directory).rglob("*.class"):
                jar.write(class_file, class_file.relative_to(class_directory))
