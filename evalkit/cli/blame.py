"""`evalkit blame`."""

from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli.options import (
    SUITE,
    BudgetOption,
    CacheOption,
    JsonOption,
    NoCacheOption,
    OutOption,
    OverwriteOption,
    SuiteArgument,
    show,
    show_records,
)
from evalkit.core.text import notify

app = typer.Typer()


@app.command()
def blame(
    suite: SuiteArgument = SUITE,
    variant: Annotated[str | None, typer.Option(help="By default the one that fell.")] = None,
    scorer: Annotated[str | None, typer.Option(help="By default the first that fell.")] = None,
    with_holdout: Annotated[
        bool, typer.Option("--with-holdout", help="Run held-out cases too, for the gate. The search keeps off them.")
    ] = False,
    as_json: JsonOption = False,
    out: OutOption = None,
    overwrite: OverwriteOption = False,
    cache: CacheOption = None,
    no_cache: NoCacheOption = False,
    budget: BudgetOption = None,
) -> None:
    """Run a suite, then find the line or sentence of the prompt edit that did the damage."""
    result = ek.Suite.from_yaml(suite).blame(
        variant,
        scorer=scorer,
        with_holdout=with_holdout,
        budget_usd=budget,
        out=out,
        overwrite=overwrite,
        cache=not no_cache and (cache or True),
    )
    if as_json:
        show_records(result.hunks)
        notify(result.summary)
    else:
        show(f"{result!r}\n\nReport: {result.run.folder / 'report.html'}")
    raise typer.Exit(result.exit_code)
