"""Variants and tools as they were at a git ref. Their code runs in that commit's checkout."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

from pydantic import PrivateAttr

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.loop import block_on
from evalkit.core.project.sources import Fingerprints
from evalkit.core.spec import Description
from evalkit.core.text import some
from evalkit.data.messages import Arguments
from evalkit.models import Scope
from evalkit.models.ask import Ask
from evalkit.variants.checkout import Checkout
from evalkit.variants.column import Column
from evalkit.variants.function import Function
from evalkit.variants.tools import Tool
from evalkit.variants.variant import asks_models


def load(checkout: Checkout, ref: str, action: str, *arguments: object) -> Any:
    """Have the checkout's process import something."""
    try:
        return block_on(checkout.request(action, *arguments))
    except (EvalkitError, Failure) as error:
        raise EvalkitError(
            f"at {ref}, {str(error).rstrip('.')}. If this code is new, merge it first, and until then give the "
            "baseline a variant of its own. The ref runs with today's packages, so install any that only it needs."
        ) from None


class FunctionAtRef(Function):
    """Its `function` passes each case on to the checkout, so limits, errors and the cache are those of any function."""

    may_use_executor: ClassVar[bool] = False
    _description: Description = PrivateAttr()
    _ref: str = PrivateAttr()
    _ignored: list[Path] = PrivateAttr()

    @classmethod
    def of(cls, checkout: Checkout, ref: str, keys: Mapping[str, Any], scope: Scope) -> Self:
        number, description, asks, sources = load(checkout, ref, "variant", keys)

        async def call(case: Case, ask: Ask | None = None) -> Any:
            result, sources.seen = await checkout.request("call", number, case, asks, ask=ask)
            return json.loads(result)

        variant = cls(function=call, version=description.get("version"), timeout=description["timeout"])
        variant._description, variant._ref, variant._ignored = description, ref, checkout.ignored
        return variant._bound(scope, sources, asks)

    def bind(self, scope: Scope) -> Self:
        return self

    def describe(self) -> Description:
        return self._description

    def files_seen(self) -> Fingerprints:
        return self.sources.seen

    def is_todays(self, name: str) -> bool:
        """Whether git ignores that file of the project, so that no commit has it."""
        return any(map(Path(name).is_relative_to, self._ignored))

    def caveats(self, edit: Function) -> Iterator[str]:
        """After a run: where this may be today's code, and not the ref's."""
        names = [name for name in self.sources.known | self.files_seen() if not Path(name).name.startswith(".")]
        if shared := list(filter(self.is_todays, names)):
            yield f"Git ignores {some(shared)}, so {self._ref} got today's too, and an edit there is not tested."
        has_same_models = self._scope is None or self._models == edit._models
        if has_same_models and (self.describe(), self.files_seen()) == (edit.describe(), edit.files_seen()):
            yield f"The code and the files that it read are the same as at {self._ref}, so it is compared with itself."


class ToolAtRef:
    """Stands in for one of a prompt's Python tools. The checkout holds each conversation's toolbox."""

    def __init__(self, checkout: Checkout, number: int, name: str) -> None:
        self._checkout, self._number = checkout, number
        self.__module__, _, self.__qualname__ = name.partition(":")

    @classmethod
    def of(cls, checkout: Checkout, ref: str, tools: list[Any]) -> list[Tool]:
        number, bound = load(checkout, ref, "tools", tools)
        return [tool | {"run": cls(checkout, number, tool["run"])} if "run" in tool else tool for tool in bound]

    async def run(self, conversation: str, case: Case, name: str, arguments: Arguments) -> str:
        return str(await self._checkout.request("run_tool", self._number, conversation, case, name, arguments))

    def __call__(self) -> NoReturn:
        raise EvalkitError("a tool from a ref runs only inside a conversation.")

    def __deepcopy__(self, _copies: object) -> Self:
        return self


class ColumnAtRef(Column):
    """The answers that the dataset held at the ref."""

    _cases: Mapping[str, Case] = PrivateAttr()

    @classmethod
    def of(cls, column: str, cases: list[Case]) -> Self:
        variant = cls(column=column)
        variant._cases = {case["case_id"]: case for case in cases}
        return variant

    @asks_models
    async def generate(self, case: Case, ask: Ask) -> Answer:
        if case["case_id"] not in self._cases:
            raise Failure("function_error", "this case is new, so the ref's dataset has no answer to it")
        answer: Answer = await super().generate(self._cases[case["case_id"]], ask)
        return answer
