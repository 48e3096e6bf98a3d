"""The note that the cache keeps of a batch, in any protocol, from before it is placed until the run has ended."""

import uuid
from collections.abc import Iterator, Mapping
from datetime import date
from statistics import fmean
from typing import Any, NotRequired, TypedDict

from evalkit.models import prices
from evalkit.models.budget import FIRST_LIMIT
from evalkit.models.request import CallError, Request

MOST_LINES = 50_000
MOST_BYTES = 200_000_000
_KEPT_DAYS = 31  # A batch ends within a day, and the provider keeps its results for 30 more.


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


def new_order(requests: Mapping[str, Request]) -> Order:
    worst = (prices.ceiling(one.model, one.size, one.max_tokens or FIRST_LIMIT) or 0 for one in requests.values())
    return Order(
        tag=uuid.uuid4().hex,
        id=None,
        names=list(requests),
        day=str(date.today()),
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
