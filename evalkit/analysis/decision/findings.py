"""All that the rules found in a run, and the advice and exit code that follow. `Decision` adds the words."""

import math
from dataclasses import dataclass

from evalkit.analysis.decision.check import WORST_FIRST, Check, Status, worst_status
from evalkit.analysis.decision.checks import Rechecked
from evalkit.analysis.decision.standing import Advice, Standing
from evalkit.core.scale import Scale

_EXIT_CODES = {"passed": 0, "failed": 1, "undecided": 2}


@dataclass(frozen=True, repr=False, eq=False)
class Findings:
    baseline: str
    scales: dict[str, Scale]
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
