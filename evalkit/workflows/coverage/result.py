"""What coverage found, as a table, as text and in a notebook."""

import textwrap

import pandas as pd

from evalkit.core.errors import EvalkitError
from evalkit.core.text import dollars, printable, some
from evalkit.data.storage import RunData
from evalkit.report.notebook import card
from evalkit.report.sections.coverage import line_rows, template_values


class CoverageResult:
    def __init__(self, data: RunData) -> None:
        record = data.info.coverage
        if record is None:
            raise EvalkitError("this run has no coverage. Make one with suite.coverage() or `evalkit coverage`.")
        self._data = data
        self._record = record

    @property
    def lines(self) -> pd.DataFrame:
        """In the prompt's order. `cases` is a list of ids, and a line that could not be measured has no `status`."""
        first = ["text", "status", "cases"]
        table = self._data["coverage"].assign(cases=[row["cases"] for row in line_rows(self._data)])
        return table[first + [column for column in table if column not in first]]

    @property
    def summary(self) -> str:
        return self._record.summary

    @property
    def exit_code(self) -> int:
        """That of `evalkit coverage`: 0, or 2 if the budget or failed calls left a line without a status."""
        return 0 if self._record.finished else 2

    def __repr__(self) -> str:
        blocks = [self.summary, ""]
        for row in line_rows(self._data):
            price = row["usd_per_1000_calls"]
            cost = f"{row['tokens']} tokens" + (f", {dollars(price)} per 1,000 calls" if price else "")
            evidence = f"{row['evidence'].rstrip('.')}: {some(row['cases'])}." if row["cases"] else row["evidence"]
            blocks.append(f"{row['status'] or 'unknown':<10}{textwrap.indent(row['text'], ' ' * 10).lstrip()}")
            blocks.append(f"{'':<12}({evidence} {cost})" if row["status"] else f"{'':<12}({cost})")
        return printable("\n".join(blocks))

    def _repr_html_(self) -> str:
        return card("sections/coverage", **template_values(self._data, linked=False))
