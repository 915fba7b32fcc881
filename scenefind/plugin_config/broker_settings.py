"""Settings of the connection to the Celery broker."""

from pydantic import Field

from scenefind.plugin_config.settings import SettingsSection, UserPath


class BrokerSettings(SettingsSection):
    """TLS settings for `rediss://` and `amqps://` brokers."""

    broker_ca_file: UserPath | None = Field(None, description="PEM file of the CA that signed the broker's certificate")
