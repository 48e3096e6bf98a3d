"""Which scores come from a judge, and how a pairwise judge responds to the order of the answers."""

import json
import math
from typing import NamedTuple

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


def orders(data: RunData, scorer: str) -> dict[str, Orders]:
    """By variant, for a pairwise score: how often the verdict changes when the two answers change places."""
    if data.scales[scorer].unit != "pair":
        return {}
    scores = data["scores"]
    by_variant = {}
    judged = scores[(scores["scorer"] == scorer) & scores["score"].notna()].dropna(subset="detail")
    for variant, details in judged.groupby("variant", sort=False)["detail"]:
        flips, first_wins, n = 0, 0.0, len(details)
        for detail, count in details.value_counts().items():
            points = json.loads(str(detail))
            flips += count * (points["shown_first"] != points["shown_second"])
            first_wins += count * (points["shown_first"] + 1 - points["shown_second"]) / 2
        by_variant[str(variant)] = Orders(n, flips / n, *wilson(flips, n), first_wins / n)
    return by_variant
