"""Commands that read results."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli import options
from evalkit.cli.options import OUT_FLAGS, show, show_result
from evalkit.core.text import notify

app = typer.Typer()
_RedactOption = Annotated[bool, typer.Option("--redact", help="Show only the figures and the prompts.")]
_KeepOption = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="With --redact, show this column too.")]
_BriefOption = Annotated[bool, typer.Option("--brief", help="Write one page for stakeholders.")]


@app.command()
def compare(
    sources: options.SourcesArgument,
    baseline: Annotated[str | None, typer.Option(help="By default the first variant.")] = None,
    scale: options.ScaleOption = None,
    cluster: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column whose cases go together.")] = None,
    as_json: options.JsonOption = False,
    output: Annotated[Path | None, typer.Option(*OUT_FLAGS, metavar="FILE", help="Also write a report.")] = None,
    redact: _RedactOption = False,
    keep: _KeepOption = None,
    brief: _BriefOption = False,
) -> None:
    """Compare variants case by case: better, worse or inconclusive."""
    change = ek.compare(*sources, baseline=baseline, scale=scale, cluster=cluster)
    if output is not None or redact or keep or brief:
        notify(f"Report: {change.report(output, redact=redact, keep=keep or (), brief=brief)}")
    warnings = [f"Warning: {warning}" for warning in (*change.flags, *change.decision.warnings)]
    show_result(change, as_json, change.summary, *warnings)
    if change.decision.advice == "hold":
        command = shlex.join(["evalkit", "gate", *map(str, sources)])
        notify(f"Note: compare exits 0 even on Hold. To fail a job, run: {command}")
    if not change.summary["n"].any():
        raise ek.EvalkitError("no case has a score on both sides, so nothing was compared.")


@app.command()
def report(
    run: options.RunArgument,
    output: Annotated[Path | None, typer.Option(*OUT_FLAGS, metavar="FILE")] = None,
    title: Annotated[str | None, typer.Option(help="By default the suite's name.")] = None,
    note: Annotated[str | None, typer.Option(help="Your own words, shown under the verdict.")] = None,
    redact: _RedactOption = False,
    keep: _KeepOption = None,
    brief: _BriefOption = False,
    what_if: Annotated[
        list[str] | None,
        typer.Option(metavar="[MODEL=]LISTED", help="Also price the tokens at this model's list price."),
    ] = None,
    answers_per_day: Annotated[float | None, typer.Option(help="The traffic of the monthly projection.")] = None,
) -> None:
    """Write one self-contained HTML file."""
    listed = {model: name for model, _, name in (pair.rpartition("=") for pair in what_if)} if what_if else None
    path = ek.load(run).report(
        output,
        title=title,
        note=note,
        redact=redact,
        keep=keep or (),
        answers_per_day=answers_per_day,
        brief=brief,
        what_if=listed,
    )
    show(path)


@app.command()
def history(
    folder: Annotated[Path, typer.Argument(help="The folder of runs. Its subfolders are searched too.")] = Path("runs"),
    output: Annotated[Path, typer.Option(*OUT_FLAGS, help="The HTML file.")] = Path("history.html"),
    scorer: Annotated[str | None, typer.Option(help="By default the latest run's headline.")] = None,
    name: Annotated[str | None, typer.Option(help="The suite's name, where the folder holds several.")] = None,
) -> None:
    """Write the page of a suite's runs over time: the best version, drift, and the cases that broke."""
    past = ek.history(folder, scorer=scorer, name=name)
    show(f"{past!r}\n\nHistory: {past.report(output)}")


@app.command()
def export(
    run: options.RunArgument,
    out: Annotated[
        Path | None, typer.Option(*OUT_FLAGS, help="A .xlsx or .csv file. [default: RUN/results.xlsx]")
    ] = None,
) -> None:
    """Write one wide row for each case, for colleagues."""
    show(ek.load(run).export(out))
