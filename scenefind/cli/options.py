"""The options and output functions that commands share."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scenefind.text.escaping import escape_control_characters

if TYPE_CHECKING:
    from scenefind.library import Library

LibraryOption = Annotated[
    str | None, typer.Option("--library", "-l", help="The library's name.", show_default="default")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
BrokerOption = Annotated[
    str | None, typer.Option("--broker", help="A Celery broker's URL, such as redis://localhost:6379.")
]


def open_library(name: str | None, **setting_overrides: Any) -> Library:
    """Return the library `name`, or the default library if it is None."""
    from scenefind.library import Library
    from scenefind.plugin_config.settings import Settings

    return Library(name, Settings.load(**setting_overrides))


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_line(line: str) -> None:
    """Print `line`, which may contain untrusted text, with its control characters escaped."""
    print(escape_control_characters(line), flush=True)


def print_result(value: Any, line: str, *, as_json: bool) -> None:
    """Print `value` as JSON if `as_json` is set, and otherwise `line`."""
    if as_json:
        print_json(value)
    else:
        print_line(line)
