"""The commands `describe`, `classify` and `illustrate`."""

from pathlib import Path
from typing import Annotated

import typer

from scenefind.cli.options import JsonOption, LibraryOption, open_library, print_json, print_line, print_result
from scenefind.errors import InputError
from scenefind.text.text_files import read_text
from scenefind.text.text_lists import read_text_list

_COLUMN_ALIASES = {
    "label": ["labels", "class", "category", "name", "phrase", "text"],
    "sentence": ["sentences", "caption", "captions", "text", "query"],
}


def describe_media(
    file: Annotated[str, typer.Argument(help="A photo, a video or an asset's id.")],
    sentences: Annotated[list[str] | None, typer.Argument(metavar="SENTENCE...", help="The sentences to rank.")] = None,
    sentences_file: Annotated[
        Path | None, typer.Option("--sentences", help="A sentence a line, or a table with a `sentence`.")
    ] = None,
    limit: Annotated[int | None, typer.Option("-k", min=1, help="The most to print.", show_default="all")] = None,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank sentences by how well they describe a photo or video."""
    result = open_library(library_name).describe(file, collect_texts(sentences, sentences_file, "sentence"))
    result["sentences"] = result["sentences"][:limit]
    if as_json:
        print_json(result)
        return
    for sentence in result["sentences"]:
        print_line(f"{sentence['score']:.2f}  {sentence['text']}")


def classify_media(
    files: Annotated[list[str] | None, typer.Argument(help="Files or folders.", show_default="every asset")] = None,
    labels_file: Annotated[
        Path | None, typer.Option("--labels", help="A phrase a line, or a table with a `label`.")
    ] = None,
    labels: Annotated[list[str] | None, typer.Option("--label", help="A phrase. Give it once for each.")] = None,
    facet: Annotated[
        str | None, typer.Option("--store", metavar="FACET", help="Keep them, for --where FACET=LABEL.")
    ] = None,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give each photo and video the best of your labels. It needs no examples."""
    applications = open_library(library_name).open_applications()
    for result in applications.classify_media(collect_texts(labels, labels_file, "label"), files or (), facet):
        print_result(result, f"{result['score']:.2f}  {result['label']}  {result['path']}", as_json=as_json)


def illustrate_text(
    text: Annotated[Path, typer.Argument(help="A Markdown or plain text file.")],
    files: Annotated[list[str] | None, typer.Argument(help="Files or folders.", show_default="the best assets")] = None,
    order_only: Annotated[
        bool, typer.Option("--order", help="Print only the files, in the order of the text.")
    ] = False,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a text with photos and clips after the paragraphs that they suit best."""
    result = open_library(library_name).illustrate(read_text(text), *(files or ()))
    if as_json:
        print_json({"media": result["media"]} if order_only else result)
    elif order_only:
        for item in result["media"]:
            print_line(item["path"])
    else:
        print(result["markdown"].removesuffix("\n"))


def collect_texts(arguments: list[str] | None, path: Path | None, column: str) -> list[str]:
    """Return `arguments` and then the texts in `column` of the file `path`. Raise `InputError` if there are none."""
    texts = list(arguments or ())
    if path:
        texts += [text for _, text in read_text_list(path, column, _COLUMN_ALIASES[column])]
    if not texts:
        raise InputError(f"{path} contains no {column}s." if path else f"Pass a {column}, or --{column}s FILE.")
    return texts
