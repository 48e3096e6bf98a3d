"""Commands that check the judge and choose cases."""

import typer

app = typer.Typer()
