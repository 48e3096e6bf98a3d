"""Scores versions of a prompt on chosen cases, under a run's ledger and budget. Searches over a prompt use this."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

from evalkit.models.ledger import Purpose
from evalkit.runner.plan import Plan
from evalkit.runner.sampling import with_variations
from evalkit.runner.session import Session
from evalkit.runner.units import Unit
from evalkit.variants import BuiltInVariant

Versions = Mapping[str, BuiltInVariant]  # By their names in the ledger.

HOW_TO_GO_ON = "Raise the budget or mend the cause, and run again: replies are cached, so it goes on from here."


class CutShort(Exception):
    """The budget or failed calls left a step without the scores that it needs."""


class Trial(NamedTuple):
    """One answer of one version. `sample` goes into the cache key, so a stable name makes a rerun free."""

    version: str
    case_id: str
    repeat: int
    sample: str


@dataclass
class Probe:
    """Scores versions of a prompt on the cases and scorers of `plan`. The versions replace the plan's variants.

    Attributes:
        purpose: What the calls are booked to in the ledger.
        reference: A version that answers beside every trial, for scorers that compare with a baseline.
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

    def scores(self, versions: Versions, trials: Collection[Trial], vary: bool) -> dict[Trial, dict[str, float]]:
        """Each trial's scores by name. A failed one is NaN, and one that does not apply is left out.

        With `vary`, every sample gets its own neutral variation of the prompts.
        """
        scores: dict[Trial, dict[str, float]] = {trial: {} for trial in trials}
        if not trials:
            return scores
        work = [(with_variations(plan) if vary else plan, units) for plan, units in self._work(versions, trials)]
        self.session.run_plans(work, self.purpose)
        by_row_key = {(trial.version, trial.case_id, trial.repeat): trial for trial in trials}
        errors = []
        for row in (row for plan, units in work for row in self.session.rows(plan, units)["scores"]):
            trial = by_row_key.get((row["variant"], row["case_id"], row["repeat"]))
            if trial is None or row["status"] == "not_applicable":
                continue
            if row["status"] == "not_run":
                raise CutShort(row["error"])
            scores[trial][row["scorer"]] = self.read(row) if row["status"] == "ok" else math.nan
            if row["status"] == "error":
                errors.append(row["error"])
                self.error = row["error"]
        if len(errors) >= max(self.fewest_failures, sum(map(len, scores.values())) / 2):
            raise CutShort(errors[0])
        return scores

    def _work(self, versions: Versions, trials: Collection[Trial]) -> list[tuple[Plan, list[Unit]]]:
        """One unit for each case and sample, and one plan for each set of versions that some units have in common."""
        wanted: dict[tuple[str, int, str], set[str | None]] = defaultdict(lambda: {self.reference})
        for trial in trials:
            wanted[trial.case_id, trial.repeat, trial.sample].add(trial.version)
        cases = {case["case_id"]: case for case in self.plan.cases}
        units: dict[tuple[str, ...], list[Unit]] = defaultdict(list)
        for (case_id, repeat, sample), names in wanted.items():
            units[tuple(name for name in versions if name in names)].append(Unit(cases[case_id], repeat, sample))
        plan = replace(self.plan, used_columns=self.plan.variables)
        return [(replace(plan, variants={name: versions[name] for name in names}), units[names]) for names in units]
