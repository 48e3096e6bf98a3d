"""Work that needs models, written once as a generator of calls, then either performed or rehearsed.

The estimate and the budget therefore follow the very code that will run.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

from evalkit.core.errors import Failure
from evalkit.models import BoundClient, Forecast, Reply, Request
from evalkit.models.forecast import UNWRITTEN

T = TypeVar("T")
_CHANCE = 0.4  # The guessed chance that an optional call is made, until a run has shown it.


class Call(NamedTuple):
    stage: str
    round: int
    request: Request
    parse: Callable[[Reply], Any]
    worst: Callable[[Reply], Any]  # For a reply yet to be written: the reading that leads to most further calls.
    optional: bool = False  # An optional call is made only if an earlier reply found a problem.


Steps = Generator[Call, Any, T]


async def perform(steps: Steps[T], llm: BoundClient) -> tuple[T, float]:
    """The result, and the seconds that its replies took when they were made. A Failure is raised in `steps`."""
    seconds = 0.0

    def timed(reply: Reply) -> Any:
        nonlocal seconds
        seconds += reply.latency_s or 0
        return call.parse(reply)

    try:
        call = next(steps)
        while True:
            try:
                value = await llm.booked_to(stage=call.stage, round=call.round).ask(call.request, parse=timed)
            except Failure as failure:
                call = steps.throw(failure)
            else:
                call = steps.send(value)
    except StopIteration as end:
        return end.value, seconds


def rehearse(steps: Steps[T], dry_run: Forecast) -> T | None:
    """Note every call that could be made. Gives the result if the cache settles it."""
    likely, guessed = 1.0, False
    try:
        call = next(steps)
        while True:
            likely *= _CHANCE if guessed and call.optional else 1
            reply = dry_run.booked_to(stage=call.stage, round=call.round).call(call.request, likely=likely)
            unwritten = reply.finish_reason == UNWRITTEN
            guessed = guessed or unwritten
            call = steps.send(call.worst(reply) if unwritten else call.parse(reply))
    except StopIteration as end:
        return None if guessed else end.value
    except Failure:  # The run will meet it too, and store it.
        return None
