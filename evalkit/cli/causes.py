"""Commands that find out why cases fail, and how to fix that."""

from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli import options
from evalkit.cli.options import SUITE, cache_argument, show, show_json, show_records
from evalkit.core.text import notify

app = typer.Typer()
_WithHoldoutOption = Annotated[
    bool, typer.Option("--with-holdout", help="Run held-out cases too, for the gate. The search keeps off them.")
]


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
    with_holdout: _WithHoldoutOption = False,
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


@app.command()
def propose(
    suite: options.SuiteArgument = SUITE,
    variant: Annotated[str | None, typer.Option(help="By default the one that fell, or the only one.")] = None,
    model: Annotated[
        str | None, typer.Option(help="Have this model reword the prompt: a name in the suite's models, or an id.")
    ] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Only print what it could cost.")] = False,
    with_holdout: _WithHoldoutOption = False,
    as_json: options.JsonOption = False,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
    cache: options.CacheOption = None,
    no_cache: options.NoCacheOption = False,
    budget: options.BudgetOption = None,
) -> None:
    """Find a small fix for a prompt, and confirm it on cases that the search never saw. It changes no file."""
    opened, cache_file = ek.Suite.from_yaml(suite), cache_argument(cache, no_cache)
    if estimate:
        return show(opened.estimate_proposal(variant, model=model, cache=cache_file))
    result = opened.propose(
        variant,
        model=model,
        with_holdout=with_holdout,
        budget_usd=budget,
        out=out,
        overwrite=overwrite,
        cache=cache_file,
    )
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
