"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

CollectionOption = Annotated[str, typer.Option("-c", "--collection", metavar="NAME", help="The collection.")]
CollectionFilterOption = Annotated[
    str | None, typer.Option("-c", "--collection", metavar="NAME", help="Only this collection.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Write JSON Lines to standard output.")]
HtmlOption = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Also write a page with pictures.")]
PresetOption = Annotated[
    str | None, typer.Option("--preset", metavar="NAME", help="default, fast, accurate, paper or simple.")
]
RecipeOption = Annotated[Path | None, typer.Option("--recipe", metavar="FILE.toml", help="A recipe of your own.")]
TrainOption = Annotated[
    str | None, typer.Option("--train", metavar="SOURCE", help="Fit the vocabularies on this independent set.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option(
        "--workers",
        min=0,
        metavar="N",
        help="Worker processes to start here.  [default: what the cores and memory allow]",
    ),
]
DetachOption = Annotated[
    bool, typer.Option("--detach", help="Queue the job and return. Embedded servers keep running.")
]
CropOption = Annotated[
    str | None, typer.Option("--crop", metavar="X,Y,W,H", help="Use only this region, in the upright image's pixels.")
]
