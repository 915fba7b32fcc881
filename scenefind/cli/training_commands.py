"""The commands `train` and `rebuild`."""

from pathlib import Path
from typing import Annotated

import typer

from scenefind.cli.metric_tables import print_direction_tables
from scenefind.cli.options import JsonOption, LibraryOption, open_library, print_json, print_line


def train_projection(
    captions_file: Annotated[Path | None, typer.Option("--captions", help="CSV, TSV, JSON Lines or COCO JSON.")] = None,
    field: Annotated[
        str | None, typer.Option("--field", help="The field of the index or manifest that holds them.")
    ] = None,
    loss: Annotated[str, typer.Option("--loss", help="contrastive, or the paper's margin.")] = "contrastive",
    seed: Annotated[int, typer.Option("--seed", min=0, max=2**31)] = 0,
    output_file: Annotated[Path | None, typer.Option("--output", help="Also save W to this safetensors file.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Leave the library as it is.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Activate W even if it measures no better.")] = False,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Learn W from a library's captions, and use it if held-out files rank better with it."""
    activate = None  # The validation metrics decide.
    if dry_run:
        activate = False
    elif force:
        activate = True
    library = open_library(library_name)
    report = library.train(captions_file, field=field, loss=loss, seed=seed, output=output_file, activate=activate)
    if as_json:
        print_json(report)
        return
    for encoder_family, result in report["encoders"].items():
        print_line(
            f"{encoder_family}: {result['captions']:,} captions of {result['assets']:,} files, "
            f"{result['held_out']:,} held out"
        )
        if result["baseline"] == "no_w":
            print_line('"before" is measured with no W.')
        print_direction_tables({"before": result["before"], "after": result["after"]})
    if report["activated"]:
        print_line(f"{report['w']} is active. `scenefind rebuild --back` undoes that.")
    elif report["improved"]:
        print_line("The library is unchanged.")
    else:
        print_line("The library is unchanged. The new W is not clearly better.")


def rebuild_library(
    profile: Annotated[str | None, typer.Option("--profile", help="default or classic.")] = None,
    pooling: Annotated[str | None, typer.Option("--pooling", help="How a W sees video: average or pyramid.")] = None,
    text_vectors: Annotated[str | None, typer.Option("--text-vectors", help="Classic: sentences or words.")] = None,
    layer: Annotated[str | None, typer.Option("--layer", help="Classic: fc6, fc6_relu, fc7 or fc7_relu.")] = None,
    proposal_count: Annotated[
        int | None, typer.Option("--proposals", help="Classic: object proposals a photo.")
    ] = None,
    c3d_checkpoint: Annotated[
        str | None, typer.Option("--c3d-checkpoint", help="Classic: its path or URL, or none.")
    ] = None,
    projection_file: Annotated[str | None, typer.Option("--w", help="A file from `train --output`, or none.")] = None,
    roll_back: Annotated[
        bool, typer.Option("--back", help="Return to the parts and W before the last change.")
    ] = False,
    skip_unreadable: Annotated[bool, typer.Option("--skip-unreadable", help="Leave out files that are gone.")] = False,
    library_name: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a library's profile, its parts or its W. Search goes on meanwhile."""
    report = open_library(library_name).rebuild(
        w=projection_file,
        back=roll_back,
        skip_unreadable=skip_unreadable,
        profile=profile,
        c3d_checkpoint=c3d_checkpoint,
        pooling=pooling,
        text_vectors=text_vectors,
        layer=layer,
        proposals=proposal_count,
    )
    if as_json:
        print_json(report)
        return
    for failure in report["skipped"]:
        print_line(f"left out: {failure['path']}: {failure['reason']}")
    projection_id = report["w"] or "none"
    print_line(f"Library {report['library']}: profile {report['profile']}, {report['encoder']}, W {projection_id}")
    if report["previous"]["w"] and not report["w"] and not (roll_back or projection_file):
        print_line(
            "Its W was learned for other parts. Run `scenefind train`, or return with `scenefind rebuild --back`."
        )
