"""The list of variants, and how one is built from the suite file's keys."""

from collections.abc import Mapping
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.extension import instantiate
from evalkit.variants.base import BuiltInVariant
from evalkit.variants.column import Column
from evalkit.variants.correct import Correct
from evalkit.variants.function import Function, VariantReference
from evalkit.variants.prompt import Prompt
from evalkit.variants.same_as import SameAs
from evalkit.variants.variant import Variant

# The key that marks each kind. With none of them, a variant is a prompt.
KINDS: dict[str, type[BuiltInVariant]] = {"same_as": SameAs, "function": Function, "column": Column, "correct": Correct}


def build_variant(value: Any) -> BuiltInVariant:
    """What the engine runs for anything that is `VariantLike`."""
    if isinstance(value, BuiltInVariant) and type(value).generate is BuiltInVariant.generate:
        return value
    if isinstance(value, Variant):
        return Function.wrapping(value)
    if isinstance(value, type) and issubclass(value, Variant):
        return build_variant(instantiate(value, Variant, {}))
    if callable(value):
        return Function(function=value)
    if not isinstance(value, Mapping):
        raise EvalkitError(
            "a variant is a function or a subclass of evalkit.Variant, or has keys such as model and system, "
            f"or {', '.join(KINDS)}."
        )
    keys = {str(key): setting for key, setting in value.items()}
    if "type" in keys:
        kind = str(keys.pop("type"))
        if ":" not in kind:
            raise EvalkitError("a variant's type names a class of your own, as package.module:Class. Others need none.")
        return VariantReference(type=kind, settings=keys)
    variant_class = next((KINDS[key] for key in KINDS if key in keys), Prompt)
    return variant_class(**keys)
