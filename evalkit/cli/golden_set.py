"""Commands that build a golden set, and find what it misses."""

from pathlib import Path
from typing import Annotated, Any

import typer

import evalkit as ek
from evalkit.cli import options
from evalkit.cli.options import OUT_FLAGS, SUITE, show, show_record, show_result

app = typer.Typer()
_CaseFile = Annotated[
    Path, typer.Option(*OUT_FLAGS, metavar="FILE", help="A csv, tsv, jsonl or json file to write or add to.")
]
_Variant = Annotated[str | None, typer.Option(help="The prompt to examine. [default: the first]")]
_Scorer = Annotated[str | None, typer.Option(help="Run only this scorer. [default: all]")]


@app.command()
def collect(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="JSON Lines, an export, or a table with text.")],
    out: _CaseFile,
    size: Annotated[int, typer.Option(metavar="N", help="The most cases to pick.")] = 50,
    each_turn: Annotated[bool, typer.Option("--each-turn", help="A case for each reply in a conversation.")] = False,
    column: Annotated[str | None, typer.Option(help="The column that holds the requests.")] = None,
    no_mask: Annotated[bool, typer.Option("--no-mask", help="Keep e-mail addresses, numbers and keys.")] = False,
) -> None:
    """Pick cases that cover the kinds of request in logs. Calls no model."""
    ek.collect(logs, size, each_turn=each_turn, mask=not no_mask, column=column, out=out)
    show(out)


@app.command()
@options.takes(options.RUNNING)
def coverage(
    suite: options.SuiteArgument = SUITE,
    variant: _Variant = None,
    scorer: _Scorer = None,
    only: options.OnlyOption = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Only price the first round. Calls no model.")] = False,
    as_json: options.JsonOption = False,
    **shared: Any,
) -> None:
    """Remove each line of the prompt, and show which lines no case tests."""
    opened = ek.Suite.from_yaml(suite)
    if estimate:
        expected = opened.estimate_coverage(variant, scorer=scorer, only=only, cache=shared["cache"])
        return show_record(expected, as_json)
    result = opened.coverage(variant, scorer=scorer, only=only, **shared)
    show_result(f"{result!r}\n\nReport: {result.run.folder / 'report.html'}", as_json, result.lines, result.summary)
    raise typer.Exit(result.exit_code)


@app.command()
@options.takes(options.PAYING)
def draft(
    model: Annotated[str, typer.Option(help="The model that writes: a name in the suite's models, or a model id.")],
    out: _CaseFile,
    suite: options.SuiteArgument = SUITE,
    per_line: Annotated[int, typer.Option(metavar="N", help="How many cases to write for each line.")] = 3,
    variant: _Variant = None,
    only: options.OnlyOption = None,
    **shared: Any,
) -> None:
    """Have a model write cases for the untested lines, and check each by removing its line."""
    drafts = ek.Suite.from_yaml(suite).draft(model, per_line=per_line, variant=variant, only=only, out=out, **shared)
    if len(drafts):
        show(out)
    raise typer.Exit(2 if drafts.attrs["cut_short"] else 0)


@app.command()
def select(
    sources: options.SourcesArgument,
    size: Annotated[int, typer.Option(help="How many cases to choose.")] = 50,
    representative: Annotated[
        bool, typer.Option("--representative", help="A weighted sample that predicts the whole pool.")
    ] = False,
    scorer: Annotated[str | None, typer.Option(help="The score to go by. [default: the first]")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Cover its values. [default: category]")] = None,
    scale: options.ScaleOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Choose a small golden set by past scores: by default, the cases that tell variants apart."""
    chosen = ek.select(*sources, size=size, representative=representative, scorer=scorer, by=by, scale=scale)
    show_result(chosen, as_json, chosen.cases[["case_id", "weight"]])
