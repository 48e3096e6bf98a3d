"""Commands for pull requests."""

from pathlib import Path
from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli.options import JsonOption, show, show_record
from evalkit.core.text import notify, to_json

app = typer.Typer()


@app.command()
def gate(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN [RUN]", help="A run folder, or an old and a new one.")],
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the decision on a run, or on a new run against an old one, and exit with its code. Calls no model."""
    from evalkit.analysis.decision.decide import decide_by
    from evalkit.analysis.decision.rules import build_rules
    from evalkit.analysis.sources import baseline_of
    from evalkit.data.storage import read_info, write_file
    from evalkit.report.junit import render_junit

    if len({run.resolve() for run in runs}) < len(runs):
        raise ek.EvalkitError("a run is given twice, so it would be compared with itself. Give an old and a new one.")
    stored = ek.load(runs[0]) if len(runs) == 1 else ek.compare(baseline_of(runs[0]), *runs[1:])
    decision = stored.decision
    if len(runs) > 1:  # The rules of both runs apply, so the later one cannot pass by loosening them.
        rules = [rule for run in runs if run.is_dir() for rule in read_info(run).suite.gate]
        distinct = {to_json(rule): rule for rule in rules}
        decision = decide_by(stored._paired, build_rules(list(distinct.values())))
        for flag in stored._paired.data.info.flags:
            notify(f"Warning: {flag}")
    show_record(decision, as_json)
    if junit is not None:
        write_file(junit, render_junit(stored._paired.data, decision))
    raise typer.Exit(decision.exit_code)


@app.command()
def comment(
    run: Annotated[Path, typer.Argument(help="A run folder, or the --out of several suites.")],
    report_url: Annotated[str | None, typer.Option(metavar="URL", help="Where the report is.")] = None,
    post: Annotated[bool, typer.Option(help="In a GitHub job, write the job summary and update the comment.")] = True,
    key: Annotated[str | None, typer.Option(help="Tells this comment from other suites'. [default: name]")] = None,
    notice: Annotated[str, typer.Option(hidden=True)] = "",  # The action's words for a job that has no run.
) -> None:
    """Print the pull request comment, in Markdown. In a GitHub job, also post it."""
    from evalkit.api import suites
    from evalkit.report.markdown import marker
    from evalkit.workflows.github import publish

    body = f"\n### evalkit: not evaluated\n\n{notice}\n" if notice else suites.comment(run, report_url)
    if key is not None:
        body = marker(key) + body[body.index("\n") :]
    show(body)
    if post:
        publish(body, create=not notice)
