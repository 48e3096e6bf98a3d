"""The one interface of all variants, the user's and our own."""

import functools
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.extension import Extension, is_built_in
from evalkit.core.loop import block_on
from evalkit.core.spec import Description
from evalkit.models import Scope
from evalkit.models.ask import Ask, as_case, outside_a_run


class Variant(Extension):
    """The base of every variant. To write your own, subclass it and define `generate`.

    ```python
    class Search(ek.Variant):
        passages: int = 3

        def generate(self, case):
            return my_app.answer(case["input"], passages=self.passages)
    ```

    Each annotated attribute is a setting: an argument in Python, and a key in the suite file. With an attribute named
    `version`, answers are cached until it or a setting changes. One named `timeout` gives the seconds that one call
    may take.
    """

    kind: ClassVar[str]  # Of a built-in: its name in run.json.

    @abstractmethod
    def generate(self, case: Case, *ask: Any, **keys: Any) -> Any:
        """Answer one case. It may be `async def`.

        With a second parameter, `ask`, it calls models through the cache, the budget and the ledger:
        `await ask(model, text_or_messages, schema=None)`.

        Return the text, an `Answer`, or anything that a `Function` may return.
        """

    def bind(self, scope: Scope) -> Self:
        """A copy with names, files and models looked up. Only a bound variant is ever run."""
        return scope.bind(self)

    def describe(self) -> Description:
        return ({"kind": self.kind} if is_built_in(self.generate) else {}) | super().describe()


# What a suite takes as a variant: an instance, a subclass, a plain function, or the keys of the suite file.
VariantLike = Variant | Callable[..., Any] | Mapping[str, Any]
V = TypeVar("V", bound=Variant)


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
