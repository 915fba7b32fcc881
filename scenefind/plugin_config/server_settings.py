"""The server's listen address, access control and load limits."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SecretStr, field_validator
from pydantic_settings import NoDecode
from urllib3.util import parse_url

from scenefind.plugin_config.settings import SettingsSection

DEFAULT_PORT = 9280


def _parse_name_list(value: Any) -> list[str]:
    """Return the lowercase names in `value`, which is a comma-separated string or a list of such strings."""
    items = [value] if isinstance(value, str) else value
    return [name.strip().lower() for item in items for name in str(item).split(",") if name.strip()]


NameList = Annotated[list[str], NoDecode, BeforeValidator(_parse_name_list)]


class ServerSettings(SettingsSection):
    """The settings of `scenefind serve`. In an environment variable, list items are separated by commas."""

    host: str = "127.0.0.1"
    port: int | None = Field(None, ge=0, le=65535, description="If unset, the first free port from 9280")
    api_key: SecretStr | None = None
    server_names: NameList = Field([], description="Names that clients may use in the Host header")
    cors_origins: NameList = Field([], description="Origins whose pages may call the server")
    allowed_hosts: NameList = Field([], description="Hosts from which the media URLs of a request may be fetched")
    max_requests: int = Field(64, ge=1, description="Requests that may wait for the models before a 429")
    max_body_mb: int = Field(32, ge=1)

    @field_validator("cors_origins")
    @classmethod
    def _validate_origins(cls, origins: list[str]) -> list[str]:
        for origin in origins:
            url = parse_url(origin)
            if "*" in origin or not (url.scheme and url.host) or url.request_uri != "/":
                raise ValueError(
                    f"{origin!r} is not an origin such as https://shop.example.com. Wildcards and paths are not allowed"
                )
        return [origin.rstrip("/") for origin in origins]
