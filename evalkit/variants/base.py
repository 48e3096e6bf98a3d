"""What a suite does with a variant, besides calling its `generate`."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.loop import block_on
from evalkit.models import Message, Scope
from evalkit.models.ask import Ask, as_case, outside_a_run
from evalkit.variants.variant import Variant

# What a suite takes as a variant: an instance, a subclass, a plain function, or the keys of the suite file.
VariantLike = Variant | Callable[..., Any] | Mapping[str, Any]


class BuiltInVariant(Variant):
    """A variant that a suite can run as it is. A user's Variant runs inside a Function, which checks its results.

    A subclass sets `kind` and defines `async generate(case, ask)`, which gives an Answer or raises a Failure. The
    estimate rehearses that same method.
    """

    kind: ClassVar[str]

    def bind(self, scope: Scope) -> Self:
        """A copy with names, files and models looked up. Only a bound variant is ever run."""
        return scope.bind(self)

    def preview(self, case: Case) -> list[Message] | None:
        """The messages that would be sent, if this variant sends any."""
        return None

    def variables(self) -> set[str]:
        """The columns that its templates use."""
        return set()

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, **super().describe()}


V = TypeVar("V", bound=BuiltInVariant)


def asks_models(generate: Callable[[V, Case, Ask], Awaitable[Answer]]) -> Callable[..., Any]:
    """For a built-in's `generate(case, ask)`. Users may then call it with a dict.

    Given their own variant's `ask`, it is awaited. With none, it waits for the answer and uses the usual cache.
    """

    @functools.wraps(generate, assigned=("__name__", "__qualname__", "__doc__"))
    def public(self: V, case: Any, ask: Ask | None = None) -> Any:
        async def with_ask(ask: Ask, scope: Scope) -> Answer:
            with ask.waiting():
                return await generate(self.bind(scope), as_case(case), Ask(ask.llm, replies=ask.replies))

        if ask is None:
            return block_on(outside_a_run(lambda llm, scope: with_ask(Ask(llm), scope)))
        return generate(self, case, ask) if ask.scope is None else with_ask(ask, ask.scope)

    return public
