"""In the report: the fields of each `fields` scorer, ranked by what they lost."""

from evalkit.analysis.judges import kind
from evalkit.core.scale import is_part
from evalkit.report.scoreboard import Row, scoreboard
from evalkit.report.sections.parts import Section, View, fill


def _cases_lost(row: Row) -> float:
    """With no other variant to compare with, that is the cases that it gets wrong."""
    return row.n * (-row.test.mean if row.test else 1 - row.mean)


def section(view: View) -> Section | None:
    paired = view.paired
    fields = {name for name in paired.scales if kind(paired.data, name) == "fields" and is_part(name, paired.scales)}
    if not fields:
        return None
    tables = {}
    for entry in scoreboard(paired):
        rows = [row for row in entry.rows if row.scorer in fields and (row.test if paired.variants else row.n)]
        tables[entry.variant] = sorted(rows, key=lambda row: (-_cases_lost(row), row.mean))
    return Section(23, "fields", "Fields", fill("sections/fields", tables=tables, paired=paired))
