"""The commands `fragments` and `teach`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from scenefind.cli.options import JsonOption, LibraryOption, open_library, print_json, print_line, print_result
from scenefind.errors import InputError


def print_fragments(
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="The sentence.")],
    sheet_path: Annotated[
        Path | None, typer.Option("--sheet", help="Where to save the contact sheet.", show_default="a new file")
    ] = None,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a sentence's fragments, the quality of each one's reference pictures, and a contact sheet."""
    from tempfile import mkdtemp

    sheet_path = sheet_path or Path(mkdtemp(prefix="scenefind-")) / "fragments.jpg"
    report = open_library(library_name).fragments(" ".join(words), sheet_path)
    if as_json:
        print_json(report)
        return
    print_line(f"Read as a {report['style']}:")
    for fragment in report["fragments"]:
        prefix = "not " if fragment["negated"] else ""
        description = fragment.get("problem") or _format_set_summary(fragment["set"])
        print_line(f"  {prefix}{fragment['text']}: {description}")
    print_line(f"Contact sheet: {report['sheet']}")


def teach_name(
    name: Annotated[str, typer.Argument(help='The new name, such as "our mascot".')],
    examples: Annotated[list[Path] | None, typer.Argument(help="A folder of example photos, or the photos.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Forget the name.")] = False,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Teach the library a new name from about five example photos."""
    if remove == bool(examples):
        raise InputError("Pass either example photos or --remove.")
    library = open_library(library_name)
    if examples:
        summary = library.teach(name, *examples)
        print_result(summary, f"{name}: {_format_set_summary(summary)}", as_json=as_json)
    else:
        library.unteach(name)
        print_result({"removed": name}, f"Forgot {name!r}.", as_json=as_json)


def _format_set_summary(summary: dict[str, Any] | None) -> str:
    if not summary:
        return "no reference pictures, so the text alone is used"
    outcome = "used" if summary["used"] else "dropped"
    return f"{len(summary['pictures'])} pictures from {summary['source']}, quality {summary['quality']:.2f}, {outcome}"
