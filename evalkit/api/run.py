"""A stored run."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from evalkit.analysis import spend
from evalkit.analysis.calibration.health import health
from evalkit.analysis.cascade_audit import Audit, audits
from evalkit.analysis.compare import Paired
from evalkit.analysis.correction_outcomes import outcomes
from evalkit.analysis.decision.decide import decide_by
from evalkit.analysis.decision.decision import Decision
from evalkit.analysis.decision.rules import Gate
from evalkit.analysis.effort import effort
from evalkit.analysis.instructions import instruction_table
from evalkit.analysis.moves import moved_cases
from evalkit.analysis.tables import class_table, hallucination_rates, levels
from evalkit.analysis.what_if import costs, with_what_if
from evalkit.api.comparison import Comparison
from evalkit.api.results import Results
from evalkit.core.errors import EvalkitError
from evalkit.core.text import dollars, printable, some
from evalkit.data import storage
from evalkit.data.files import Source
from evalkit.data.storage import RunData
from evalkit.report import figures
from evalkit.report.notebook import card
from evalkit.report.sections.coverage import line_rows, template_values

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from evalkit.models.model import ModelLike
    from evalkit.workflows.calibration.result import Calibration
    from evalkit.workflows.patterns.result import Patterns


class Run(Results):
    """Made by `Suite.run` or `load`. Its tables are DataFrames."""

    def __init__(self, run: RunData | Paired) -> None:
        self._paired = run if isinstance(run, Paired) else Paired(run)
        self._data = self._paired.data

    @property
    def folder(self) -> Path:
        assert self._data.folder is not None
        return self._data.folder

    @property
    def status(self) -> str:
        """`complete`, or why not: `partial` (the budget), `waiting` (a batch), `interrupted` or `failed`."""
        return str(self._data.info.status)

    @property
    def cases(self) -> pd.DataFrame:
        return self._data["cases"].copy()

    @property
    def outputs(self) -> pd.DataFrame:
        return self._data["outputs"].copy()

    @property
    def scores(self) -> pd.DataFrame:
        return self._data["scores"].copy()

    @property
    def calls(self) -> pd.DataFrame:
        return self._data["calls"].copy()

    @property
    def claims(self) -> pd.DataFrame:
        return self._data["claims"].copy()

    @property
    def instructions(self) -> pd.DataFrame:
        """By instruction and variant: its `status`, how many answers it `applies` to, and how many `followed` it."""
        return instruction_table(self._paired)

    @property
    def summary(self) -> pd.DataFrame:
        """Each variant by itself, on each scorer: mean, interval, acceptable cases and missing scores."""
        return levels(self._paired)

    @property
    def regressions(self) -> pd.DataFrame:
        """The cases that fell, for every variant and scorer. The worst come first, by the share of the scale lost."""
        paired = self._paired
        falls = [moved_cases(paired, -1, scorer) for scorer in paired.scales]
        table = pd.concat([fell for fell in falls if len(fell)] or falls, ignore_index=True)
        spans = table["scorer"].map({scorer: scale.span for scorer, scale in paired.scales.items()}).astype(float)
        return table.sort_values("diff", key=lambda diff: diff / spans, kind="stable", ignore_index=True)

    @property
    def spend(self) -> pd.DataFrame:
        """Calls, tokens, dollars and latency by variant, stage and model."""
        return spend.breakdown(self._data)

    @property
    def rounds(self) -> pd.DataFrame:
        """Every draft of a `correct` variant; round 0 is the answer as it came."""
        return self._data["rounds"].copy()

    @property
    def hallucinations(self) -> pd.DataFrame:
        """By grounded scorer and variant: the share of answers with a failed claim, with its interval."""
        return hallucination_rates(self._paired).copy()

    @property
    def corrections(self) -> pd.DataFrame:
        """By `correct` variant and scorer: answers fixed, broken and turned into refusals, and the added cost."""
        return outcomes(self._paired).copy()

    @property
    def cascades(self) -> pd.DataFrame:
        """For each cascade: the measured saving, and the audited agreement with its interval."""
        return pd.DataFrame(audits(self._paired), columns=Audit._fields)

    @property
    def conversations(self) -> pd.DataFrame:
        """By variant that held conversations: the mean turns, steps, tool calls, tool errors and cost of one."""
        return effort(self._paired).copy()

    @property
    def classes(self) -> pd.DataFrame:
        """By classification scorer, variant and label: precision, recall, F1, and `support`, the number of cases."""
        return class_table(self._paired)

    def plot_confusion(self, variant: str | None = None, *, scorer: str | None = None) -> "Figure":
        """Expected labels against those given. By default, of the last variant and the first classification scorer."""
        from evalkit.report.confusion import confusion_figure

        return figures.live(confusion_figure(self._paired, variant, scorer))

    @property
    def coverage(self) -> "Coverage":
        """Which lines of the prompt the cases test, in a run that `Suite.coverage` made."""
        return Coverage(self._data)

    def compare(self, baseline: str | None = None, *variants: str) -> Comparison:
        """`variants` against `baseline`; by default all the others against the first."""
        return Comparison(Paired(self._data, baseline, variants))

    def _report_folder(self) -> Path:
        return self.folder

    def what_if(self, listed: str | Mapping[str, str] | None = None, *, answers_per_day: float = 1000) -> pd.DataFrame:
        """By variant, what the run's tokens would cost at another model's list price.

        `listed` is that model, for every model that answers, or one for each of the run's models by name.
        By default, each model's own `what_if`.
        """
        return costs(self._data if listed is None else with_what_if(self._data, listed), answers_per_day)

    def projection(self, answers_per_day: float) -> pd.DataFrame:
        """By variant and model, what serving that traffic would cost in a month."""
        return spend.projection(self._data, answers_per_day)

    @property
    def gated(self) -> bool:
        """Whether the suite has a gate."""
        return bool(self._data.info.suite.gate)

    @property
    def exit_code(self) -> int:
        """That of `evalkit run`: 0 passed, 1 failed the gate, 2 no decision, 3 waiting for a batch."""
        if self.status == "waiting":
            return 3
        if self.gated and self.status != "failed":
            return self.decision.exit_code
        if all(check.rule == "empty_answers" for check in self.decision.rule_checks):
            return 2
        return 0 if self.status in storage.ALL_TRIED and self._data["scores"]["score"].notna().any() else 2

    def gate(self, *rules: Gate) -> Decision:
        """The decision of these rules; by default, of the suite's gate."""
        return decide_by(self._paired, rules) if rules else self.decision

    def check(self, *rules: Gate) -> None:
        """For pytest: raise AssertionError, with the reasons and the report's path, unless the gate passes."""
        __tracebackhide__ = True
        if (decision := self.gate(*rules)).exit_code:
            raise AssertionError(f"{decision}\nReport: {self.folder.resolve() / 'report.html'}")

    def comment(self, report_url: str | None = None) -> str:
        """The pull request comment, in Markdown."""
        from evalkit.report.markdown import render_comment

        return render_comment(self._paired, report_url)

    def junit(self, path: str | os.PathLike[str]) -> Path:
        """Write the gate's decision as JUnit XML."""
        from evalkit.report.junit import render_junit

        return storage.write_file(Path(path), render_junit(self._data, self.decision))

    def export(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write one wide row per case to .xlsx or .csv, by default results.xlsx in the run's folder."""
        from evalkit.report.export import export

        return export(self._data, self.folder / "results.xlsx" if path is None else Path(path))

    def patterns(
        self,
        model: "ModelLike | None" = None,
        *,
        budget_usd: float | None = None,
        cache: bool | str | os.PathLike[str] = True,
    ) -> "Patterns":
        """The failing and fallen cases, grouped by their scorers' reasons. It is free unless a `model` does it."""
        from evalkit.workflows.patterns.result import patterns

        return patterns(self._paired, model, budget_usd, cache)

    def calibrate(
        self,
        labels: "Source | Sequence[Source] | None" = None,
        *,
        scorer: str | None = None,
        random: bool | None = None,
        replace: bool = False,
    ) -> "Calibration":
        """How well the judges agree with people's labels: one table, several, or by default those that the run has.

        The labels join the run's earlier ones, or `replace` them, and count in its decision.
        `random` says that the labelled answers were drawn at random.
        """
        from evalkit.workflows.calibration.result import calibrate

        self._paired = Paired(self._data)  # The decision is made again, with the labels.
        return calibrate(self._paired, labels, scorer, random, replace)

    @property
    def judge_health(self) -> pd.DataFrame:
        """What can be told of the judges without labels: self-consistency, and the pull of length."""
        return health(self._paired)

    def rescore(
        self,
        scorers: Mapping[str, Any],
        *,
        budget_usd: float | None = None,
        out: str | os.PathLike[str] | None = None,
        cache: bool | str | os.PathLike[str] = True,
    ) -> "Run":
        """Score the stored outputs again, as a new run. Nothing is generated."""
        from evalkit.runner.rescore import rescore

        return Run(rescore(self._data, scorers, budget_usd, None if out is None else Path(out), cache))


class Coverage:
    """Made by `Suite.coverage`. It is also stored with its `run`, as `run.coverage`.

    Attributes:
        exit_code: That of `evalkit coverage`: 0, or 2 if the budget or failed calls left a line without a status.
    """

    def __init__(self, data: RunData) -> None:
        record = data.info.coverage
        if record is None:
            raise EvalkitError("this run has no coverage. Make one with suite.coverage() or `evalkit coverage`.")
        self._data = data
        self.run = Run(data)
        self.summary = record.summary
        self.exit_code = 0 if record.finished else 2

    @property
    def lines(self) -> pd.DataFrame:
        """In the prompt's order. `cases` is a list of ids, and a line that could not be measured has no `status`."""
        first = ["text", "status", "cases"]
        table = self._data["coverage"].assign(cases=[row["cases"] for row in line_rows(self._data)])
        return table[first + [column for column in table if column not in first]]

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


def load(folder: str | os.PathLike[str]) -> Run:
    """Open a run folder."""
    return Run(storage.read(Path(folder)))
