"""The progress bar. It is drawn from the caller's thread, so that Jupyter shows it under the right cell."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from evalkit.core.errors import Failure, NotRun
from evalkit.core.text import in_notebook, notice_stream, plural, printable
from evalkit.models import Client
from evalkit.runner.engine import Job
from evalkit.runner.plan import Plan
from evalkit.runner.units import Unit

_LOG_INTERVAL_S = 15
Work = Sequence[tuple[Plan, list[Unit]]]


class Progress:
    """The bar fills with each answer and each score, as a local model or a batch ends all its cases together.

    Without the `work` of any plan, it fills with each job.
    """

    def __init__(self, client: Client, label: str, jobs: int, work: Work, steps: Counter[str]) -> None:
        self._made = steps
        self._client = client
        self._jobs = jobs
        self._answers = sum(len(plan.variants.keys() - unit.answers.keys()) for plan, units in work for unit in units)
        self._steps = self._answers + sum(len(units) * len(plan.scorers) for plan, units in work)
        self._done: set[Job[Any]] = set()
        self._errors = 0
        self._tokens_before = client.activity().local_tokens
        self._has_waited = False
        redraws = sys.stderr.isatty() or in_notebook()
        self._bar = tqdm(
            total=self._steps or jobs,
            file=notice_stream(),
            leave=label == "run" or not redraws,  # Rechecks and blame take many short steps.
            desc=label,
            miniters=0,
            mininterval=0.1 if redraws else _LOG_INTERVAL_S,
            bar_format="{desc} {bar:12} {percentage:3.0f}%{postfix} [{elapsed}]",
            postfix=self._status(),
        )

    def _status(self) -> str:
        activity, spend = self._client.activity(), self._client.spend
        cases = f"{len(self._done)}/{self._jobs} cases"
        if activity.waiting_for:  # It comes first, as a narrow terminal cuts the line.
            return printable(f"{activity.waiting_for}, {cases}, {spend}")
        tokens = activity.local_tokens - self._tokens_before
        local_work = f"{plural(tokens, 'token')}, " if tokens else ""
        answers = f"{min(self._made['answers'], self._answers)}/{self._answers} answers, " if self._answers else ""
        return (
            f"{local_work}{answers}{cases}, {plural(self._errors, 'error')}, {spend}, {plural(activity.calls, 'call')}"
        )

    def count(self, job: Job[Any]) -> None:
        results = job.result.failures if isinstance(job.result, Unit) else [job.result]
        self._errors += sum(isinstance(result, Failure) and not isinstance(result, NotRun) for result in results)
        self._done.add(job)

    def draw(self) -> None:
        self._bar.set_postfix_str(self._status(), refresh=False)
        filled = min(self._made.total(), self._steps) or len(self._done)
        self._bar.update(filled - self._bar.n)
        # A log gets a line only now and then, and should show the first wait.
        if self._client.activity().waiting_for and not self._has_waited:
            self._has_waited = True
            self._bar.set_postfix_str(self._status())

    def close(self) -> None:
        self.draw()
        self._bar.close()
