"""Commands that find out why cases fail, and how to fix that."""

from pathlib import Path
from typing import Annotated, Any

import typer

import evalkit as ek
from evalkit.cli import options
from evalkit.cli.options import SUITE, show, show_json, show_record, show_result
from evalkit.core.text import notify

app = typer.Typer()
_WithHoldoutOption = Annotated[
    bool, typer.Option("--with-holdout", help="Run held-out cases too, for the gate. The search keeps off them.")
]


@app.command()
@options.takes(options.PAYING)
def patterns(
    run: options.RunArgument,
    model: Annotated[
        str | None, typer.Option(help="Have this model name and sort them: a name in the suite's models, or an id.")
    ] = None,
    as_json: options.JsonOption = False,
    **shared: Any,
) -> None:
    """Group the failing and fallen cases by what went wrong."""
    result = ek.load(run).patterns(model, **shared)
    show_result(result, as_json, result.summary, *(f"Note: {note}" for note in result.notes))
    if model is not None:
        notify(f"To see this in the report: evalkit report {run}")


@app.command()
@options.takes(options.RUNNING)
def blame(
    suite: options.SuiteArgument = SUITE,
    variant: Annotated[str | None, typer.Option(help="By default the one that fell.")] = None,
    scorer: Annotated[str | None, typer.Option(help="By default the first that fell.")] = None,
    with_holdout: _WithHoldoutOption = False,
    as_json: options.JsonOption = False,
    **shared: Any,
) -> None:
    """Run a suite, then find the line or sentence of the prompt edit that did the damage."""
    result = ek.Suite.from_yaml(suite).blame(variant, scorer=scorer, with_holdout=with_holdout, **shared)
    show_result(f"{result!r}\n\nReport: {result.run.folder / 'report.html'}", as_json, result.hunks, result.summary)
    raise typer.Exit(result.exit_code)


@app.command()
@options.takes(options.RUNNING)
def propose(
    suite: options.SuiteArgument = SUITE,
    variant: Annotated[str | None, typer.Option(help="By default the one that fell, or the only one.")] = None,
    model: Annotated[
        str | None, typer.Option(help="Have this model reword the prompt: a name in the suite's models, or an id.")
    ] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Only print what it could cost.")] = False,
    with_holdout: _WithHoldoutOption = False,
    as_json: options.JsonOption = False,
    **shared: Any,
) -> None:
    """Find a small fix for a prompt, and confirm it on cases that the search never saw. It changes no file."""
    opened = ek.Suite.from_yaml(suite)
    if estimate:
        return show_record(opened.estimate_proposal(variant, model=model, cache=shared["cache"]), as_json)
    result = opened.propose(variant, model=model, with_holdout=with_holdout, **shared)
    if as_json:
        keys = ("outcome", "version", "diff", "prompt", "reason", "candidates", "cost_usd")
        show_json({key: getattr(result, key) for key in keys} | {"decision": result.decision.to_dict()})
    else:
        next_step = f"\nTo write it into your files: evalkit promote {result.version} {suite}" if result.version else ""
        show(f"{result!r}\n\nReport: {result.search.folder / 'report.html'}{next_step}")
    raise typer.Exit(result.exit_code)


@app.command()
def promote(
    version: Annotated[str, typer.Argument(help="A proposal, a try or one of the suite's variants, such as v3.")],
    suite: options.SuiteArgument = SUITE,
    force: Annotated[bool, typer.Option("--force", help="Even if it was held, or has changed since.")] = False,
) -> None:
    """Write a version into the baseline's files, and keep a copy of what it replaces."""
    ek.Suite.from_yaml(suite).promote(version, force=force)


@app.command()
@options.takes(options.PAYING)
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
    scale: options.ScaleOption = None,
    teach: Annotated[
        bool, typer.Option("--teach", help="Propose a better judge, and measure whether it is one. Calls the judge.")
    ] = False,
    model: Annotated[str | None, typer.Option(help="Teach, and have this model amend the rubric too.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Teach, and write here. [default: RUN/proposed-judge]")
    ] = None,
    as_json: options.JsonOption = False,
    **shared: Any,
) -> None:
    """Measure how well the judges agree with people's labels, and propose a better one."""
    from evalkit.analysis.sources import open_sources

    opened = ek.Run(open_sources([run], scale))
    calibration = opened.calibrate(labels or None, scorer=scorer, random=random, replace=replace)
    notes = [f"Note: {note}" for note in calibration.notes]
    if teach or model or out:
        for note in notes:
            notify(note)
        proposal = calibration.teach(model, out=out, **shared)
        return show_result(proposal, as_json, proposal.summary, *(f"Note: {note}" for note in proposal.notes))
    show_result(calibration, as_json, calibration.summary, *notes)
    if run.is_dir():
        notify(f"With the labels: {opened.decision.sentence}\nReport: {run / 'report.html'}")
