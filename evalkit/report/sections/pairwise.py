"""Head to head: the win rate, and how often the order of the answers decided."""

from typing import Any

from evalkit.analysis.compare import Paired
from evalkit.analysis.health import Orders, orders
from evalkit.report.sections import Section, View, fill

_OFTEN = 0.25


def _rows(paired: Paired) -> list[dict[str, Any]]:
    rows = []
    for scorer in (name for name, scale in paired.scales.items() if scale.against_baseline):
        flips = orders(paired.data, scorer)
        for variant in paired.variants:
            test, d = paired.test(scorer, variant), paired.differences(scorer, variant)
            if test.n:
                rows.append(
                    {"scorer": scorer, "variant": variant, "orders": flips.get(variant, Orders())}
                    | {"rate": 0.5 + test.mean, "low": 0.5 + test.low, "high": 0.5 + test.high}
                    | {"won": int((d > 0).sum()), "tied": int((d == 0).sum()), "lost": int((d < 0).sum())}
                )
    return rows


def _finding(paired: Paired, row: dict[str, Any]) -> str:
    rate = (
        f"Head to head on {row['scorer']}, {row['variant']} has a win rate of {row['rate']:.1%} against "
        f"{paired.baseline} (95% interval {row['low']:.1%} to {row['high']:.1%})"
    )
    order = row["orders"]
    if not order.judged:
        return f"{rate}."
    doubt = ", so this judge often follows position, not merit" if order.flip_low > _OFTEN else ""
    return f"{rate}; {order.flip_rate:.0%} of verdicts flip with the order of the answers{doubt}."


def alerts(paired: Paired) -> list[str]:
    return [_finding(paired, row) for row in _rows(paired)]


def section(view: View) -> Section | None:
    rows = _rows(view.paired)
    return (
        Section(68, "pairwise", "Head to head", fill("pairwise", rows=rows, baseline=view.paired.baseline))
        if rows
        else None
    )
