"""Commands for pull requests."""

from pathlib import Path
from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli.common import (
    SUITE,
    BudgetOption,
    CacheOption,
    JsonOption,
    NoCacheOption,
    OutOption,
    OverwriteOption,
    RunArgument,
    SuiteArgument,
    show,
    show_records,
)
from evalkit.text import notify

app = typer.Typer()


@app.command()
def gate(
    run: RunArgument,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
) -> None:
    """Show the gate's decision on a run, and exit with its code. Calls no model."""
    stored = ek.load(run)
    decision = stored.gate()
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
    from evalkit.github import publish
    from evalkit.report.comment import marker

    body = f"\n### evalkit: not evaluated\n\n{notice}\n" if notice else ek.load(run).comment(report_url)
    if key is not None:
        body = marker(key) + body[body.index("\n") :]
    show(body)
    if post:
        publish(body, create=not notice)


@app.command()
def blame(
    suite: SuiteArgument = SUITE,
    variant: Annotated[str | None, typer.Option(help="By default the one that fell.")] = None,
    scorer: Annotated[str | None, typer.Option(help="By default the first that fell.")] = None,
    as_json: JsonOption = False,
    out: OutOption = None,
    overwrite: OverwriteOption = False,
    cache: CacheOption = None,
    no_cache: NoCacheOption = False,
    budget: BudgetOption = None,
) -> None:
    """Run a suite, then find the line or sentence of the prompt edit that did the damage."""
    found = ek.Suite.from_yaml(suite).blame(
        variant, scorer=scorer, budget_usd=budget, out=out, overwrite=overwrite, cache=not no_cache and (cache or True)
    )
    if as_json:
        show_records(found.hunks)
        notify(found.summary)
    else:
        show(f"{found!r}\n\nReport: {found.run.folder / 'report.html'}")
    raise typer.Exit(found.exit_code)
