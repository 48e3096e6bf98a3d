"""`evalkit patterns`."""

from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli.options import (
    BudgetOption,
    CacheOption,
    JsonOption,
    NoCacheOption,
    RunArgument,
    cache_argument,
    show,
    show_json,
)
from evalkit.core.frames import records
from evalkit.core.text import notify

app = typer.Typer()


@app.command()
def patterns(
    run: RunArgument,
    model: Annotated[
        str | None, typer.Option(help="Have this model name and sort them: a name in the suite's models, or an id.")
    ] = None,
    as_json: JsonOption = False,
    cache: CacheOption = None,
    no_cache: NoCacheOption = False,
    budget: BudgetOption = None,
) -> None:
    """Group the failing and fallen cases by what went wrong."""
    result = ek.load(run).patterns(model, budget_usd=budget, cache=cache_argument(cache, no_cache))
    if as_json:
        show_json(records(result.summary))
        for note in result.notes:
            notify(f"Note: {note}")
    else:
        show(result)
    if model is not None:
        notify(f"To see this in the report: evalkit report {run}")
