"""The scores in full: their charts, each field of an extraction, the slices, and prompts by models."""

from evalkit.analysis.compare import Paired
from evalkit.analysis.judges import kind
from evalkit.analysis.slices import groups, slices
from evalkit.core.frames import records
from evalkit.core.scale import is_part
from evalkit.core.text import to_json
from evalkit.data.storage import SuiteInfo
from evalkit.report import figures
from evalkit.report.scoreboard import Entry, Row, scoreboard
from evalkit.report.sections.parts import Section, filled

_MOST_CHARTED = 60  # Pairs of scorer and variant.
_FEWEST_SLICED, _FEWEST_IN_CHARTED_SLICE = 20, 10  # Cases. With fewer, an interval spans most of the scale.


def _charted(paired: Paired) -> list[str]:
    """The scores that have charts for each variant."""
    return list(paired.scales)[: max(1, _MOST_CHARTED // max(len(paired.variants), 1))]


def charts_section(paired: Paired) -> Section | None:
    """A chart's key is its kind, then the places of the scorer, variant and column that it is of."""
    if paired.data["scores"]["score"].isna().all():
        return None
    charts = {f"distribution,{place}": figures.distribution(paired, name) for place, name in enumerate(paired.scales)}
    for scorer_place, scorer in enumerate(_charted(paired)):
        for variant_place, variant in enumerate(paired.variants, 1):
            charts[f"differences,{scorer_place},{variant_place}"] = figures.differences(paired, scorer, variant)
            charts[f"scatter,{scorer_place},{variant_place}"] = figures.scatter(paired, scorer, variant)
    return filled("scores", "Scores", paired=paired)._replace(charts=charts)


def slices_section(paired: Paired) -> Section | None:
    columns = list(groups(paired))
    if not columns or len(paired.data["cases"]) < _FEWEST_SLICED:
        return None
    charts, findings, looks = {}, {}, 0
    for scorer_place, scorer in enumerate(_charted(paired)):
        table = slices(paired, scorer, groups(paired))
        looks = max(looks, len(table))
        findings[scorer] = records(table[table["verdict"].isin(("better", "worse"))].sort_values("diff"))
        for (variant, column), rows in table.groupby(["variant", "column"]):
            if rows["n"].median() >= _FEWEST_IN_CHARTED_SLICE:
                key = f"slices,{scorer_place},{paired.all_variants.index(str(variant))},{columns.index(str(column))}"
                charts[key] = figures.slices(paired, rows)
    section = filled("slices", "Slices", paired=paired, columns=columns, findings=findings, looks=looks)
    return section._replace(charts=charts) if looks else None


def _cases_lost(row: Row) -> float:
    """With no other variant to compare with, that is the cases that it gets wrong."""
    return row.n * (-row.test.mean if row.test else 1 - row.mean)


def fields_section(paired: Paired) -> Section | None:
    fields = {name for name in paired.scales if kind(paired.data, name) == "fields" and is_part(name, paired.scales)}
    if not fields:
        return None
    tables = {}
    for entry in scoreboard(paired):
        rows = [row for row in entry.rows if row.scorer in fields and (row.test if paired.variants else row.n)]
        tables[entry.variant] = sorted(rows, key=lambda row: (-_cases_lost(row), row.mean))
    return filled("fields", "Fields", tables=tables, paired=paired)


def _grid_cells(suite: SuiteInfo) -> dict[str, tuple[str, str]]:
    """The row and column of each variant in the grid. A plain variant joins the column whose model it has."""
    models = {name: keys["model"] for name, keys in suite.variants.items() if "model" in keys}
    from_lists = {}
    for name in models:
        prompt, at_sign, column = name.partition("@")
        if at_sign:
            from_lists[name] = (prompt, column)
    if len({to_json(models[name]) for name in from_lists}) < 2:  # Names such as old@prod and new@dev make no grid.
        return {}
    cells = {}
    for name, model in models.items():
        columns = [column for other, (_, column) in from_lists.items() if models[other] == model]
        if name in from_lists:
            cells[name] = from_lists[name]
        elif columns and (name, columns[0]) not in from_lists.values():
            cells[name] = (name, columns[0])
    return cells


def prompt_grid(paired: Paired) -> dict[str, dict[str, Entry | None]]:
    """By prompt and model. Empty unless the variants make a grid."""
    cells = _grid_cells(paired.data.info.suite)
    models = list(dict.fromkeys(model for _, model in cells.values()))
    if len(models) < 2 or paired.data.info.sources:  # Merged runs name their variants NAME@RUN.
        return {}
    grid: dict[str, dict[str, Entry | None]] = {prompt: dict.fromkeys(models) for prompt, _ in cells.values()}
    for entry in scoreboard(paired):
        # A variant whose model no column has gets a column of its own.
        prompt, model = cells.get(entry.variant, (entry.variant, "another model"))
        grid.setdefault(prompt, {})[model] = entry
    return grid


def table_section(paired: Paired) -> Section | None:
    """A grid takes the table's place on the first screen, so the table then stands here."""
    return filled("all_scores", "Every score", entries=scoreboard(paired)) if prompt_grid(paired) else None
