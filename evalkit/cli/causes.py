"""Commands that find out why cases fail."""

from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli import options
from evalkit.cli.options import SUITE, cache_argument, show, show_records
from evalkit.core.text import notify

app = typer.Typer()


@app.command()
def patterns(
    run: options.RunArgument,
    model: Annotated[
        str | None, typer.Option(help="Have this model name and sort them: a name in the suite's models, or an id.")
    ] = None,
    as_json: options.JsonOption = False,
    cache: options.CacheOption = None,
    no_cache: options.NoCacheOption = False,
    budget: options.BudgetOption = None,
) -> None:
    """Group the failing and fallen cases by what went wrong."""
    result = ek.load(run).patterns(model, budget_usd=budget, cache=cache_argument(cache, no_cache))
    if as_json:
        show_records(result.summary)
        for note in result.notes:
            notify(f"Note: {note}")
    else:
        show(result)
    if model is not None:
        notify(f"To see this in the report: evalkit report {run}")


@app.command()
def blame(
    suite: options.SuiteArgument = SUITE,
    variant: Annotated[str | None, typer.Option(help="By default the one that fell.")] = None,
    scorer: Annotated[str | None, typer.Option(help="By default the first that fell.")] = None,
    with_holdout: Annotated[
        bool, typer.Option("--with-holdout", help="Run held-out cases too, for the gate. The search keeps off them.")
    ] = False,
    as_json: options.JsonOption = False,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
    cache: options.CacheOption = None,
    no_cache: options.NoCacheOption = False,
    budget: options.BudgetOption = None,
) -> None:
    """Run a suite, then find the line or sentence of the prompt edit that did the damage."""
    result = ek.Suite.from_yaml(suite).blame(
        variant,
        scorer=scorer,
        with_holdout=with_holdout,
        budget_usd=budget,
        out=out,
        overwrite=overwrite,
        cache=cache_argument(cache, no_cache),
    )
    if as_json:
        show_records(result.hunks)
        notify(result.summary)
    else:
        show(f"{result!r}\n\nReport: {result.run.folder / 'report.html'}")
    raise typer.Exit(result.exit_code)
