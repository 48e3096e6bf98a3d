"""Head to head: the win rate, and how often the order of the answers decided."""

from typing import Any

from evalkit.analysis.compare import Paired
from evalkit.analysis.judges import Orders, orders
from evalkit.report.sections.parts import Section, View, fill

_OFTEN = 0.25


def _rows(paired: Paired) -> list[dict[str, Any]]:
    rows = []
    for scorer in (name for name, scale in paired.scales.items() if scale.against_baseline):
        flips = orders(paired.data, scorer)
        for variant in paired.variants:
            test, changes = paired.test(scorer, variant), paired.differences(scorer, variant)
            if test.n:
                rows.append(
                    {"scorer": scorer, "variant": variant, "orders": flips.get(variant, Orders())}
                    | {"rate": 0.5 + test.mean, "low": 0.5 + test.low, "high": 0.5 + test.high}
                    | {
                        "won": int((changes > 0).sum()),
                        "tied": int((changes == 0).sum()),
                        "lost": int((changes < 0).sum()),
                    }
                )
    return rows


def alerts(paired: Paired) -> list[str]:
    return [
        f"For {row['variant']}, {row['orders'].flip_rate:.0%} of verdicts flip with the order of the answers, so the "
        f"judge of {row['scorer']} often follows position, not merit. That pulls the win rate towards 50%."
        for row in _rows(paired)
        if row["orders"].flip_low > _OFTEN
    ]


def section(view: View) -> Section | None:
    rows = _rows(view.paired)
    if not rows:
        return None
    html = fill("sections/pairwise", rows=rows, baseline=view.paired.baseline)
    return Section(68, "pairwise", "Head to head", html)
