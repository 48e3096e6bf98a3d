"""The answer to "do I ship it?", as data."""

from typing import Any

import pandas as pd

from evalkit.analysis.decision import wording
from evalkit.analysis.decision.findings import Findings

_CHECK_COLUMNS = ["rule", "variant", "scorer", "status", "message"]


class Decision(Findings):
    """What to do with the edit, and why. It is `run.decision`.

    `advice` weighs all that the run knows. `verdict` and `exit_code` are the gate's alone. The decision is true only
    if the gate passed and the advice is `ship` or `no_harm_found`.
    """

    @property
    def sentence(self) -> str:
        """The sentence that every screen opens with."""
        return wording.sentence(self)

    @property
    def reasons(self) -> list[str]:
        """Sentences, the most important first."""
        return wording.reasons(self)

    @property
    def could_miss(self) -> str:
        """What harm these cases could have missed. Empty unless the advice is `ship` or `no_harm_found`."""
        return wording.could_miss(self.leader)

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
        lines += ["", wording.gate_line(self)]
        lines += [f"  {check.status:<9}  {check.message}" for check in self.rule_checks if check.message not in reasons]
        return "\n".join([*lines, *self.notes])
