"""The answer to "do I ship it?", as data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from evalkit.analysis.decision import wording
from evalkit.analysis.decision.check import WORST_FIRST, Check, Status, worst_status
from evalkit.analysis.decision.rechecks import Rechecked
from evalkit.analysis.decision.standing import Advice, Standing
from evalkit.core.text import plural, some

_CHECK_COLUMNS = ["rule", "variant", "scorer", "status", "message"]
_EXIT_CODES = {"passed": 0, "failed": 1, "undecided": 2}
_MOST_OTHERS = 6


@dataclass(frozen=True, repr=False, eq=False)
class Decision:
    """What to do with the edit, and why. It is `run.decision`.

    `advice` weighs all that the run knows. `verdict` and `exit_code` are the gate's alone. The decision is true only
    if the gate passed and the advice is `ship` or `no_harm_found`.
    """

    baseline: str
    headline: str
    standings: list[Standing]  # Every variant, the best first.
    rechecked: list[Rechecked]
    notes: list[str]  # What the gate did not look at.
    warnings: list[str]  # What may make the scores themselves mislead.
    is_gate: bool  # False where the suite has no gate, and the standard rules only advise.
    run_status: str
    baseline_is_retired: bool  # Its model no longer answers.

    @property
    def candidates(self) -> list[Standing]:
        return [standing for standing in self.standings if not standing.is_baseline]

    @property
    def leader(self) -> Standing:
        """The variant that the opening sentence is about: the best, unless it is no gain and another fails a gate."""
        if self.is_gate and self.advice == "no_harm_found":
            return min(self.candidates, key=lambda standing: WORST_FIRST.index(worst_status(standing.checks)))
        return self.candidates[0]

    @property
    def others(self) -> list[Standing]:
        leader = self.leader
        return [standing for standing in self.candidates if standing is not leader]

    @property
    def advice(self) -> Advice:
        """`ship`, `no_harm_found`, `hold` or `unsure`, for the best variant."""
        return self.candidates[0].advice

    @property
    def pick(self) -> str | None:
        """The variant to take. None unless the advice is `ship`."""
        return self.leader.variant if self.advice == "ship" else None

    @property
    def cheapest(self) -> str | None:
        """The cheapest variant that passes a `margin` rule and every other rule. Its price must be known."""
        proven = [each for each in self.candidates if each.passes_margin and not math.isnan(each.cost_usd)]
        return min(proven, key=lambda standing: standing.cost_usd).variant if proven else None

    @property
    def rule_checks(self) -> list[Check]:
        """Failures first. A check of the whole run stands once."""
        checks = dict.fromkeys(check for standing in self.standings for check in standing.checks)
        return sorted(checks, key=lambda check: WORST_FIRST.index(check.status))

    @property
    def verdict(self) -> Status:
        """The gate's: `passed`, `failed` or `undecided`. One variant that fails a rule fails the gate."""
        return worst_status(self.rule_checks)

    @property
    def exit_code(self) -> int:
        """0 passed, 1 failed, 2 no decision, 3 waiting for a batch."""
        return 3 if self.run_status == "waiting" else _EXIT_CODES[self.verdict]

    @property
    def gate_line(self) -> str:
        if self.verdict == "passed" and self.advice == "unsure":
            return "No rule failed, so the gate does not block this."
        return f"Gate {self.verdict}."

    @property
    def sentence(self) -> str:
        """The sentence that every screen opens with."""
        return f"{self.leader.lead}: {self.evidence}."

    @property
    def evidence(self) -> str:
        """What follows the sentence's colon. Another variant that keeps the gate from passing stands here too."""
        clauses, others = [wording.evidence(self.leader)], self.others
        if held := [each.variant for each in others if each.advice == "hold"]:
            clauses.append(f"hold {some(held, 3)}{' too' if self.leader.advice == 'hold' else ''}")
        undecided = [each.variant for each in others if each.advice == "unsure" and each.undecided]
        if undecided and self.leader.advice != "unsure":
            clauses.append(f"not sure about {some(undecided, 3)}")
        if self.leader.advice != self.advice:
            clauses.append(f"no harm found in {self.candidates[0].variant}")
        return "; ".join(clauses)

    @property
    def reasons(self) -> list[str]:
        """Sentences, the most important first."""
        return list(dict.fromkeys(self._reasons()))

    def _reasons(self) -> Iterator[str]:
        leader, others = self.leader, self.others
        yield from wording.findings(leader, self.headline)
        for standing in (leader, *(each for each in self.standings if each.is_baseline)):
            yield from wording.failed_answers(standing)
        if self.baseline_is_retired:
            yield f"The model of {self.baseline} no longer answers, so this is decided on its cached answers."
        if self.advice == "ship":  # Where no harm is found, this is in the opening sentence.
            yield f"{self.could_miss}."
        yield from wording.costs(leader)
        for each in self.candidates:
            if each.variant == self.cheapest and others:
                yield f"The cheapest variant that is {wording.within_margin(each)} is {each.variant}."
        for each in others[:_MOST_OTHERS]:
            opening = f"{each.variant} could ship too" if each.advice == "ship" else each.lead
            yield f"{opening}: {wording.evidence(each)}."
        if len(others) > _MOST_OTHERS:
            yield f"The table has {plural(len(others) - _MOST_OTHERS, 'more variant')}."

    @property
    def could_miss(self) -> str:
        """What harm these cases could have missed. Empty unless the advice is `ship` or `no_harm_found`."""
        return wording.could_miss(self.candidates[0])

    @property
    def variants(self) -> pd.DataFrame:
        """A row for each variant, the best first: its advice, cost, latency and means."""
        table = pd.DataFrame(
            [(each.variant, each.label, each.cost_usd, each.latency_p95_s) for each in self.standings],
            columns=["variant", "advice", "cost_per_answer_usd", "latency_p95_s"],
        )
        means = pd.DataFrame([each.means for each in self.standings])
        return table.join(means.rename(columns={name: f"{name}_mean" for name in table.columns}))

    @property
    def checks(self) -> pd.DataFrame:
        """A row for each rule, variant and scorer, with its `status` and `message`; failures first."""
        return pd.DataFrame(self.rule_checks)[_CHECK_COLUMNS]

    def to_dict(self) -> dict[str, Any]:
        """What `evalkit gate --json` prints."""
        names = ("advice", "pick", "cheapest", "sentence", "reasons", "warnings", "verdict", "exit_code")
        return {name: getattr(self, name) for name in names}

    def __bool__(self) -> bool:
        return self.exit_code == 0 and self.advice in ("ship", "no_harm_found")

    def __repr__(self) -> str:
        reasons = self.reasons
        lines = [self.sentence, *(f"- {reason}" for reason in reasons)]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        lines += ["", self.gate_line]
        lines += [f"  {check.status:<9}  {check.message}" for check in self.rule_checks if check.message not in reasons]
        return "\n".join([*lines, *self.notes])
