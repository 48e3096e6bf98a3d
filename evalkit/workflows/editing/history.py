"""A suite over time: every run, every version, and the cases that broke."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.text import some
from evalkit.data import storage
from evalkit.report import figures
from evalkit.workflows.editing import history_figures, history_page
from evalkit.workflows.editing.past import UNNAMED, PastRun, read_runs, same_suite
from evalkit.workflows.editing.timeline import Timeline
from evalkit.workflows.editing.versions import Versions

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_DEEPEST = 6  # How many levels of folders are searched.


class History:
    """Made by `history`. In Jupyter it shows its table and its three figures.

    Attributes:
        best: The version with the highest mean, of those that were not held, and not refuted by the holdout.
            One whose advice was `unsure` is passed over too, if the suite has a gate or another version got `ship`.
        runs: A row for each variant of each run, oldest first, with the advice, verdict and breaks of that run's card.
            A run's baseline is compared with its own last run, so a model that drifts shows here.
        versions: Oldest first: the latest mean, the change that its card gave (else from the first version), and spend.
        cases: The latest scores, case by version. Held-out cases are left out.
        breaks: The cases that fell by half the scale and were not cleared by rechecks, with the version and the run.
        flags: What else changed along the way, such as a case or the judge.
    """

    def __init__(self, versions: Versions, name: str) -> None:
        self._versions, self._name = versions, name
        self.best, self.flags = versions.best.version, list(versions.flags)
        self.runs, self.versions = versions.runs.copy(), versions.table.copy()
        self.cases, self.breaks = versions.grid.copy(), versions.breaks.copy()

    def plot_scores(self) -> "Figure":
        return figures.live(history_figures.scores(self._versions))

    def plot_runs(self) -> "Figure":
        return figures.live(history_figures.runs(self._versions))

    def plot_spend(self) -> "Figure":
        return figures.live(history_figures.spending(self._versions))

    def plot_cases(self) -> "Figure":
        return figures.live(history_figures.cases(self._versions))

    def report(self, path: str | os.PathLike[str] = "history.html", *, title: str | None = None) -> Path:
        """Write one self-contained HTML file."""
        page = history_page.render_page(self._versions, title or f"The history of {self._name}", Path(path).parent)
        return storage.write_file(Path(path), page)

    def __repr__(self) -> str:
        return history_page.render_text(self._versions)

    def _repr_html_(self) -> str:
        return history_page.render_card(self._versions)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display({"text/html": self._repr_html_(), "text/plain": repr(self)}, raw=True)
        display(self.plot_runs(), self.plot_spend(), self.plot_cases())


def _run_folders(folder: Path) -> list[Path]:
    """Every run in the folder or below it. Hidden folders are not searched."""
    patterns = ("[!.]*/" * depth + "run.json" for depth in range(_DEEPEST))
    return sorted(path.parent for pattern in patterns for path in folder.glob(pattern))


def _of_one_suite(runs: list[PastRun], folder: Path, name: str | None) -> list[PastRun]:
    """Those with the given name, or by default with that of the nearest runs, wherever they lie."""
    depth = min(len(run.folder.parts) for run in runs)
    nearest = [run for run in runs if len(run.folder.parts) == depth]
    names = {run.info.suite.name for run in nearest} if name is None else {name}
    if len(names) > 1 and len(parents := sorted({str(run.folder.parent) for run in nearest})) > 1:
        raise EvalkitError(
            f"{folder} holds the runs of several suites. Give one of: {some(parents, 10)}; "
            f"or one suite's name: {some(sorted(names), 10)}."
        )
    named = [run for run in runs if run.info.suite.name in names]
    if not named:
        suite_names = {run.info.suite.name for run in runs}
        raise EvalkitError(f"no run in {folder} is of the suite '{name}'. {suggest(str(name), suite_names)}")
    if names == {UNNAMED} or len(names) > 1:
        return same_suite(named, named[-1].traits)
    return named


def history(folder: str | os.PathLike[str] = "runs", *, scorer: str | None = None, name: str | None = None) -> History:
    """Every run of one suite in a folder and its subfolders.

    `scorer` is by default the latest run's headline. `name` picks the suite, where the folder holds several.
    """
    all_runs, notices = read_runs(_run_folders(Path(folder)))
    all_runs = [run for run in all_runs if not run.info.coverage]  # Its prompt need not be the baseline.
    if not all_runs:
        hint = notices[0] if notices else "Give the folder that they lie in, such as runs/<name>."
        raise EvalkitError(f"{folder} holds no runs. {hint}")
    runs = _of_one_suite(all_runs, Path(folder), name)
    counted = [run for run in runs if run.is_counted]
    latest = (counted or runs)[-1].info
    scorer = scorer or next(iter(latest.scales))
    scored = [run for run in counted if scorer in run.info.scales]
    if counted and not scored:
        raise EvalkitError(f"no run in {folder} has the scorer '{scorer}'. {suggest(scorer, latest.scales)}")
    if left_out := len(all_runs) - len(runs):
        notices.append(
            f"Left out for being of another suite: {left_out:,} of the {len(all_runs):,} runs. "
            "To see one suite, give its folder or its `name`; suites with no `name` share a folder."
        )
    if left_out := len(runs) - len(counted):
        notices.append(f"Left out for being a try in which nothing was scored: {left_out:,} of the {len(runs):,} runs.")
    if left_out := len(counted) - len(scored):
        notices.append(f"Left out for having no scorer '{scorer}': {left_out:,} of the {len(runs):,} runs.")
    timeline = Timeline(runs, scorer, notices)
    if not any(point.scores for point in timeline.points):
        raise EvalkitError(f"no answer in {folder} has a score for '{scorer}'.")
    return History(Versions(timeline), latest.suite.name)
