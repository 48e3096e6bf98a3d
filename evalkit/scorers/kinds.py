"""Every kind of scorer that a suite may name."""

from typing import Any

from evalkit.scorers import catalog
from evalkit.scorers.base import BuiltInScorer
from evalkit.scorers.cascade import Cascade


def build_scorer(value: Any) -> BuiltInScorer:
    """What a suite runs for anything that is `ScorerLike`."""
    return catalog.build(value, [*catalog.SCORERS, Cascade])
