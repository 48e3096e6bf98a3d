"""A rehearsal: a job runs as usual, but its calls are only listed, and no model is called."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

from evalkit.core.errors import Failure, NotRun
from evalkit.models.cache import Cache
from evalkit.models.request import Reply, Request

T = TypeVar("T")
_FILLER = "This stands in for a reply that is yet to be written. "
UNWRITTEN = "unwritten"


class Unwritten(NotRun):
    """In a rehearsal, the job needs a reply that is yet to be written."""

    def __init__(self) -> None:
        super().__init__(UNWRITTEN, "this is a rehearsal")


class CallCount(NamedTuple):
    """How many calls the rest of a conversation may take. `usual` is a guess, until a run has shown it."""

    fewest: int
    usual: int
    most: int


class Planned(NamedTuple):
    """A call that the cache cannot answer."""

    request: Request
    key: str
    role: str
    stage: str
    likely: float  # The share of such calls that are really made, before any run has shown it.
    series: CallCount | None = None  # Set where it is the first of several calls, each longer than the last.


def role(stage: str, scorer: str | None, round: int, model: str, variant: str) -> str:
    """A name for a group of calls whose replies have similar lengths. It is stored in run.json."""
    return f"{stage}|{scorer or ''}|{round}|{model}|{variant}"


@dataclass(frozen=True)
class Forecast:
    """Stands in for `BoundClient`, and lists the calls without making them. `length` guesses a reply's characters."""

    cache: Cache
    length: Callable[[Planned], int]
    sample: str
    variant: str = ""
    stage: str = "generate"
    scorer: str | None = None
    round: int = 0
    likely: float = 1.0
    unpaid: list[Planned] = field(default_factory=list)
    cached: list[float] = field(default_factory=list)  # For each cache hit, the dollars that are still owed.
    unforeseen: set[str] = field(default_factory=set)  # The user's scorers and variants that take `ask`, by name.

    def booked_to(self, **changes: Any) -> Self:
        """A copy with other labels, whose calls go on the same lists."""
        return replace(self, **changes)

    async def ask(
        self,
        request: Request,
        *,
        parse: Callable[[Reply], T],
        sample: str = "",
        guess: Callable[[Reply], T] | None = None,
    ) -> T:
        """The cached reply, parsed. Any other call is listed, and raises `Unwritten` unless there is a `guess`.

        `guess` reads filler of a plausible length, whose `finish_reason` is UNWRITTEN, so that the job can go on.
        """
        key = request.key(self.sample + sample)
        if (reply := self._cached_reply(key)) is not None:
            try:
                return parse(reply)
            except Failure:  # The run will ask again.
                self.cached.pop()
        planned = Planned(request, key, self._role(request), self.stage, self.likely)
        self.unpaid.append(planned)
        if guess is None:
            raise Unwritten
        return guess(Reply(filler(self.length(planned), key), finish_reason=UNWRITTEN))

    async def together(self, jobs: Iterable[Awaitable[T]]) -> list[T]:
        """One after the other, as nothing here waits."""
        return [await job for job in jobs]

    def recall(self, key: str) -> Reply | None:
        """A result of the user's own code that a run has kept."""
        cached = self.cache.get(key)
        return cached.reply if cached else None

    def expect(self, request: Request, series: CallCount) -> None:
        """List a series of calls that starts with this one, in place of that call alone."""
        if series.most:
            key = request.key(self.sample)
            self.unpaid[:] = [call for call in self.unpaid if call.key != key or call.series]
            self.unpaid.append(Planned(request, key, self._role(request), self.stage, series.usual, series))

    def _role(self, request: Request) -> str:
        return role(self.stage, self.scorer, self.round, request.model.model, self.variant)

    def _cached_reply(self, key: str) -> Reply | None:
        cached = self.cache.get(key)
        if cached is None:
            return None
        self.cached.append((cached.reply.cost_usd or 0.0) if cached.owed else 0.0)
        return cached.reply


def rehearse(job: Coroutine[Any, Any, T]) -> T:
    """The result of a job that was given a `Forecast`. Such a job never waits, so it needs no event loop."""
    try:
        job.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    job.close()
    raise RuntimeError("a rehearsed job may wait only for its Forecast")


def filler(length: int, mark: str) -> str:
    """Text that differs with `mark`, so that calls about two unwritten replies are not taken for one."""
    return (f"{mark[:12]} " + _FILLER * (length // len(_FILLER) + 1))[: max(length, 12)]
