"""Settings of fragment sets."""

from typing import Literal, Self

from pydantic import Field, model_validator

from scenefind.plugin_config.settings import SettingsSection

_SOURCE_NAMES = ("library", "openverse", "commons", "searxng")


class SetSettings(SettingsSection):
    """The sources of reference images, and the pooling of a set's members."""

    set_sources: str | list[str] = Field("library", description="Queried in this order. 'none' disables them")
    set_pooling: Literal["max", "T", "G", "P"] = "G"
    set_hosts: str | list[str] = Field("", description="Additional hosts allowed for reference images")
    contact: str = Field("", pattern=r"^[ -~]*$", description="Your e-mail or web address, for the User-Agent")
    openverse_url: str = "https://api.openverse.org"
    commons_url: str = "https://commons.wikimedia.org"
    searxng_url: str = ""

    def get_sources(self) -> tuple[str, ...]:
        return tuple(name for name in _parse_list(self.set_sources) if name != "none")

    def get_hosts(self) -> tuple[str, ...]:
        return _parse_list(self.set_hosts)

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        sources = self.get_sources()
        for name in sources:
            if name not in _SOURCE_NAMES:
                raise ValueError(f"set_sources contains {name!r}. Expected {', '.join(_SOURCE_NAMES)} or none")
        if "commons" in sources and not self.contact:
            raise ValueError("the commons source requires SCENEFIND_CONTACT. Set it to your e-mail or web address")
        if "searxng" in sources and not self.searxng_url:
            raise ValueError("the searxng source requires SCENEFIND_SEARXNG_URL. Set it to the URL of your instance")
        return self


def _parse_list(value: str | list[str]) -> tuple[str, ...]:
    """Return the items of `value` in lower case. A string is split at commas and whitespace."""
    items = value.replace(",", " ").split() if isinstance(value, str) else value
    return tuple(item.lower() for item in items)
