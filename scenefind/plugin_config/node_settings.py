"""Settings of the local OpenSearch node."""

from pydantic import Field

from scenefind.plugin_config.settings import SettingsSection


class NodeSettings(SettingsSection):
    """Resource limits of the local node. Changes take effect at its next start."""

    node_heap_mb: int = Field(1024, ge=1)
    node_idle_minutes: float = Field(30, ge=0, description="Idle timeout of the node; 0 disables it")
    node_min_free_mb: int = Field(500, ge=1, description="Free disk space below which writes are rejected")
