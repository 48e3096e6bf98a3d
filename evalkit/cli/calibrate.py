"""`evalkit calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import evalkit as ek
from evalkit.cli.options import (
    BudgetOption,
    CacheOption,
    JsonOption,
    NoCacheOption,
    ScaleOption,
    cache_argument,
    show,
    show_records,
)
from evalkit.core.text import notify

if TYPE_CHECKING:
    from evalkit.workflows.calibration.proposal import Proposal
    from evalkit.workflows.calibration.result import Calibration

app = typer.Typer()


@app.command()
def calibrate(
    run: Annotated[Path, typer.Argument(help="A run folder, or a judge's scores as a table.")],
    labels: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="A table with case_id, variant, and a score or pass or fail. May be repeated."
        ),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Drop the labels that the run already has.")] = False,
    scorer: Annotated[str | None, typer.Option(help="Only this scorer. [default: all on the labels' scale]")] = None,
    random: Annotated[
        bool | None,
        typer.Option(
            "--random/--not-random",
            help="Whether the labelled answers were drawn at random. Labels made in the report are known to be.",
        ),
    ] = None,
    scale: ScaleOption = None,
    teach: Annotated[
        bool, typer.Option("--teach", help="Propose a better judge, and measure whether it is one. Calls the judge.")
    ] = False,
    model: Annotated[str | None, typer.Option(help="Teach, and have this model amend the rubric too.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Teach, and write here. [default: RUN/proposed-judge]")
    ] = None,
    as_json: JsonOption = False,
    cache: CacheOption = None,
    no_cache: NoCacheOption = False,
    budget: BudgetOption = None,
) -> None:
    """Measure how well the judges agree with people's labels, and propose a better one."""
    from evalkit.analysis.sources import open_sources

    opened = ek.Run(open_sources([run], scale))
    calibration = opened.calibrate(labels or None, scorer=scorer, random=random, replace=replace)
    result: Calibration | Proposal = calibration
    if teach or model or out:
        for note in calibration.notes:
            notify(f"Note: {note}")
        result = calibration.teach(model, out=out, budget_usd=budget, cache=cache_argument(cache, no_cache))
    if as_json:
        show_records(result.summary)
        for note in result.notes:
            notify(f"Note: {note}")
    else:
        show(result)
    if run.is_dir() and result is calibration:
        notify(f"With the labels: {opened.decision.sentence}\nReport: {run / 'report.html'}")
