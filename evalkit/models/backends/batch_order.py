"""The note that the cache keeps of a batch, in any protocol, from before it is placed until the run has ended."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from datetime import date
from statistics import fmean
from typing import Any, NotRequired, TypedDict

from evalkit.core.errors import Failure
from evalkit.models import prices
from evalkit.models.backends.live import Live
from evalkit.models.cache import BATCH_NOTE, Cache, today
from evalkit.models.model import Model
from evalkit.models.request import CallError, Reply, Request
from evalkit.models.worst_case import FIRST_LIMIT

MOST_LINES = 50_000
MOST_BYTES = 200_000_000
_KEPT_DAYS = 31  # A batch ends within a day, and the provider keeps its results for 30 more.
Outcomes = dict[str, Reply | Failure]  # By the name of the request.


class Order(TypedDict):
    """One batch, as the cache holds it. These keys are the stored format."""

    tag: str  # Our own name for it. OpenAI keeps it in the batch's metadata.
    id: str | None  # None until the provider has confirmed it.
    names: list[str]  # Of its requests.
    day: str
    worst: float  # The most that one of its requests can cost, on average.
    collected: list[str]  # The requests whose outcome some command has read.
    limits: NotRequired[dict[str, int]]  # The token limits that a budget gave its requests.
    file: NotRequired[str]  # These three are for Chat Completions.
    dialect: NotRequired[dict[str, Any]]
    bytes: NotRequired[int]
    handle: NotRequired[dict[str, Any]]  # In any other protocol, pydantic-ai's record of it.


class Lost(Exception):
    """The provider does not show a batch that is on order."""


class BatchApi(ABC):
    """How one protocol places and collects the orders of one model. Any method can raise CallError."""

    def __init__(self, live: Live, cache: Cache, model: Model) -> None:
        self.queue_is_full = False
        self.room: dict[str, Any] | None = None  # Set once the provider's queue has refused a lone order.
        self._live = live
        self._cache = cache
        self._model = model

    async def orders(self, requests: dict[str, Request]) -> list[Order]:
        """The orders that hold these requests, with new ones for those not yet ordered."""
        noted = [order for order in self._cache.notes(BATCH_NOTE).values() if requests.keys() & order["names"]]
        orders = [order for order in noted if order["id"] or await self._confirm(order)]
        ordered = {name for order in orders for name in order["names"]}
        rest = {name: request for name, request in requests.items() if name not in ordered}
        return orders + await self._order(rest, others_are_open=bool(orders))

    @abstractmethod
    async def _confirm(self, order: Order) -> bool:
        """Whether an order whose confirmation never came is now placed."""

    @abstractmethod
    async def _order(self, requests: dict[str, Request], others_are_open: bool) -> list[Order]: ...

    @abstractmethod
    async def collect(self, order: Order, wanted: dict[str, Request]) -> Outcomes:
        """An outcome for each wanted request of the order, or nothing while it is under way."""

    def note(self, order: Order) -> None:
        self._cache.set_note(BATCH_NOTE + order["tag"], order)

    def _drop(self, order: Order) -> None:
        self._cache.set_note(BATCH_NOTE + order["tag"], None)


def new_order(requests: Mapping[str, Request]) -> Order:
    worst = (prices.ceiling(one.model, one.size, one.max_tokens or FIRST_LIMIT) or 0 for one in requests.values())
    return Order(
        tag=uuid.uuid4().hex,
        id=None,
        names=list(requests),
        day=today(),
        worst=fmean(worst),
        collected=[],
        limits={name: request.limit for name, request in requests.items() if request.limit},
    )


def raise_unless_expired(order: Order) -> None:
    """After an HTTP 404, which a batch also gives under another project's key."""
    if (date.today() - date.fromisoformat(order["day"])).days <= _KEPT_DAYS:
        raise Lost(order["id"]) from None


def not_answered(was_cancelled: bool) -> CallError:
    if was_cancelled:
        return CallError("batch_cancelled", "the batch was cancelled before this request ran")
    return CallError("batch_expired", "the batch ended without a reply to this request", "retry")


def split(sizes: Mapping[str, int], most_bytes: int = MOST_BYTES) -> Iterator[list[str]]:
    """The names of requests, in groups that each fit one batch."""
    names: list[str] = []
    total = 0
    for name, size in sizes.items():
        if names and (len(names) == MOST_LINES or total + size > most_bytes):
            yield names
            names, total = [], 0
        names.append(name)
        total += size
    if names:
        yield names
