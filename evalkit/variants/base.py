"""What every variant is, and how one is built from the suite file's keys."""

import importlib
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from evalkit.answer import Answer
from evalkit.cases import Case
from evalkit.errors import EvalkitError
from evalkit.models import Forecast, Llm, Message, Scope
from evalkit.spec import Spec

# The key that marks each kind, with its module and class. With none of them, a variant is a prompt.
KINDS = {
    "same_as": "same_as.SameAs",
    "correct": "correct.Correct",
    "function": "function.Function",
    "column": "column.Column",
}


class Variant(Spec):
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

    @abstractmethod
    def forecast(self, case: Case, dry: Forecast) -> Answer:
        """Tell `dry` of each call that `generate` could make, and raise EvalkitError if the case is unfit.

        Returns the answer where it is already known, else filler of about its length.
        """

    @abstractmethod
    async def generate(self, case: Case, llm: Llm) -> Answer:
        """The answer, or a raised Failure."""

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, **super().describe()}


def build_variant(value: Any) -> Variant:
    """A variant from an instance, a plain function, or the keys of the suite file."""
    if isinstance(value, Variant):
        return value
    if callable(value):
        value = {"function": value}
    if not isinstance(value, Mapping):
        raise EvalkitError(f"a variant is a function, or has keys such as model and system, or {', '.join(KINDS)}.")
    module, name = next((KINDS[key] for key in KINDS if key in value), "prompt.Prompt").split(".")
    kind = getattr(importlib.import_module(f"evalkit.variants.{module}"), name)
    variant: Variant = kind(**{str(key): setting for key, setting in value.items()})
    return variant
