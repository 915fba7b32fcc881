"""The core settings. In order of precedence, sources are keyword arguments, `SCENEFIND_*` variables and a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import AfterValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from scenefind.errors import InputError
from scenefind.plugin_config import setting_names
from scenefind.text.text_files import read_text

UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
AOSS_UNSUPPORTED_MESSAGE = (
    "Amazon OpenSearch Serverless (aoss) is not supported: it has no refresh or scroll API. "
    "Use an Amazon OpenSearch Service domain."
)


def get_config_path() -> Path:
    """Return `SCENEFIND_CONFIG` if it is set, otherwise `config.toml` in the user's configuration directory."""
    configured_path = os.environ.get("SCENEFIND_CONFIG")
    if not configured_path:
        return platformdirs.user_config_path("scenefind") / "config.toml"
    if not Path(configured_path).is_file():
        raise InputError(f"SCENEFIND_CONFIG is {configured_path}, which is not a file.")
    return Path(configured_path)


def _get_default_home() -> Path:
    # OpenSearch refuses to run as root, and the account that runs it instead cannot access /root.
    return Path("/var/lib/scenefind") if os.geteuid() == 0 else platformdirs.user_data_path("scenefind")


def _get_default_cache() -> Path:
    return Path("/var/cache/scenefind") if os.geteuid() == 0 else platformdirs.user_cache_path("scenefind")


class SettingsSection(BaseSettings):
    """The base class of each group of settings. All groups share the variable prefix and the TOML file."""

    model_config = SettingsConfigDict(env_prefix=setting_names.ENV_PREFIX, env_ignore_empty=True, extra="forbid")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        config_path = get_config_path()
        file_values = tomllib.loads(read_text(config_path)) if config_path.is_file() else {}
        setting_names.check_environment(SettingsSection)
        setting_names.check_file_keys(SettingsSection, file_values, config_path)
        assert isinstance(env_settings, EnvSettingsSource)
        # A Kubernetes Service named scenefind sets SCENEFIND_PORT to a tcp:// URL, which is not the `port` setting.
        env_settings.env_vars = {
            name: value
            for name, value in env_settings.env_vars.items()
            if not setting_names.is_service_link(name, value or "")
        }
        section_values = {name: value for name, value in file_values.items() if name in cls.model_fields}
        return init_settings, env_settings, InitSettingsSource(settings_cls, section_values)

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """Load the settings, ignoring `overrides` that are None. Raise `InputError` on an invalid name or value."""
        setting_names.check_keywords(SettingsSection, cls, overrides)
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{get_config_path()} is not valid TOML: {error}") from None
        except ValidationError as error:
            messages = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
            raise InputError(f"Invalid setting. {'; '.join(messages)}") from None


class Settings(SettingsSection):
    """Data directories, the cluster connection, the model runtime and indexing limits."""

    home: UserPath = Field(default_factory=_get_default_home)
    cache: UserPath = Field(default_factory=_get_default_cache)
    library: str = "default"

    url: str | None = Field(None, repr=False)
    username: str | None = None
    password: SecretStr | None = None
    engine_api_key: SecretStr | None = None
    ca_file: UserPath | None = None
    aws_region: str | None = None
    aws_service: Literal["es"] = "es"
    engine_patience: float = Field(120, ge=0, description="Retry timeout in seconds for transient cluster errors")
    index_shards: int | None = Field(None, ge=1, description="Primary shards of each new index")
    index_replicas: int | None = Field(None, ge=0, description="Replicas of each new index; auto-expanded if unset")

    runtime: Literal["auto", "onnx", "openvino", "torch"] = "auto"
    threads: int | None = Field(None, ge=1)
    broker: str | None = Field(None, repr=False)
    decode_timeout: int = Field(60, ge=1, description="Timeout in seconds for decoding one image or shot")
    sweep_seconds: float = Field(
        60, gt=0, description="Seconds without progress before unfinished tasks are sent again"
    )
    keep_features_hours: float = Field(24, ge=0, description="Retention period of a removed file's features")
    features_cache_mb: int = Field(256, ge=1)

    @field_validator("aws_service", mode="before")
    @classmethod
    def _reject_serverless(cls, service: Any) -> Any:
        if service == "aoss":
            raise ValueError(AOSS_UNSUPPORTED_MESSAGE)
        return service
