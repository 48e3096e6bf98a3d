"""Head to head: the win rate, and how often the order of the answers decided."""

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.doubts import OFTEN_FLIPS
from evalkit.analysis.judges import Orders, orders
from evalkit.report.scoreboard import Row, scoreboard
from evalkit.report.sections.parts import Section, View, fill


def _duels(paired: Paired) -> list[tuple[Row, Orders]]:
    flips = {name: orders(paired.data, name) for name, scale in paired.scales.items() if scale.against_baseline}
    rows = [row for entry in scoreboard(paired) for row in entry.rows] if flips else []
    return [(row, flips[row.scorer].get(row.variant, Orders())) for row in rows if row.scorer in flips and row.test]


def alerts(paired: Paired) -> list[str]:
    return [
        f"For {row.variant}, {order.flip_rate:.0%} of verdicts flip with the order of the answers, so the "
        f"judge of {row.scorer} often follows position, not merit. That pulls the win rate towards 50%."
        for row, order in _duels(paired)
        if order.flip_low > OFTEN_FLIPS
    ]


def section(view: View) -> Section | None:
    if not (duels := _duels(view.paired)):
        return None
    html = fill("sections/pairwise", duels=duels, baseline=view.paired.baseline)
    return Section(68, "pairwise", "Head to head", html)
