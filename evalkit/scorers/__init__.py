"""One small class for each kind of scorer."""

from evalkit.scorers.base import Item, Outcome, Score, Scorer, build_scorer

__all__ = ["Item", "Outcome", "Score", "Scorer", "build_scorer"]
