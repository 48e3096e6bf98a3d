"""One request, from its first attempt to its last."""

from collections import Counter
from dataclasses import dataclass, field

from evalkit.models.ledger import Caller
from evalkit.models.token_limit import TokenLimit


@dataclass(eq=False)
class Call:
    caller: Caller
    key: str
    must_be_fresh: bool  # A reply from a gateway's own cache will not do.
    attempt: int = 0
    limit: TokenLimit | None = None
    marks_were_refused: bool = False
    errors: Counter[str] = field(default_factory=Counter)  # By action.
    faults: int = 0  # Server errors that count against its retries.
    sent_at: float = 0.0
    failed_at: float = 0.0

    @property
    def name(self) -> str:
        """Of this attempt, in this command and in later ones."""
        return f"{self.key}-{self.attempt}"
