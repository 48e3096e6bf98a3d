"""Every kind of variant that a suite may name."""

from typing import Any

from evalkit.variants import catalog
from evalkit.variants.base import BuiltInVariant
from evalkit.variants.correct import Correct


def build_variant(value: Any) -> BuiltInVariant:
    """What a suite runs for anything that is `VariantLike`."""
    return catalog.build(value, catalog.KINDS | {"correct": Correct})
