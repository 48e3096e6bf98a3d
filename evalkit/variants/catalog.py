"""The list of variants, and how one is built from the suite file's keys."""

from collections.abc import Mapping
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.extension import instantiate
from evalkit.variants.column import Column
from evalkit.variants.function import Function, VariantReference, runnable
from evalkit.variants.prompt import Prompt
from evalkit.variants.same_as import SameAs
from evalkit.variants.variant import Variant

# The key that marks each kind. With none of them, a variant is a prompt. Correct wraps these, so `kinds` adds it.
KINDS: dict[str, type[Variant]] = {"same_as": SameAs, "function": Function, "column": Column}


def build(value: Any, kinds: Mapping[str, type[Variant]]) -> Variant:
    if isinstance(value, type) and issubclass(value, Variant):
        value = instantiate(value, Variant, {})
    if isinstance(value, Variant):
        return runnable(value)
    if callable(value):
        return Function(function=value)
    if not isinstance(value, Mapping):
        raise EvalkitError(
            "a variant is a function or a subclass of evalkit.Variant, or has keys such as model and system, "
            f"or {', '.join(kinds)}."
        )
    keys = {str(key): setting for key, setting in value.items()}
    if "type" in keys:
        kind = str(keys.pop("type"))
        if ":" not in kind:
            raise EvalkitError("a variant's type names a class of your own, as package.module:Class. Others need none.")
        return VariantReference(type=kind, settings=keys)
    variant_class = next((kinds[key] for key in kinds if key in keys), Prompt)
    return variant_class(**keys)
