"""Scores versions of a prompt on chosen cases, under a run's ledger and budget. Searches over a prompt use this."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

from evalkit.models.ledger import Purpose
from evalkit.runner.plan import Plan
from evalkit.runner.session import Session
from evalkit.runner.units import Unit
from evalkit.variants.prompt import Prompt

HOW_TO_GO_ON = "Raise the budget or mend the cause, and run again: replies are cached, so it goes on from here."


class CutShort(Exception):
    """The budget or failed calls left a step without the scores that it needs."""


class Trial(NamedTuple):
    """One answer of one version of a prompt.

    `sample` goes into the cache key, so a stable name makes a rerun free. "0" is a run's own sample. Every other gets
    a neutral variation of the prompt.
    """

    version: str  # Its name in the ledger.
    prompt: Prompt
    case_id: str
    repeat: int
    sample: str


@dataclass
class Probe:
    """Scores versions of a prompt on the cases and scorers of `plan`. The versions replace the plan's variants.

    Attributes:
        purpose: What the calls are booked to in the ledger.
        reference: A variant of the plan that answers beside every trial, for scorers that compare with a baseline.
        fewest_failures: A step is cut short when half its scores fail, and at least this many.
        read: Takes the figure from a row of the scores table.
        error: The latest error among the scores.
    """

    session: Session
    plan: Plan
    purpose: Purpose
    reference: str | None = None
    fewest_failures: int = 1
    read: Callable[[dict[str, Any]], float] = itemgetter("score")
    error: str | None = None

    def scores(self, trials: Sequence[Trial]) -> list[dict[str, float]]:
        """Each trial's scores by name. A failed one is NaN, and one that does not apply is left out."""
        if not trials:
            return []
        cases = {case["case_id"]: case for case in self.plan.cases}
        # Each trial is a unit of its own, as a unit starts only when the worst cost of all its calls fits the budget.
        work: dict[tuple[str, bool], tuple[Plan, list[Unit]]] = {}
        for trial in trials:
            key = (trial.version, trial.sample == "0")
            if key not in work:
                work[key] = self._plan_of(trial), []
            work[key][1].append(Unit(cases[trial.case_id], trial.repeat, trial.sample))
        self.session.run_plans(list(work.values()), self.purpose)
        scores: dict[tuple[str, str, int], dict[str, float]] = {
            (trial.version, trial.case_id, trial.repeat): {} for trial in trials
        }
        errors = []
        for (version, _), (plan, units) in work.items():
            for row in self.session.rows(plan, units)["scores"]:
                if row["variant"] != version or row["status"] == "not_applicable":
                    continue
                if row["status"] == "not_run":
                    raise CutShort(row["error"])
                score = self.read(row) if row["status"] == "ok" else math.nan
                scores[version, row["case_id"], row["repeat"]][row["scorer"]] = score
                if row["status"] == "error":
                    errors.append(row["error"])
                    self.error = row["error"]
        if len(errors) >= max(self.fewest_failures, sum(map(len, scores.values())) / 2):
            raise CutShort(errors[0])
        return list(scores.values())

    def _plan_of(self, trial: Trial) -> Plan:
        variants = {self.reference: self.plan.variants[self.reference]} if self.reference else {}
        variants[trial.version] = trial.prompt
        plan = replace(self.plan, variants=variants, used_columns=self.plan.variables)
        return plan if trial.sample == "0" else plan.with_variations()
