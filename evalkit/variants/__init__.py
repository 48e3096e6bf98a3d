"""One small class for each kind of variant."""

from evalkit.variants.base import Variant, build_variant

__all__ = ["Variant", "build_variant"]
