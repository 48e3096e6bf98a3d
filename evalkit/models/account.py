"""What a run has spent. A batch run takes several commands, and each counts all that the earlier ones paid or ordered.

In such a run, every reply is `owed` in the cache until a stored run has shown it as billed.
"""

from typing import NamedTuple

from evalkit.models.cache import Cache


class Reserve(NamedTuple):
    """What is set aside for one call."""

    usd: float
    tokens: int | None = None  # The reply that it pays for, where the model has no max_tokens.
    had_to_wait: bool = False


class Account:
    def __init__(self, cache: Cache) -> None:
        self.spent = 0.0
        self.units = 0  # Admitted in this command.
        self.owed: set[str] = set()  # Cache keys of the replies that this run must show as billed.
        self.is_batch_run = False
        self.was_carried_over = False
        self._cache = cache
        self._note: str | None = None  # Where it is kept for the next command.
        self._begun = 0  # The most units that an earlier command admitted.
        self._ordered: dict[str, Reserve] = {}  # By name: the batch requests that `spent` includes.

    @property
    def has_orders_to_collect(self) -> bool:
        return self.units < self._begun

    def carry_over(self, run: str) -> None:
        if self._note is not None:
            return
        self._note = f"account:{run}"
        if stored := self._cache.note(self._note):
            self.was_carried_over = True
            self.spent += stored["spent"]
            self._begun = stored["units"]
            self._ordered = {name: Reserve(*reserve) for name, reserve in stored["ordered"].items()}
            # After a kill it would be out of date. The next command then counts the owed replies.
            self._cache.set_note(self._note, None)

    def note_order(self, name: str, reserve: Reserve, cost: float | None, is_pending: bool) -> None:
        """After the call of a batch request has ended. The next command may meet that request again."""
        if is_pending:
            self.spent += reserve.usd
        if usd := reserve.usd if is_pending or cost is None else cost:
            self._ordered[name] = Reserve(usd, reserve.tokens)

    def take_order(self, name: str) -> Reserve | None:
        """What was set aside for a request that is already ordered. It leaves `spent`, as it is in flight again."""
        if ordered := self._ordered.pop(name, None):
            self.spent -= ordered.usd
        return ordered

    def keep(self) -> None:
        if self._note is not None:
            stored = {"spent": self.spent, "units": max(self.units, self._begun), "ordered": self._ordered}
            self._cache.set_note(self._note, stored)

    def settle(self) -> None:
        """The run is stored, and waits for no batch."""
        for key in self.owed:
            self._cache.queue("UPDATE replies SET owed = 0 WHERE key = ?", key)
        if self._note is not None:
            self._cache.set_note(self._note, None)
