"""Commands that read and write users' own files."""

from pathlib import Path

import typer

from evalkit.cli.common import JsonOption, show, show_json
from evalkit.text import plural, shorten

app = typer.Typer()
_SHOWN = 5


@app.command()
def cases(file: Path, as_json: JsonOption = False) -> None:
    """Show a dataset as it was read."""
    from evalkit.cases import as_record, read_cases

    records = [as_record(case) for case in read_cases(file)]
    if as_json:
        for record in records:
            show_json(record, indent=None)
        return
    show(f"{plural(len(records), 'case')} in {file}")
    for record in records[:_SHOWN]:
        show("")
        for name, cell in record.items():
            if cell is not None:
                show(f"  {name}: {shorten(' '.join(cell.split()), 100)}")
    if len(records) > _SHOWN:
        show(f"\n... and {len(records) - _SHOWN:,} more; --json prints them all.")
