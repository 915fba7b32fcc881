"""The command `search`."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scenefind.cli.options import JsonOption, LibraryOption, open_library, print_json, print_line
from scenefind.errors import InputError, MediaError
from scenefind.schemas.search import Filters, parse_metadata_filters
from scenefind.system.paths import expand_user_path
from scenefind.text.text_lists import read_text_list

if TYPE_CHECKING:
    from scenefind.library import Library

_MAX_UPLOAD_BYTES = 32 * 2**20
_QUERY_ALIASES = ("queries", "query text", "search", "sentence", "text", "caption")


def search_library(
    words: Annotated[list[str] | None, typer.Argument(metavar="TEXT", help="What to find.")] = None,
    image_file: Annotated[Path | None, typer.Option("--image", help="Find what looks like this picture.")] = None,
    queries_file: Annotated[
        Path | None, typer.Option("--queries", help="A query a line, or CSV, TSV or JSON with a `query`.")
    ] = None,
    limit: Annotated[int, typer.Option("-k", help="The most hits to print.")] = 10,
    include_all: Annotated[bool, typer.Option("--all", help="Do not cut off weak hits.")] = False,
    kind: Annotated[str | None, typer.Option("--kind", help="photo or video.")] = None,
    directory: Annotated[str | None, typer.Option("--folder", help="Only files under this folder.")] = None,
    after: Annotated[
        str | None, typer.Option("--after", help="Taken in or after this year, month or day: 2024-06.")
    ] = None,
    before: Annotated[str | None, typer.Option("--before", help="Taken in or before this year, month or day.")] = None,
    metadata_filters: Annotated[
        list[str] | None, typer.Option("--where", help="Metadata, such as make=Canon or keyword=holiday.")
    ] = None,
    use_server: Annotated[
        bool, typer.Option("--server/--no-server", help="Ask a running `scenefind serve`, if there is one.")
    ] = True,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find photos and video moments."""
    if len([source for source in (words, image_file, queries_file) if source]) != 1:
        raise InputError("Pass exactly one of a sentence, --image FILE and --queries FILE.")
    metadata = parse_metadata_filters(metadata_filters or ())
    filters = Filters(kind=kind, folder=directory, after=after, before=before, metadata=metadata)
    texts = read_queries(queries_file) if queries_file else [" ".join(words or ())]
    client = SearchClient(library_name, filters, limit=limit, include_all=include_all, use_server=use_server)
    results = [client.search_image(image_file)] if image_file else map(client.search_text, texts)
    for result in results:
        if as_json:
            print_json(result)
            continue
        if queries_file:
            print_line(f"# {result['query']}")
        _print_hits(result["hits"], include_all=include_all)


class SearchClient:
    """Searches through a running server, whose models are already loaded, or else in this process."""

    def __init__(
        self, library_name: str | None, filters: Filters, *, limit: int, include_all: bool, use_server: bool
    ) -> None:
        from scenefind.plugin_config.settings import Settings
        from scenefind.server.discovery import LocalServerClient

        settings = Settings.load()
        self._server = LocalServerClient.find_server(settings) if use_server else None
        self._library_name = library_name or settings.library
        self._filters = filters
        self._limit = limit
        self._include_all = include_all
        directory = str(filters.folder or "")
        if directory and "://" not in directory:  # The server has a different working directory.
            directory = str(expand_user_path(directory).absolute())
        self._query_parameters = {
            "library": self._library_name,
            "k": limit,
            "all": include_all,
            "folder": directory,
            "where": [f"{name}={value}" for name, value in filters.list_metadata_pairs()],
            "kind": filters.kind,
            "after": filters.after,
            "before": filters.before,
        }

    def search_text(self, text: str) -> dict[str, Any]:
        """Return the JSON result for the query `text`."""
        if self._server and (result := self._server.request_search(self._query_parameters | {"q": text})):
            return result
        return self._library.search(text, self._limit, all=self._include_all, filters=self._filters).to_json()

    def search_image(self, path: Path) -> dict[str, Any]:
        """Return the JSON result for the image file `path`. Raise `InputError` if it cannot be decoded."""
        if self._server and path.is_file() and path.stat().st_size <= _MAX_UPLOAD_BYTES:
            result = self._server.request_search(self._query_parameters, path.read_bytes())
            if result:
                return result | {"query": str(path)}
        try:
            return self._library.search_image(path, self._limit, all=self._include_all, filters=self._filters).to_json()
        except MediaError as error:
            raise InputError(f"{path} cannot be used: {error}.") from None

    @cached_property
    def _library(self) -> Library:
        return open_library(self._library_name)


def read_queries(path: Path) -> list[str]:
    """Return the queries in the file `path`. All are validated first, so that a bad one fails before any search."""
    from scenefind.query.parsing.normalization import normalize_query

    queries = []
    for line_number, query in read_text_list(path, "query", _QUERY_ALIASES):
        try:
            normalize_query(query)
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from None
        queries.append(query)
    if not queries:
        raise InputError(f"{path} contains no queries.")
    return queries


def _print_hits(hits: list[dict[str, Any]], *, include_all: bool) -> None:
    if not hits:
        print_line(
            "Nothing indexed passes the filters." if include_all else "Nothing matches. --all shows the nearest anyway."
        )
    for hit in hits:
        interval = f"  {_format_timestamp(hit['start'])}-{_format_timestamp(hit['end'])}" if "start" in hit else ""
        print_line(f"{hit['score']:.2f}  {hit['path']}{interval}")


def _format_timestamp(seconds: float) -> str:
    return f"{int(seconds // 60)}:{seconds % 60:04.1f}"
