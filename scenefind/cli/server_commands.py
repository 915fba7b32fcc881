"""The commands `up`, `serve` and `key`."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from scenefind.cli.exit_codes import EXIT_INTERRUPTED, EXIT_PARTIAL
from scenefind.cli.index_commands import print_report
from scenefind.cli.options import JsonOption, LibraryOption, print_json, print_line, print_result
from scenefind.errors import InputError
from scenefind.system.paths import expand_user_path

if TYPE_CHECKING:
    from scenefind.library import Library
    from scenefind.server.runner import RunningServer

_SAMPLE_LIBRARY_NAME = "samples"

PortOption = Annotated[
    int | None, typer.Option("--port", help="The port.", show_default="the first free one from 9280")
]
HostOption = Annotated[str | None, typer.Option("--host", help="The address to listen on.", show_default="127.0.0.1")]


def index_and_serve(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Folders and files.", show_default="samples", readable=False)
    ] = None,
    port: PortOption = None,
    host: HostOption = None,
    open_browser: Annotated[bool, typer.Option("--browser/--no-browser", help="Open the page in a browser.")] = True,
    start_server: Annotated[
        bool, typer.Option("--serve/--no-serve", help="With --no-serve, stop after indexing.")
    ] = True,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start the engine, index photos and videos, and open the search page."""
    from scenefind.library import Library
    from scenefind.plugin_config.samples import list_sample_photos
    from scenefind.plugin_config.settings import Settings
    from scenefind.system.console import console

    for path in paths or ():
        if not expand_user_path(path).exists():
            raise InputError(f"{path} does not exist.")
    if not paths:
        library_name = library_name or _SAMPLE_LIBRARY_NAME
    settings = Settings.load(library=library_name)
    library = Library(settings=settings)
    if not paths:
        paths = list_sample_photos()
        _prepare_sample_library(library, paths)
        console.print(f"No path was specified, so the sample photos are indexed into library {library.name!r}.")
    if not start_server:
        report = library.index(*paths)
        print_report(report, as_json=as_json)
        raise typer.Exit(EXIT_PARTIAL if report.has_source_warnings() else 0)

    from scenefind.plugin_config.server_settings import ServerSettings
    from scenefind.server.runner import bind_socket, run_server

    server_settings = ServerSettings.load(host=host, port=port)
    listener = bind_socket(server_settings)
    library.store  # noqa: B018 - Start the engine first, so that the page's requests succeed.
    with _handle_termination_signals(), run_server(settings, server_settings, listener) as server:
        server.state.indexing_library = library.name
        console.print(f"The page shows the progress: {_format_page_link(server, sys.stderr)}")
        if open_browser:
            _launch_browser(server)
        try:
            report = library.index(*paths)
        except KeyboardInterrupt:
            console.print("Stopped. Run the same command to resume.")
            raise typer.Exit(EXIT_INTERRUPTED) from None
        server.state.indexing_library = None
        if as_json:
            link = server.build_sign_in_link(server.state.credentials.create_temporary_token())
            print_json(report.to_json() | {"library": library.name, "url": server.url, "link": link})
        else:
            print_report(report, as_json=False)
            print_line(f"Search at {_format_page_link(server, sys.stdout)}")
        console.print("Ctrl-C stops the server.")
        server.thread.join()


def serve_libraries(
    port: PortOption = None,
    host: HostOption = None,
    server_names: Annotated[
        list[str] | None, typer.Option("--server-name", help="A name that clients reach the server by.")
    ] = None,
    cors_origins: Annotated[
        list[str] | None, typer.Option("--cors-origin", help="An origin whose pages may call the server.")
    ] = None,
    allowed_hosts: Annotated[
        list[str] | None, typer.Option("--allow-host", help="A host that pictures may be fetched from.")
    ] = None,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve the page, the API and the gateway."""
    from scenefind.plugin_config.server_settings import ServerSettings
    from scenefind.plugin_config.settings import Settings
    from scenefind.server.runner import run_server
    from scenefind.storage.mappings import validate_library_name

    if library_name:
        library_name = validate_library_name(library_name)
    settings = Settings.load(library=library_name)
    server_settings = ServerSettings.load(
        host=host, port=port, server_names=server_names, cors_origins=cors_origins, allowed_hosts=allowed_hosts
    )
    with _handle_termination_signals(), run_server(settings, server_settings) as server:
        if as_json:
            print_json({"url": server.url})
        elif sys.stdout.isatty():
            print_line(f"Serving on {server.url}. The page: {_format_page_link(server, sys.stdout)}")
        else:  # Redirected output may be logged, so it must not contain a token.
            print_line(f"Serving on {server.url}. `scenefind key` prints the key.")
        server.thread.join()


def print_api_key(as_json: JsonOption = False) -> None:
    """Print the key of the page and the API."""
    from scenefind.plugin_config.server_settings import ServerSettings
    from scenefind.plugin_config.settings import Settings
    from scenefind.server.credentials import load_api_key

    api_key = load_api_key(Settings.load(), ServerSettings.load())
    print_result({"key": api_key}, api_key, as_json=as_json)


def _format_page_link(server: RunningServer, stream: TextIO) -> str:
    """Return the page's URL, with the permanent token only if `stream` is a terminal."""
    if stream.isatty():
        return server.build_sign_in_link(server.state.credentials.session_token)
    return f"{server.build_sign_in_link()} (`scenefind key` prints the key)"


def _prepare_sample_library(library: Library, sample_paths: list[Path]) -> None:
    """Remove the samples of another installation from `library`. Raise `InputError` if it contains user files."""
    if not library.store.vectors.get_live_generation():
        return
    sources = {asset.source for asset in library.store.assets.scan_assets()}
    if any("/skimage/data/" not in source for source in sources):
        raise InputError(
            f"Library {library.name!r} contains files other than the sample photos. "
            "Pass a directory, or use `scenefind serve`."
        )
    if outdated_sources := sources - {str(path.resolve()) for path in sample_paths}:
        library.forget(*outdated_sources)


@contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """Exit the block without an error on SIGINT, SIGTERM or SIGHUP. An ignored signal stays ignored."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def _launch_browser(server: RunningServer) -> None:
    """Open the page, unless there is no display: `webbrowser` would then start a text browser on this terminal."""
    import webbrowser

    if sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        link = server.build_sign_in_link(server.state.credentials.create_one_time_token())
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
