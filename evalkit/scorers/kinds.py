"""Every kind of scorer that a suite may name."""

from typing import Any

from evalkit.scorers import catalog
from evalkit.scorers.cascade import Cascade
from evalkit.scorers.scorer import Scorer


def build_scorer(value: Any) -> Scorer:
    """What a suite runs for anything that is `ScorerLike`."""
    return catalog.build(value, [*catalog.SCORERS, Cascade])
