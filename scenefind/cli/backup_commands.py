"""The commands `backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from scenefind.cli.options import JsonOption, LibraryOption, open_library, print_result


def back_up_library(
    file: Annotated[Path, typer.Argument(help="The file to write, such as photos.jsonl.gz.")],
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Save a library to one file. The photos and videos are not in it; their thumbnails are."""
    library = open_library(library_name)
    counts = library.backup(file)
    print_result(counts, f"Saved library {library.name} ({counts['assets']:,} files) to {file}.", as_json=as_json)


def restore_library(
    file: Annotated[Path, typer.Argument(help="A file that `backup` wrote.")],
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a library from a backup, under any name and on any engine. Nothing is embedded again."""
    library = open_library(library_name)
    counts = library.restore(file)
    print_result(counts, f"Restored library {library.name} ({counts['assets']:,} files).", as_json=as_json)
