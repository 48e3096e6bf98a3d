"""Arguments and output that several commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalkit.core.frames import records
from evalkit.core.text import printable

if TYPE_CHECKING:
    import pandas as pd

SUITE = Path("suite.yaml")
OUT_FLAGS = ("--out", "--output", "-o")
SuiteArgument = Annotated[Path, typer.Argument(help="The suite file.")]
RunArgument = Annotated[Path, typer.Argument(help="A run folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CacheOption = Annotated[Path | None, typer.Option(help="The cache file. [default: .evalkit/cache.db]")]
NoCacheOption = Annotated[bool, typer.Option("--no-cache", help="Pay for every reply again.")]
OutOption = Annotated[Path | None, typer.Option(*OUT_FLAGS, metavar="DIR", help="The run folder.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace a finished run in --out.")]
SourcesArgument = Annotated[list[Path], typer.Argument(help="Run folders, or tables with case_id, variant, score.")]
ScaleOption = Annotated[tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="A table's bounds.")]
OnlyOption = Annotated[str | None, typer.Option(metavar="IDS|COLUMN=VALUE", help="Only these cases.")]
BudgetOption = Annotated[float | None, typer.Option(metavar="USD", help="A hard cap on this command's spend.")]


def cache_argument(cache: Path | None, no_cache: bool) -> Path | bool:
    """The value of `cache=` in Python that --cache and --no-cache stand for."""
    if no_cache:
        return False
    return True if cache is None else cache


def show(result: object) -> None:
    print(printable(str(result)))


def show_json(value: object, indent: int | None = 2) -> None:
    """In ASCII, so that it survives any console."""
    print(json.dumps(value, indent=indent, allow_nan=False).replace("##[", "#\\u0023["))


def show_records(frame: "pd.DataFrame") -> None:
    show_json(records(frame))
