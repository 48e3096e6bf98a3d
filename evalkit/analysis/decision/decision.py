"""The answer to "do I ship it?", as data."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from evalkit.analysis.decision import wording
from evalkit.analysis.decision.check import WORST_FIRST, Check, Status, worst_status
from evalkit.analysis.decision.checks import Rechecked
from evalkit.analysis.decision.standing import Advice, Standing
from evalkit.core.scale import Scale

_EXIT_CODES = {"passed": 0, "failed": 1, "undecided": 2}
_CHECK_COLUMNS = ["rule", "variant", "scorer", "status", "message"]


@dataclass(frozen=True, repr=False, eq=False)
class Decision:
    """What to do with the edit, and why. It is `run.decision`, and it is true only if the gate passed.

    `advice` weighs all the scorers, the gate, cost and failures. `verdict` and `exit_code` are the gate's alone.
    """

    baseline: str
    scales: dict[str, Scale]
    standings: list[Standing]  # Every variant, the best first.
    common_cases: int  # How many cases all the variants have a headline score for.
    rechecked: list[Rechecked]
    notes: list[str]  # What the gate did not look at.
    warnings: list[str]  # What may make the scores themselves mislead.
    is_gate: bool  # False where the suite has no gate, and the standard rules only advise.
    run_status: str

    @property
    def candidates(self) -> list[Standing]:
        return [standing for standing in self.standings if not standing.is_baseline]

    @property
    def leader(self) -> Standing:
        """The variant that the opening sentence is about."""
        return self.candidates[0]

    @property
    def advice(self) -> Advice:
        """`ship`, `no_harm_found`, `hold` or `unsure`."""
        return self.leader.advice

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
    def sentence(self) -> str:
        """The sentence that every screen opens with."""
        return wording.sentence(self)

    @property
    def reasons(self) -> list[str]:
        """Sentences, the weightiest first."""
        return wording.reasons(self)

    @property
    def variants(self) -> pd.DataFrame:
        """A row for each variant, the best first: its advice, cost, latency, and means on the cases that all have."""
        table = pd.DataFrame(
            [(each.variant, each.label, each.cost_usd, each.latency_p95_s) for each in self.standings],
            columns=["variant", "advice", "cost_per_answer_usd", "latency_p95_s"],
        )
        means = pd.DataFrame([each.means for each in self.standings])
        return table.join(means.rename(columns={name: f"{name}_mean" for name in table.columns}))

    @property
    def rule_checks(self) -> list[Check]:
        """Failures first. A check of the whole run stands once."""
        checks = dict.fromkeys(check for standing in self.standings for check in standing.checks)
        return sorted(checks, key=lambda check: WORST_FIRST.index(check.status))

    @property
    def checks(self) -> pd.DataFrame:
        """A row for each rule, variant and scorer, with its `status` and `message`; failures first."""
        return pd.DataFrame(self.rule_checks)[_CHECK_COLUMNS]

    @property
    def verdict(self) -> Status:
        """The gate's: `passed`, `failed` or `undecided`. One variant that fails a rule fails the gate."""
        return worst_status(self.rule_checks)

    @property
    def exit_code(self) -> int:
        """0 passed, 1 failed, 2 no decision, 3 waiting for a batch."""
        return 3 if self.run_status == "waiting" else _EXIT_CODES[self.verdict]

    def to_dict(self) -> dict[str, Any]:
        """What `evalkit gate --json` prints."""
        names = ("advice", "pick", "cheapest", "sentence", "reasons", "warnings", "verdict", "exit_code")
        return {name: getattr(self, name) for name in names}

    def __bool__(self) -> bool:
        return self.exit_code == 0

    def __repr__(self) -> str:
        reasons = self.reasons
        lines = [self.sentence, *(f"- {reason}" for reason in reasons)]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        lines += ["", wording.gate_line(self)]
        lines += [f"  {check.status:<9}  {check.message}" for check in self.rule_checks if check.message not in reasons]
        return "\n".join([*lines, *self.notes])
