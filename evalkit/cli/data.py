"""Commands that read users' own files."""

from pathlib import Path
from typing import Annotated

import typer

from evalkit.cli.options import OUT_FLAGS, JsonOption, show, show_json
from evalkit.core.text import plural, shorten

app = typer.Typer()
importers = typer.Typer(help="Write a suite from another tool's configuration.", no_args_is_help=True)
app.add_typer(importers, name="import")
_PREVIEW_CASES = 5


@app.command()
def cases(file: Annotated[Path, typer.Argument(help="A dataset.")], as_json: JsonOption = False) -> None:
    """Show a dataset as it was read."""
    from evalkit.data.cases import as_record, read_dataset
    from evalkit.data.headers import USUAL_HEADERS

    dataset = read_dataset(file)
    records = [as_record(case) for case in dataset.cases]
    if as_json:
        for record in records:
            show_json(record, indent=None)
        return
    filled = [name for name in records[0] if any(record[name] is not None for record in records)]
    show(f"{plural(len(records), 'case')} in {file}, with the columns {', '.join(filled)}")
    for line in [f"Read as: {dataset.describe_parts() or 'no column has a standard name'}.", *dataset.notes]:
        show(line)
    for record in records[:_PREVIEW_CASES]:
        show("")
        for name, cell in record.items():
            is_copy = name not in USUAL_HEADERS and any(cell == record[role] for role in USUAL_HEADERS)
            if cell and not is_copy:
                show(f"  {name}: {shorten(' '.join(cell.split()), 100)}")
    if len(records) > _PREVIEW_CASES:
        show(f"\n... and {len(records) - _PREVIEW_CASES:,} more; --json prints them all.")


@importers.command()
def promptfoo(
    config: Annotated[Path, typer.Argument(help="A promptfooconfig.yaml, or its folder.")],
    out: Annotated[Path, typer.Option(*OUT_FLAGS, metavar="DIR", help="Where suite.yaml and its files go.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that are in the way.")] = False,
) -> None:
    """Write an equivalent suite, and list what could not be carried over. Runs no code from the config."""
    from evalkit.workflows.promptfoo.importer import import_promptfoo

    show(import_promptfoo(config, out, overwrite=overwrite))
