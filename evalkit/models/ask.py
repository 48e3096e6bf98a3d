"""The `ask` parameter, through which a scorer or variant calls models with the cache, the budget and the ledger."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from evalkit.core.case import Case
from evalkit.core.content import texts_in
from evalkit.core.errors import EvalkitError, Failure, NotRun
from evalkit.core.text import to_json
from evalkit.core.transcript import Message
from evalkit.models.budget import Hold
from evalkit.models.cache import Cache
from evalkit.models.client import BoundClient, Client
from evalkit.models.forecast import UNWRITTEN, Forecast
from evalkit.models.json_reply import read_fitting
from evalkit.models.model import Model
from evalkit.models.request import Reply, Request
from evalkit.models.scope import Scope
from evalkit.models.user_code import supervised

T = TypeVar("T")
_CHANCE = 0.4  # The guessed chance that an optional call is made, until a run has shown it.


@dataclass
class Ask:
    """The way to models for one answer or one score.

    `scope` looks up the names that the user's code gives. A built-in gets none, as its names are already looked up.
    """

    llm: BoundClient | Forecast
    scope: Scope | None = None
    replies: list[Reply] = field(default_factory=list, repr=False)
    _not_run: NotRun | None = None
    _limit: asyncio.Timeout | None = None  # The time limit of the user's function, which stands still during calls.
    _seconds_left: float = 0.0
    _waiting: int = 0

    async def __call__(
        self, model: str | Model, prompt: str | list[Message], schema: dict[str, Any] | None = None
    ) -> Any:
        """The model's text or, with a JSON Schema, the object that it wrote."""
        model = Model(model) if isinstance(model, str) else model
        if self.scope is not None:
            model = self.scope.model(model)
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not (isinstance(messages, list) and messages and all(isinstance(each, dict) for each in messages)):
            raise EvalkitError("ask takes a text, or a list of messages with role and content.")
        with self.waiting():
            if schema is None:
                return await self.send(Request(model, messages), self._text)
            shown = "\n".join(texts_in(messages))
            request = Request(model, _with_schema(messages, schema), schema=schema)
            return await self.send(request, lambda reply: read_fitting(reply, schema, shown))

    def _text(self, reply: Reply) -> str:
        return reply.text

    async def send(
        self,
        request: Request,
        parse: Callable[[Reply], T],
        guess: Callable[[Reply], T] | None = None,
        optional: bool = False,
        **booking: Any,
    ) -> T:
        """The parsed reply to a request of the caller's own making.

        Args:
            guess: In a rehearsal, reads a reply that is yet to be written, in the way that leads to the most calls.
            optional: Whether this call is made only because an earlier reply found a problem.
            booking: Another `stage`, `round` or `sample` for this call.
        """
        if optional and isinstance(self.llm, Forecast) and self.guessed:
            self.llm = self.llm.booked_to(likely=self.llm.likely * _CHANCE)
        llm = self.llm.booked_to(**booking) if booking else self.llm
        return await llm.ask(request, parse=self._noting(parse), guess=guess and self._noting(guess))

    def _noting(self, read: Callable[[Reply], T]) -> Callable[[Reply], T]:
        def noted(reply: Reply) -> T:
            self.replies.append(reply)
            return read(reply)

        return noted

    @property
    def guessed(self) -> bool:
        """Whether a rehearsal has gone on past a reply that is yet to be written."""
        return any(reply.finish_reason == UNWRITTEN for reply in self.replies)

    @property
    def seconds(self) -> float:
        """How long the replies took when they were made, which the cache does not shorten."""
        return sum(reply.latency_s or 0 for reply in self.replies)

    async def lend_to(
        self, function: Callable[..., Awaitable[T]], *arguments: Any, keys: dict[str, Any], timeout: float
    ) -> tuple[T, float]:
        """Run the user's function with this `ask`. Gives what it returned and the seconds that it took.

        A call that was never made, as for lack of budget, voids the result even if the function caught the error.
        """
        try:
            async with supervised(timeout) as self._limit:
                result = await function(*arguments, **keys, ask=self)
                seconds_left = (self._limit.when() or 0) - monotonic()
        except Failure as failure:
            raise self._not_run or failure from None
        finally:
            self._limit = None
        if self._not_run is not None:
            raise self._not_run
        return result, (0 if self._waiting else timeout - seconds_left) + self.seconds

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Marks a wait for models. Rate limits and batches can make it long, so the function's clock is stopped."""
        if self._limit and not self._waiting and not self._limit.expired():
            self._seconds_left = (self._limit.when() or 0) - monotonic()
            self._limit.reschedule(None)
        self._waiting += 1
        try:
            yield
        except NotRun as not_run:
            self._not_run = not_run
            raise
        finally:
            self._waiting -= 1
            if self._limit and not self._waiting and not self._limit.expired():
                self._limit.reschedule(monotonic() + self._seconds_left)


def _with_schema(messages: list[Message], schema: dict[str, Any]) -> list[Message]:
    """The schema goes in words too, as not every server has structured output."""
    form = f"Reply with one JSON object and nothing else. It must fit this JSON Schema: {to_json(schema)}"
    first = messages[0]
    if first.get("role") in ("system", "developer") and isinstance(first.get("content"), str):
        return [first | {"content": f"{first['content']}\n\n{form}"}, *messages[1:]]
    return [{"role": "system", "content": form}, *messages]


def as_case(cells: Mapping[str, Any]) -> Case:
    """A dict that the user gave to `score` or `generate`, with the columns that every case has."""
    if not isinstance(cells, Mapping):
        raise EvalkitError(f"a case is a dict, such as {{'input': ..., 'expected': ...}}, not {cells!r:.40}.")
    if isinstance(cells, Case) and "case_id" in cells:
        return cells
    case = Case(cells)
    for column in ("case_id", "input", "context", "expected"):
        case[column] = case.get(column)
    return case


async def outside_a_run(
    job: Callable[[BoundClient, Scope], Awaitable[T]], cache: bool | str | os.PathLike[str] = True
) -> T:
    """Perform one job with a client of its own, and the cache of the working directory. A Failure becomes an error."""
    scope = Scope(Path())
    path = Path(".evalkit/cache.db" if isinstance(cache, bool) else cache)
    with closing(Cache(path, reuse=cache is not False)) as opened:
        client = Client(opened, scope.environment)
        try:
            return await job(BoundClient(client, "0", hold=Hold(), case_id="", variant="", repeat=0), scope)
        except Failure as failure:
            raise EvalkitError(str(failure)) from None
        finally:
            await client.close()
