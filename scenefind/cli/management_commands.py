"""The commands `status`, `delete` and `down`."""

from typing import Annotated

import typer

from scenefind.cli.options import JsonOption, LibraryOption, open_library, print_json, print_line, print_result


def print_status(library_name: LibraryOption = None, as_json: JsonOption = False) -> None:
    """Show what is indexed, pending and failed, and why."""
    status = open_library(library_name).status()
    if as_json:
        print_json(status)
        return
    projection_id = status["w"] or "identity"
    print_line(f"Library {status['library']}: profile {status['profile']}, {status['encoder']}, W {projection_id}")
    print_line(f"{status['photos']:,} photos and {status['videos']:,} videos indexed, {status['pending']:,} pending")
    for failure in status["failed"]:
        print_line(f"failed: {failure['path']}: {failure['reason']}")
    for warning in status["warnings"]:
        print_line(f"warning: {warning['path']}: {warning['reason']}")


def delete_library(
    library_name: Annotated[str, typer.Option("--library", "-l", help="The library's name.")],
    is_confirmed: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete a library's indices. The photos and videos are not touched."""
    library = open_library(library_name)
    if not is_confirmed:
        typer.confirm(f"Delete library {library.name}? Its files will have to be embedded again.", abort=True, err=True)
    library.delete()
    print_result({"deleted": library.name}, f"Deleted library {library.name}.", as_json=as_json)


def stop_local_node(as_json: JsonOption = False) -> None:
    """Stop the local OpenSearch node. Its data stays."""
    from scenefind.engine.local.lifecycle import stop_node
    from scenefind.plugin_config.settings import Settings

    was_running = stop_node(Settings.load())
    message = "Stopped." if was_running else "The local node is not running."
    print_result({"stopped": was_running}, message, as_json=as_json)
