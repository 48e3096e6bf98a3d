"""Another variant again, as it is now or as it was at a git ref."""

from typing import Any, ClassVar, NoReturn

from pydantic import Field

from evalkit.core.errors import EvalkitError
from evalkit.variants.variant import Variant


class SameAs(Variant):
    """The variant named `same_as`. With `ref`, its prompt, model and code are those of that commit."""

    kind: ClassVar[str] = "same_as"
    same_as: str
    ref: str | None = Field(default=None, min_length=1)

    def generate(self, *_: Any) -> NoReturn:
        raise EvalkitError("SameAs names another variant, so it answers only inside a suite.")
