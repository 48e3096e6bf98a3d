"""Every kind of variant that a suite may name."""

from typing import Any

from evalkit.variants import catalog
from evalkit.variants.correct import Correct
from evalkit.variants.variant import Variant


def build_variant(value: Any) -> Variant:
    """What a suite runs for anything that is `VariantLike`."""
    return catalog.build(value, catalog.KINDS | {"correct": Correct})
