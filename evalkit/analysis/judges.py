"""Which scores come from a judge, and how a pairwise judge responds to the order of the answers."""

import json
import math
from typing import NamedTuple

from evalkit.analysis.compare import Paired
from evalkit.analysis.stats.intervals import wilson
from evalkit.data.storage import RunData

KEYS = ["case_id", "variant", "repeat"]


def kind(data: RunData, scorer: str) -> str:
    return str(data.settings_of(scorer).get("type"))


def is_rule(data: RunData, scorer: str) -> bool:
    """A rule names no model, tier or function. A case's own checks pass or fail, so they count as one too."""
    settings = data.settings_of(scorer)
    if not settings or kind(data, scorer) == "table":  # Nothing says where these scores came from.
        return False
    return kind(data, scorer) == "checks" or not settings.keys() & {"model", "strong", "function"}


def judges(data: RunData) -> list[str]:
    """The scores that rest on someone's opinion rather than on a rule."""
    return [name for name in data.scales if not is_rule(data, name)]


class Orders(NamedTuple):
    judged: int = 0
    flip_rate: float = math.nan
    flip_low: float = math.nan
    flip_high: float = math.nan
    first_rate: float = math.nan  # How often the answer shown first wins, a tie counting half.


def orders(paired: Paired, scorer: str, variant: str) -> Orders:
    """For a pairwise score: how often the verdict changes when the two answers change places."""
    if paired.scales[scorer].unit != "pair":
        return Orders()
    details = paired.score_rows(scorer, variant).dropna(subset=["score", "detail"])["detail"]
    points = [(each["shown_first"], each["shown_second"]) for each in map(json.loads, details)]
    if not (n := len(points)):
        return Orders()
    flips = sum(first != second for first, second in points)
    return Orders(n, flips / n, *wilson(flips, n), sum(first + 1 - second for first, second in points) / 2 / n)
