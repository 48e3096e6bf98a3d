"""One answer checked, and corrected if asked, outside any run."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from evalkit.data.run_tables import table
from evalkit.models import Client
from evalkit.scorers.grounded.correction import Correction

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Checked:
    """`text` is the answer to give: the best draft, then what could not be verified if a corrector was used."""

    text: str
    score: float
    reason: str
    unverified: list[str]  # The claims in `text` that failed.
    corrected: bool
    cost_usd: float | None  # What this call paid. None if a price is unknown.
    _rows: dict[str, list[dict[str, Any]]] = field(repr=False)

    @property
    def claims(self) -> "pd.DataFrame":
        """The claims of the draft that was kept."""
        return self._table("claims")

    @property
    def rounds(self) -> "pd.DataFrame":
        return self._table("rounds")

    @property
    def calls(self) -> "pd.DataFrame":
        return self._table("calls")

    def _table(self, name: str) -> "pd.DataFrame":
        run_columns = ["case_id", "variant", "repeat", "scorer", "purpose", "turn"]
        return table(name, self._rows[name]).drop(columns=run_columns, errors="ignore")


def checked(correction: Correction, client: Client, caveat: bool) -> Checked:
    kept = correction.kept
    draft = correction.drafts[kept]
    rows = {
        "claims": [claim.row(kept) for claim in draft.claims],
        "rounds": correction.round_rows(),
        "calls": client.calls,
    }
    cost = client.spend.total
    return Checked(
        correction.text(caveat), draft.score, draft.reason, [claim.text for claim in draft.failed], kept > 0, cost, rows
    )
