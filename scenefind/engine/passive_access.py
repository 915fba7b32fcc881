"""Access to the local node for health checks and background work. No function in this module starts the node."""

from scenefind.engine.client import Engine
from scenefind.engine.local.lifecycle import read_responsive_run
from scenefind.engine.local.node_directory import NodeDirectory, NodeRun
from scenefind.engine.transport import SingleRunTransport
from scenefind.engine.version_detection import parse_version
from scenefind.plugin_config.settings import Settings


def find_responsive_run(settings: Settings, timeout: float) -> NodeRun | None:
    """Return the node's current run if it responds within `timeout` seconds. This does not reset its idle timer."""
    try:
        return read_responsive_run(NodeDirectory(settings.home), timeout)
    except OSError:
        return None


def connect_to_run(settings: Settings, run: NodeRun) -> Engine:
    """Return a client whose requests fail after `run` has ended."""
    return Engine(settings, SingleRunTransport(run), "opensearch", parse_version(run.version))
