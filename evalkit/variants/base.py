"""What the engine asks of a variant, and how one is built from the suite file's keys."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.models import BoundClient, Forecast, Message, Scope
from evalkit.variants.variant import Variant

# What a suite takes as a variant: an instance, a subclass, a plain function, or the keys of the suite file.
VariantLike = Variant | Callable[..., Any] | Mapping[str, Any]


class BuiltInVariant(Variant):
    """A variant as the engine sees it: it can forecast its calls and ask a model.

    A subclass sets `kind` and defines `forecast` and `generate_answer`. A user's Variant runs inside a Function.
    """

    kind: ClassVar[str]

    def generate(self, case: Case) -> Any:
        raise EvalkitError(f"{type(self).__name__} answers only inside a suite. Add it to `variants`.")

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
    def forecast(self, case: Case, dry_run: Forecast) -> Answer:
        """Tell `dry_run` of each call that `generate_answer` could make, and raise EvalkitError if the case is unfit.

        Returns the answer where it is already known, else filler of about its length.
        """

    @abstractmethod
    async def generate_answer(self, case: Case, llm: BoundClient) -> Answer:
        """The answer, or a raised Failure."""

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, **super().describe()}
