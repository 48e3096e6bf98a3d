"""Prompts down the side and models along the top, with each pair's score, change, advice and cost."""

from evalkit.analysis.compare import Paired
from evalkit.core.text import to_json
from evalkit.data.storage import SuiteInfo
from evalkit.report.scoreboard import Entry, scoreboard
from evalkit.report.sections.parts import Section, View, fill


def grid_cells(suite: SuiteInfo) -> dict[str, tuple[str, str]]:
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


def section(view: View) -> Section | None:
    """The grid takes the table's place on the first screen, so the table stands here."""
    entries = scoreboard(view.paired) if grid_cells(view.paired.data.info.suite) else []
    if not prompt_grid(view.paired, entries):
        return None
    return Section(20, "all-scores", "Every score", fill("sections/all_scores", entries=entries))


def prompt_grid(paired: Paired, entries: list[Entry]) -> dict[str, dict[str, Entry | None]]:
    """By prompt and model. Empty unless the variants make a grid."""
    cells = grid_cells(paired.data.info.suite)
    models = list(dict.fromkeys(model for _, model in cells.values()))
    if len(models) < 2 or paired.data.info.sources:  # Merged runs name their variants NAME@RUN.
        return {}
    grid: dict[str, dict[str, Entry | None]] = {prompt: dict.fromkeys(models) for prompt, _ in cells.values()}
    for entry in entries:
        # A variant whose model no column has gets a column of its own.
        prompt, model = cells.get(entry.variant, (entry.variant, "another model"))
        grid.setdefault(prompt, {})[model] = entry
    return grid
