"""The `scenefind` command.

The docstring of a command function is its `--help` text. Typer names a positional argument after its parameter; the
names of commands and flags are explicit. Command modules import heavy packages only inside functions.
"""

import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from scenefind.cli.exit_codes import EXIT_BAD_INPUT, EXIT_FAILURE, EXIT_SERVICE_ERROR
from scenefind.errors import EngineError, InputError, ScenefindError, ServiceError
from scenefind.redaction import redact_text


def create_cli_app() -> typer.Typer:
    """Return the Typer app with every command, grouped into the panels of `--help`."""
    from scenefind.cli import (
        application_commands,
        backup_commands,
        connector_commands,
        evaluation_commands,
        fragment_commands,
        index_commands,
        management_commands,
        search_commands,
        server_commands,
        training_commands,
    )

    commands_by_panel: dict[str, dict[str, Callable[..., None]]] = {
        "Index and search": {
            "up": server_commands.index_and_serve,
            "index": index_commands.index_sources,
            "search": search_commands.search_library,
            "status": management_commands.print_status,
            "serve": server_commands.serve_libraries,
            "key": server_commands.print_api_key,
        },
        "Label and place": {
            "describe": application_commands.describe_media,
            "classify": application_commands.classify_media,
            "illustrate": application_commands.illustrate_text,
        },
        "Tune": {
            "eval": evaluation_commands.evaluate_ranking,
            "fragments": fragment_commands.print_fragments,
            "teach": fragment_commands.teach_name,
            "train": training_commands.train_projection,
            "rebuild": training_commands.rebuild_library,
        },
        "Look after libraries": {
            "forget": index_commands.forget_sources,
            "delete": management_commands.delete_library,
            "backup": backup_commands.back_up_library,
            "restore": backup_commands.restore_library,
        },
        "Run services": {
            "worker": index_commands.start_worker,
            "connect": connector_commands.connect_cluster,
            "down": management_commands.stop_local_node,
        },
    }
    app = typer.Typer(
        help="Find photos and video moments from a sentence.",
        callback=_declare_global_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for panel, commands in commands_by_panel.items():
        for name, function in commands.items():
            app.command(name, rich_help_panel=panel)(function)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"scenefind {version('scenefind')}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Declare the options that precede the command name."""


def main() -> None:
    """Run the command in `sys.argv`. An expected error becomes a message on stderr and an exit code."""
    # The arrays are small and the model uses all cores, so BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        create_cli_app()(prog_name="scenefind")
    except (ScenefindError, OSError) as error:
        print(f"scenefind: {redact_text(str(error))}", file=sys.stderr)
        if isinstance(error, EngineError | ServiceError):
            sys.exit(EXIT_SERVICE_ERROR)
        sys.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILURE)
