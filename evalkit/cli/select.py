"""`evalkit select`."""

from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli.options import JsonOption, ScaleOption, SourcesArgument, show, show_records

app = typer.Typer()


@app.command()
def select(
    sources: SourcesArgument,
    size: Annotated[int, typer.Option(help="How many cases to choose.")] = 50,
    representative: Annotated[
        bool, typer.Option("--representative", help="A weighted sample that predicts the whole pool.")
    ] = False,
    scorer: Annotated[str | None, typer.Option(help="The score to go by. [default: the first]")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Cover its values. [default: category]")] = None,
    scale: ScaleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose a small golden set by past scores: by default, the cases that tell variants apart."""
    chosen = ek.select(*sources, size=size, representative=representative, scorer=scorer, by=by, scale=scale)
    if as_json:
        show_records(chosen.cases[["case_id", "weight"]])
    else:
        show(chosen)
