"""Commands for pull requests."""

import typer

app = typer.Typer()
