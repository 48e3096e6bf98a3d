"""Has the provider cache what many requests start with, so that it is paid for in full only once.

OpenAI since GPT-5.6, and Claude, charge more for writing their cache, and read it only up to a mark that we set.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from evalkit.core.content import as_parts
from evalkit.core.text import to_json
from evalkit.core.transcript import Message
from evalkit.models.model import Model
from evalkit.models.providers import is_recent_gpt
from evalkit.models.request import CallError, Reply, Request

FEWEST_CACHED_TOKENS = 1024
CLAUDE_MARK = {"cache_control": {"type": "ephemeral"}}
_FEWEST_BYTES = 3 * FEWEST_CACHED_TOKENS


class Prefix(NamedTuple):
    """A request's tools, schema and first few messages."""

    identity: int
    messages: int
    size: int  # Bytes.


def prefixes_of(request: Request) -> list[Prefix]:
    """What other requests may share, if it is long enough: the instructions, and then all but the last message."""
    if request.task != "chat" or request.size < _FEWEST_BYTES:
        return []
    model, messages = request.model, request.messages
    roles = [message.get("role") for message in messages]
    instructions = next((place for place, role in enumerate(roles) if role not in ("system", "developer")), 0)
    ends = {instructions} if "tool" in roles else {instructions, len(messages) - 1}
    texts = {end: to_json([request.extra, request.schema, messages[:end]]).encode() for end in sorted(ends - {0})}
    found = [Prefix(hash((model.base_url, model.model, text)), end, len(text)) for end, text in texts.items()]
    return [prefix for prefix in found if prefix.size >= _FEWEST_BYTES]


def shared_prefix(candidates: list[Prefix], uses: Counter[int]) -> Prefix | None:
    """The one that the most requests start with, and of those the longest."""
    best = max(candidates, key=lambda prefix: (uses[prefix.identity], prefix.messages), default=None)
    return best if best and uses[best.identity] > 1 else None


def is_claude(model: Model) -> bool:
    return model.provider == "anthropic" or "claude" in model.model.lower()


def takes_marks(model: Model) -> bool:
    """Whether the model is known to need marks, and the user has not taken charge of them."""
    if model.backend == "local" or any("cache" in name and name != "prompt_cache_key" for name in model.params):
        return False
    pays_for_writes = model.price is not None and model.price.cache_write is not None
    is_marked_protocol = model.provider in (None, "openai-responses", "anthropic")
    return is_marked_protocol and (is_claude(model) or is_recent_gpt(model.model) or pays_for_writes)


def with_mark(messages: list[Message], shared: int, mark: dict[str, Any]) -> list[Message]:
    """The messages with `mark` on the last part of the shared ones. Not every protocol can mark an assistant's."""
    for place in reversed(range(shared)):
        *parts, last = as_parts(messages[place].get("content")) or [None]
        if messages[place].get("role") != "assistant" and isinstance(last, dict) and last.get("type") == "text":
            return [*messages[:place], messages[place] | {"content": [*parts, mark | last]}, *messages[place + 1 :]]
    return messages


def may_refuse_marks(error: CallError) -> bool:
    """Servers word this in any way, and some crash. A reply to the same request without the marks will prove it."""
    names_a_mark = "prompt_cache" in error.message or "cache_control" in error.message
    return error.action != "resend" and (error.kind == "bad_request" or names_a_mark)


class Prefixes:
    """Marks a prefix that several requests have. The first goes alone, so that the others find it in the cache."""

    def __init__(self) -> None:
        self.foreseen: Counter[int] = Counter()  # How many requests of the estimate start with each prefix.
        self._sent: Counter[int] = Counter()
        self._warm: dict[int, asyncio.Event] = {}
        self._needs_marks: dict[Hashable, bool] = {}  # By model, where its replies have shown it.

    @asynccontextmanager
    async def marked(self, request: Request) -> AsyncIterator[Request]:
        """The request to send, once its turn has come."""
        model = request.model
        if request.size < _FEWEST_BYTES or not self._needs_marks.get(_name(model), takes_marks(model)):
            yield request
            return
        candidates = prefixes_of(request)
        self._sent.update(prefix.identity for prefix in candidates)
        prefix = shared_prefix(candidates, self.foreseen) or shared_prefix(candidates, self._sent)
        if prefix is None or model.backend != "live":
            yield replace(request, shared=prefix.messages if prefix else 0)
            return
        is_first = prefix.identity not in self._warm
        warm = self._warm.setdefault(prefix.identity, asyncio.Event())
        try:
            if not is_first:
                await warm.wait()
            yield replace(request, shared=prefix.messages) if self._needs_marks.get(_name(model), True) else request
        finally:
            if is_first:
                warm.set()

    def observe(self, request: Request, reply: Reply, marks_were_refused: bool) -> None:
        """An alias or a deployment shows by its bill that it needs marks."""
        model = request.model
        if marks_were_refused:
            self._needs_marks[_name(model)] = False
        elif reply.usage and reply.usage.cache_written and model.provider is None and "cache" not in str(model.params):
            self._needs_marks.setdefault(_name(model), True)


def _name(model: Model) -> Hashable:
    return (model.base_url, model.provider, model.model)
