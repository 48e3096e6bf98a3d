"""One small class for each kind of variant."""

from evalkit.variants.base import BuiltInVariant, VariantLike
from evalkit.variants.variant import Variant

__all__ = ["BuiltInVariant", "Variant", "VariantLike"]
