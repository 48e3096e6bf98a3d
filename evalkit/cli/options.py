"""Arguments and output that several commands share."""

import functools
import json
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evalkit.core.frames import records
from evalkit.core.text import notify, printable

if TYPE_CHECKING:
    import pandas as pd

    from evalkit import Decision, Estimate

SUITE = Path("suite.yaml")
OUT_FLAGS = ("--out", "--output", "-o")
SuiteArgument = Annotated[Path, typer.Argument(help="The suite file.")]
RunArgument = Annotated[Path, typer.Argument(help="A run folder.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SourcesArgument = Annotated[list[Path], typer.Argument(help="Run folders, or tables with case_id, variant, score.")]
ScaleOption = Annotated[tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="A table's bounds.")]
OnlyOption = Annotated[str | None, typer.Option(metavar="IDS|COLUMN=VALUE", help="Only these cases.")]
Command = Callable[..., None]


def _option(name: str, kind: Any, default: Any, *flags: str, **settings: Any) -> Parameter:
    annotation = Annotated[kind, typer.Option(*flags, **settings)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


CACHING = [
    _option("cache", Path | None, None, help="The cache file. [default: .evalkit/cache.db]"),
    _option("no_cache", bool, False, "--no-cache", help="Pay for every reply again."),
]
PAYING = [
    *CACHING,
    _option("budget_usd", float | None, None, "--budget", metavar="USD", help="A hard cap on this command's spend."),
]
RUNNING = [
    _option("out", Path | None, None, *OUT_FLAGS, metavar="DIR", help="The run folder."),
    _option("overwrite", bool, False, "--overwrite", help="Replace a finished run in --out."),
    *PAYING,
]


def takes(options: list[Parameter]) -> Callable[[Command], Command]:
    """Give a command one of these lists of options. It gets them in `**shared`, as the Python API takes them."""

    def add_options(command: Command) -> Command:
        @functools.wraps(command)
        def with_options(*, cache: Path | None, no_cache: bool, **keys: Any) -> None:
            command(cache=False if no_cache else cache or True, **keys)

        *own, _shared = signature(command).parameters.values()
        with_options.__signature__ = Signature([*own, *options])  # type: ignore[attr-defined]
        return with_options

    return add_options


def show(result: object) -> None:
    print(printable(str(result)))


def show_json(value: object, indent: int | None = 2) -> None:
    """In ASCII, so that it survives any console."""
    print(json.dumps(value, indent=indent, allow_nan=False).replace("##[", "#\\u0023["))


def show_record(result: "Decision | Estimate", as_json: bool) -> None:
    return show_json(result.to_dict()) if as_json else show(result)


def show_result(result: object, as_json: bool, table: "pd.DataFrame", *remarks: str) -> None:
    """The result in words, or its table as JSON. What only the words would say then goes to standard error."""
    if not as_json:
        return show(result)
    show_json(records(table))
    for remark in remarks:
        notify(remark)
