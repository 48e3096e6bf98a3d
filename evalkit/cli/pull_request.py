"""Commands for pull requests."""

from pathlib import Path
from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli.options import JsonOption, RunArgument, show, show_json

app = typer.Typer()


@app.command()
def gate(
    run: RunArgument,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the decision on a run, and exit with the gate's code. Calls no model."""
    stored = ek.load(run)
    decision = stored.gate()
    if as_json:
        show_json(decision.to_dict())
    else:
        show(decision)
    if junit is not None:
        stored.junit(junit)
    raise typer.Exit(decision.exit_code)


@app.command()
def comment(
    run: RunArgument,
    report_url: Annotated[str | None, typer.Option(metavar="URL", help="Where the report is.")] = None,
    post: Annotated[bool, typer.Option(help="In a GitHub job, write the job summary and update the comment.")] = True,
    key: Annotated[str | None, typer.Option(help="Tells this comment from other suites'. [default: name]")] = None,
    notice: Annotated[str, typer.Option(hidden=True)] = "",  # The action's words for a job that has no run.
) -> None:
    """Print the pull request comment, in Markdown. In a GitHub job, also post it."""
    from evalkit.report.markdown import marker
    from evalkit.workflows.github import publish

    body = f"\n### evalkit: not evaluated\n\n{notice}\n" if notice else ek.load(run).comment(report_url)
    if key is not None:
        body = marker(key) + body[body.index("\n") :]
    show(body)
    if post:
        publish(body, create=not notice)
