"""Commands that read results."""

from pathlib import Path
from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli.common import JsonOption, RunArgument, show, show_records

app = typer.Typer()


@app.command()
def compare(
    source: Annotated[Path, typer.Argument(help="A run folder, or a table with case_id, variant, score.")],
    baseline: Annotated[str | None, typer.Option(help="By default the first variant.")] = None,
    scale: Annotated[tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="A table's bounds.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare variants case by case: better, worse or inconclusive."""
    change = ek.compare(source, baseline=baseline, scale=scale)
    show_records(change.summary) if as_json else show(change)
    if not change.summary["n"].any():
        raise ek.EvalkitError("no case has a score on both sides, so nothing was compared.")


@app.command()
def report(
    run: RunArgument,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE")] = None,
    title: str | None = None,
    note: str | None = None,
) -> None:
    """Write one self-contained HTML file."""
    show(ek.load(run).report(output, title=title, note=note))
