"""One answer checked, and corrected if asked, outside any run."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from evalkit.core.errors import EvalkitError, Failure
from evalkit.data import storage
from evalkit.models import BoundClient, Client
from evalkit.models.budget import Hold
from evalkit.models.cache import Cache
from evalkit.scorers.grounded.correction import Correction
from evalkit.scorers.grounded.steps import Steps, perform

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
        run_columns = ["case_id", "variant", "repeat", "scorer", "purpose"]
        return storage.table(name, self._rows[name]).drop(columns=run_columns, errors="ignore")


async def check_once(steps: Steps[Correction], cache: Cache, environment: dict[str, str], caveat: bool) -> Checked:
    with closing(cache):
        client = Client(cache, environment)
        try:
            correction, _ = await perform(steps, BoundClient(client, Hold(), "0", case_id="", variant="", repeat=0))
        except Failure as failure:
            raise EvalkitError(f"the answer could not be checked. {failure}") from None
        finally:
            await client.close()
    kept = correction.kept
    draft = correction.drafts[kept]
    rows = {
        "claims": [claim.row(kept) for claim in draft.claims],
        "rounds": correction.round_rows(),
        "calls": client.ledger.rows,
    }
    cost = None if client.ledger.unpriced else client.ledger.billed
    return Checked(
        correction.text(caveat), draft.score, draft.reason, [claim.text for claim in draft.failed], kept > 0, cost, rows
    )
