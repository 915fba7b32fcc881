"""Validation of setting names in environment variables, the TOML file and keyword arguments."""

import os
import pkgutil
import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from scenefind.errors import InputError

ENV_PREFIX = "SCENEFIND_"
_NON_FIELD_VARIABLES = ("SCENEFIND_CONFIG", "SCENEFIND_TEST_ENGINE", "SCENEFIND_BIN")
"""The TOML file, the engine of the test suite, and the path of the executable in wrapper scripts."""
_SERVICE_LINK_NAME = re.compile(r".*_(SERVICE_(HOST|PORT(_\w+)?)|PORT_\d+_(TCP|UDP|SCTP)(_(PROTO|PORT|ADDR))?)")


def is_service_link(name: str, value: str) -> bool:
    """Return whether Kubernetes injected the variable `name` for a Service, such as `scenefind` or `scenefind-valkey`.

    >>> is_service_link("SCENEFIND_PORT", "tcp://10.0.0.1:9280"), is_service_link("SCENEFIND_PORT", "9280")
    (True, False)
    """
    if name.upper().endswith("_PORT") and value.startswith(("tcp://", "udp://", "sctp://")):
        return True
    return bool(_SERVICE_LINK_NAME.fullmatch(name.upper()))


def check_environment(base_class: type[BaseModel]) -> None:
    """Raise `InputError` for each non-empty `SCENEFIND_*` variable that no subclass of `base_class` reads."""
    field_name_by_variable = {
        name: name.upper().removeprefix(ENV_PREFIX).lower()
        for name, value in os.environ.items()
        if name.upper().startswith(ENV_PREFIX)
        and value
        and name not in _NON_FIELD_VARIABLES
        and not is_service_link(name, value)
    }
    field_names = _get_field_names(base_class, field_name_by_variable.values())
    valid_variables = [*(ENV_PREFIX + name.upper() for name in field_names), *_NON_FIELD_VARIABLES]
    _raise_errors(
        f"Unknown environment variable {name}.{_format_suggestion(name, valid_variables)}"
        for name, field_name in field_name_by_variable.items()
        if field_name not in field_names
    )


def check_file_keys(base_class: type[BaseModel], values: Mapping[str, Any], path: Path) -> None:
    """Raise `InputError` for each key of the TOML file at `path` that no subclass of `base_class` reads."""
    field_names = _get_field_names(base_class, values)

    def describe_key(key: str) -> str:
        if not isinstance(values[key], dict):
            return f"Unknown key {key} in {path}.{_format_suggestion(key, field_names)}"
        nested_keys = (f"{key}_{name}" if f"{key}_{name}" in field_names else name for name in values[key])
        suggestion = _format_suggestion(next(nested_keys, key), field_names)
        return f"Unknown table [{key}] in {path}: settings are top-level keys.{suggestion}"

    _raise_errors(describe_key(key) for key in values if key not in field_names)


def check_keywords(base_class: type[BaseModel], section: type[BaseModel], keywords: Collection[str]) -> None:
    """Raise `InputError` for each keyword that is not a field of `section`."""

    def describe_keyword(name: str) -> str:
        message = f"Unknown keyword {name} for {section.__name__}."
        if name in _get_field_names(base_class, [name]):
            return f"{message} Set {ENV_PREFIX}{name.upper()} instead."
        return message + _format_suggestion(name, section.model_fields)

    _raise_errors(describe_keyword(name) for name in keywords if name not in section.model_fields)


def _get_field_names(base_class: type[BaseModel], requested_names: Iterable[str]) -> set[str]:
    """Return the fields of all sections. The other sections are imported only if a requested name is missing."""
    if not _collect_field_names(base_class).issuperset(requested_names):
        _import_sections()
    return _collect_field_names(base_class)


def _collect_field_names(section: type[BaseModel]) -> set[str]:
    return set(section.model_fields).union(*map(_collect_field_names, section.__subclasses__()))


@cache
def _import_sections() -> None:
    for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
        import_module(module.name)


def _format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the most similar valid name. Case and the shared prefix do not count as similarity."""
    candidates = {valid_name.upper().removeprefix(ENV_PREFIX): valid_name for valid_name in valid_names}
    matches = get_close_matches(name.upper().removeprefix(ENV_PREFIX), candidates, n=1, cutoff=0.5)
    return f" Did you mean {candidates[matches[0]]}?" if matches else " See docs/settings.md for the valid names."


def _raise_errors(messages: Iterable[str]) -> None:
    if message := " ".join(messages):
        raise InputError(message)
