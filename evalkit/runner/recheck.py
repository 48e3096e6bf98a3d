"""Fresh samples of the cases that the gate suspects."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.failing_cases import failing_cases
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.instruction_checks import losses
from evalkit.analysis.decision.rechecks import (
    CRASHED,
    FIRST_LOOK,
    POOLED,
    SAMPLES,
    UNVARIED,
    VARIED,
    RecheckSamples,
    State,
    Suspect,
)
from evalkit.analysis.decision.silence import silent_cases
from evalkit.analysis.decision.soundness import unanswered_pairs
from evalkit.analysis.instructions import instruction_scorers
from evalkit.core.answer import Answer
from evalkit.core.errors import Failure
from evalkit.data import storage
from evalkit.data.storage import RunData
from evalkit.runner.plan import Plan
from evalkit.runner.session import Session
from evalkit.runner.units import Unit
from evalkit.variants.variation import can_vary

_Reader = Callable[[pd.DataFrame], pd.DataFrame]
_WAVE = 10  # Cases rechecked together. Once the gate has failed, later waves are not paid for.


def recheck(plan: Plan, data: RunData, session: Session) -> pd.DataFrame:
    gated = GatedRun(Paired(data), plan.gate)
    sampler = _Sampler(plan, data, session)
    for variant in gated.variants if plan.rechecks else []:
        for scorer in gated.scorers:
            sampler.settle_cases(gated, scorer, variant)
            if gated.paired.variants and scorer in instruction_scorers(data):
                sampler.settle_instructions(gated, scorer, variant)
        for scorer, silent in silent_cases(gated, variant):
            sampler.settle_cases(silent.gated(), scorer, variant, silent.scored)
        for scorer, failing in failing_cases(gated):
            sampler.settle_cases(failing.gated(), scorer, variant, failing.scored)
        unanswered = gated.unanswered(sampler.baseline, variant)
        sampler.retry(unanswered[unanswered["kind"] == CRASHED], [sampler.baseline])
        sampler.retry(unanswered_pairs(gated, variant), [sampler.baseline, variant])
    table = sampler.table()
    for pending in table["error"][storage.error_kinds(table["error"]) == "batch_pending"][:1]:
        data.info.status = "waiting"
        data.info.message = Failure.from_stored(pending).message
    return table


class _Sampler:
    def __init__(self, plan: Plan, data: RunData, session: Session) -> None:
        self.plan = plan
        self.session = session
        self.scales = data.scales
        self.baseline = data.variants[0]
        self.cases = {case["case_id"]: case for case in plan.cases}
        self.rows: dict[tuple[Any, ...], dict[str, Any]] = {}
        self.answers: dict[tuple[str, int], dict[str, Answer]] = {}  # By case and repeat, then by variant.

    def table(self) -> pd.DataFrame:
        return storage.table("rechecks", list(self.rows.values()))

    def settle_cases(self, gated: GatedRun, scorer: str, variant: str, read: _Reader = lambda rows: rows) -> None:
        """`read` gives the fresh samples the scores that they have in `gated`."""
        suspects = [suspect for suspect in gated.suspects(scorer, variant) if suspect.accepted is None]
        for rule, allowed in (("break", gated.breaks_allowed(scorer)), ("critical", 0)):
            if allowed < math.inf:
                self._settle([suspect for suspect in suspects if suspect.rule == rule], allowed, read)

    def _settle(self, suspects: list[Suspect], allowed: float, read: _Reader) -> None:
        """Sample suspects that share a rule, variant and scorer, until more than `allowed` are confirmed."""
        confirmed = 0
        for start in range(0, len(suspects), _WAVE):
            states = self._sample_wave(suspects[start : start + _WAVE], read)
            confirmed += states.count("confirmed")
            # A whole wave stays open only if the calls keep failing, and further ones would fail too.
            if confirmed > allowed or set(states) == {"open"}:
                break

    def settle_instructions(self, gated: GatedRun, scorer: str, variant: str) -> None:
        """Sample the cases in which an instruction fell, look by look. One call judges all of a case's instructions."""
        plan = self._plan_of((self.baseline, variant), scorer).with_variations()
        fewest = SAMPLES if "batch" in plan.backends else 1  # Each look is a wait.
        while True:  # The samples have the names of a break's, so a case that is both is paid for once.
            due = {
                (case_id, repeat): Unit(self.cases[case_id], repeat, f"recheck-{repeat - SAMPLES}")
                for loss in losses(gated, scorer, variant, self.table())
                if loss.state == "open"
                for case_id in loss.rechecked_cases
                for repeat in POOLED[: max(loss.samples, fewest)]
                if (case_id, variant, repeat, scorer) not in self.rows
            }
            if not due:
                return
            self._sample(plan, list(due.values()))
            if all(self.rows[case_id, variant, repeat, scorer].get("error") for case_id, repeat in due):
                return  # Further calls would fail too.

    def retry(self, failed: pd.DataFrame, sides: list[str]) -> None:
        """Ask again until each of these `failed` scores of the last side comes. That tells a crash from chance."""
        for scorer, case_ids in failed.drop_duplicates("case_id").groupby("scorer")["case_id"]:
            plan, due = self._plan_of(sides, self.scales[str(scorer)].scorer), list(case_ids)
            for repeat in UNVARIED:
                if due:
                    self._sample(plan, [Unit(self.cases[case_id], repeat, f"recheck-{repeat}") for case_id in due])
                due = [case_id for case_id in due if self.rows[case_id, sides[-1], repeat, scorer].get("error")]

    def _plan_of(self, sides: Sequence[str], scorer: str) -> Plan:
        scorers = {scorer: self.plan.scorers[scorer].for_rechecks()}
        variants = {name: self.plan.variants[name] for name in sides}
        return replace(self.plan, variants=variants, scorers=scorers, used_columns=self.plan.variables)

    def _sample_wave(self, suspects: list[Suspect], read: _Reader) -> list[State]:
        """A first look at each suspect, then the rest of its samples if it is still open."""
        first = suspects[0]
        rule, variant, scorer = first.rule, first.variant, first.scorer
        scale = self.scales[scorer]
        sides = (self.baseline, variant) if rule == "break" or scale.unit == "pair" else (variant,)
        plan = self._plan_of(sides, scale.scorer)
        is_varied = rule == "break" and can_vary(plan.variants[variant])
        plan, repeats = (plan.with_variations(), VARIED) if is_varied else (plan, UNVARIED)
        # Such models answer the same request the same way, so the run's own replies will do.
        is_greedy = all(model.backend == "local" and not model.temperature for model in plan.models())
        first_look = SAMPLES if "batch" in plan.backends else FIRST_LOOK
        for step in (repeats[:first_look], repeats[first_look:]):
            fresh = self._samples_of(suspects, read)
            # The samples' names are stable, so a rerun is free and decides the same.
            units = [
                Unit(self.cases[suspect.case_id], repeat, "0" if is_greedy and not is_varied else f"recheck-{repeat}")
                for suspect in suspects
                if fresh.state(suspect, scale) == "open" or (is_varied and not fresh.varied(suspect))
                for repeat in step
            ]
            if units:
                self._sample(plan, units)
        fresh = self._samples_of(suspects, read)
        return [fresh.state(suspect, scale) for suspect in suspects]

    def _samples_of(self, suspects: list[Suspect], read: _Reader) -> RecheckSamples:
        ids = {suspect.case_id for suspect in suspects}
        rows = [row for row in self.rows.values() if row["case_id"] in ids]
        return RecheckSamples(read(storage.table("rechecks", rows)), self.baseline)

    def _sample(self, plan: Plan, units: list[Unit]) -> None:
        for unit in units:  # A case that fell on several scorers is answered once, even with no cache.
            unit.answers = self.answers.setdefault((unit.case["case_id"], unit.repeat), {})
        self.session.run_units(plan, units, "recheck")
        rows = self.session.rows(plan, units)
        outputs = {(row["case_id"], row["variant"], row["repeat"]): row["output"] for row in rows["outputs"]}
        for row in rows["scores"]:
            key = (row["case_id"], row["variant"], row["repeat"])
            self.rows.setdefault((*key, row["scorer"]), row | {"output": outputs[key]})
