"""Pins the content of `--help` and `/openapi.json`, which Typer and FastAPI derive from Python identifiers."""

import asyncio
import json

import typer

from scenefind.cli import create_cli_app
from scenefind.plugin_config.settings import Settings
from scenefind.server.app import create_app


def describe_command(command):
    """Return what `--help` shows, without the layout, which changes with the terminal and the Typer version."""
    parameters = [
        {
            "names": [*parameter.opts, *parameter.secondary_opts],
            "help": getattr(parameter, "help", None),
            "metavar": parameter.metavar,
            "required": parameter.required,
            "multiple": parameter.multiple or parameter.nargs != 1,
            "default": parameter.default,
            "shown_default": getattr(parameter, "show_default", None),
        }
        for parameter in command.params
    ]
    commands = [[name, describe_command(child)] for name, child in getattr(command, "commands", {}).items()]
    panel = command.rich_help_panel if isinstance(command.rich_help_panel, str) else None
    return {"help": command.help, "panel": panel, "parameters": parameters, "commands": commands}


async def fetch_json(app, path):
    messages = []

    async def receive_message():
        return {"type": "http.request"}

    async def send_message(message):
        messages.append(message)

    scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": [(b"host", b"localhost")]}
    await app(scope | {"raw_path": path.encode(), "server": ("127.0.0.1", 80)}, receive_message, send_message)
    return json.loads(b"".join(message.get("body", b"") for message in messages))


def test_cli_help_matches_golden_file(load_golden):
    actual = describe_command(typer.main.get_command(create_cli_app()))
    assert actual == load_golden("cli_help", actual)


def test_openapi_schema_matches_golden_file(load_golden, tmp_path):
    actual = asyncio.run(fetch_json(create_app(Settings.load(home=tmp_path)), "/openapi.json"))
    del actual["info"]["version"]
    assert actual == load_golden("openapi", actual)
