"""One small class for each kind of scorer."""

from evalkit.scorers.base import BuiltInScorer, Item, Outcome, ScorerLike
from evalkit.scorers.scorer import Score, Scorer

__all__ = ["BuiltInScorer", "Item", "Outcome", "Score", "Scorer", "ScorerLike"]
