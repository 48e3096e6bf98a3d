"""`evalkit history`."""

from pathlib import Path
from typing import Annotated

import typer

import evalkit as ek
from evalkit.cli.options import show

app = typer.Typer()


@app.command()
def history(
    folder: Annotated[Path, typer.Argument(help="The folder of runs. Its subfolders are searched too.")] = Path("runs"),
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file.")] = Path("history.html"),
    scorer: Annotated[str | None, typer.Option(help="By default the latest run's headline.")] = None,
    name: Annotated[str | None, typer.Option(help="The suite's name, where the folder holds several.")] = None,
) -> None:
    """Write the page of a suite's runs over time: the best version, drift, and the cases that broke."""
    past = ek.history(folder, scorer=scorer, name=name)
    show(f"{past!r}\n\nHistory: {past.report(output)}")
