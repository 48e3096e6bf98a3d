"""What a run and a comparison both offer: the decision, one case, slices, figures and the report."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from evalkit.analysis.changes.find import change_table
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.decision import Decision
from evalkit.analysis.slices import groups, slices
from evalkit.analysis.sources import Scored
from evalkit.analysis.tables import consistency
from evalkit.analysis.what_if import with_what_if
from evalkit.core.errors import EvalkitError, suggest
from evalkit.report import figures
from evalkit.report.notebook import CaseView, render_card
from evalkit.report.saving import save_report
from evalkit.report.terminal import render_text

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Results(Scored):
    """`scorer` is by default the headline, and `variant` the last one."""

    @property
    def decision(self) -> Decision:
        """Ship or hold, and why: by the suite's gate, or by the standard rules where it has none."""
        return decision_of(self._paired)

    @property
    def changes(self) -> pd.DataFrame:
        """What differs in the answers beyond chance, such as their length or a phrase, the clearest first."""
        return change_table(self._paired)

    @property
    def consistency(self) -> pd.DataFrame:
        """By variant, scorer and k: the share of cases on which all of k repeats pass (pass^k), or any (pass@k)."""
        return consistency(self._paired)

    def _variant(self, variant: str | None) -> str:
        known = self._paired.variants or [self._paired.baseline]
        if variant is not None and variant not in known:
            raise EvalkitError(f"'{variant}' is not compared with the baseline here. {suggest(variant, known)}")
        return variant or known[-1]

    def case(self, case_id: str) -> CaseView:
        """One case with every variant's answer, scores and reasons, side by side."""
        return CaseView(self._paired, str(case_id))

    def slices(self, column: str | None = None, *, scorer: str | None = None) -> pd.DataFrame:
        """The change within each value of a column, or of every column that groups the cases.

        The intervals are widened so that all those in the table hold together.
        """
        return slices(self._paired, self._paired.scorer_named(scorer), groups(self._paired, column))

    def plot_scores(self, *, scorer: str | None = None) -> "Figure":
        """How each variant's scores are spread."""
        return figures.live(figures.distribution(self._paired, self._paired.scorer_named(scorer)))

    def plot_differences(self, variant: str | None = None, *, scorer: str | None = None) -> "Figure":
        """The change in each case, worst first."""
        return figures.live(
            figures.differences(self._paired, self._paired.scorer_named(scorer), self._variant(variant))
        )

    def plot_scatter(self, variant: str | None = None, *, scorer: str | None = None) -> "Figure":
        """Each case's score under the variant against its score under the baseline."""
        return figures.live(figures.scatter(self._paired, self._paired.scorer_named(scorer), self._variant(variant)))

    def plot_slices(self, column: str, variant: str | None = None, *, scorer: str | None = None) -> "Figure":
        """The rows of `slices(column)`, with their intervals."""
        rows = self.slices(column, scorer=scorer).loc[lambda rows: rows["variant"] == self._variant(variant)]
        if rows.empty:
            raise EvalkitError("no case has a score on both sides, so there is nothing to draw.")
        return figures.live(figures.slices(self._paired, rows))

    def plot_spend(self) -> "Figure":
        """What each variant cost to serve and to judge."""
        return figures.live(figures.spending(self._paired.data))

    def plot_tradeoff(self, *, scorer: str | None = None) -> "Figure":
        """Quality against the cost of serving."""
        return figures.live(figures.quality_against_cost(self._paired, self._paired.scorer_named(scorer)))

    def plot_latency(self) -> "Figure":
        """Each variant's p50 and p95."""
        return figures.live(figures.latency(self._paired.data))

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        title: str | None = None,
        note: str | None = None,
        redact: bool = False,
        keep: str | Sequence[str] = (),
        answers_per_day: float | None = None,
        brief: bool = False,
        what_if: str | Mapping[str, str] | None = None,
    ) -> Path:
        """Write one self-contained HTML file, by default report.html in a run's folder or the working directory.

        `brief` writes one page for stakeholders instead, brief.html. `redact` shows only the figures, the prompts and
        the columns named in `keep`, and adds -redacted to the default name. `answers_per_day` is the traffic of the
        monthly projection. `what_if` adds the prices of `Run.what_if`.
        """
        paired = self._paired
        if what_if is not None:
            paired = Paired(with_what_if(paired.data, what_if), paired.baseline, paired.variants)
        return save_report(
            paired,
            path,
            self._report_folder(),
            title=title,
            note=note,
            redact=redact,
            keep=keep,
            answers_per_day=answers_per_day,
            brief=brief,
        )

    def _report_folder(self) -> Path:
        return Path()

    def __repr__(self) -> str:
        return render_text(self._paired)

    def _repr_html_(self) -> str:
        return render_card(self._paired)
