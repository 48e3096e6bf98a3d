"""What the run itself shows of its judges: the pull of order and of length, their noise, and a cascade's audit."""

from collections.abc import Iterator

from evalkit.analysis.calibration.health import health, length_effect
from evalkit.analysis.cascade_audit import Audit, audits
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.doubts import OFTEN_FLIPS
from evalkit.analysis.judges import Orders, orders
from evalkit.core.numbers import with_interval
from evalkit.core.text import plural
from evalkit.report.scoreboard import Row, scoreboard
from evalkit.report.sections.parts import Section, filled

_MOST_ALERTS = 3
_MOST_ROWS = 100


def alerts(paired: Paired) -> Iterator[str]:
    wins = [check for check in decision_of(paired).rule_checks if check.rule == "length"]
    shown = wins if len(wins) <= _MOST_ALERTS + 1 else wins[:_MOST_ALERTS]
    for win in shown:
        effect = length_effect(paired, win.scorer, win.variant)
        adjusted = with_interval(effect.adjusted_diff, effect.adjusted_low, effect.adjusted_high, "+.3g", named=True)
        yield (
            f"Length may explain the win of {win.variant} on {win.scorer}: its answers are "
            f"{effect.length_ratio - 1:.0%} longer, and longer answers score higher. "
            f"The raw difference is {effect.diff:+.3g}; adjusted for length it is {adjusted}."
        )
    if shown != wins:
        yield f"Length may explain {len(wins) - len(shown)} more wins; the report lists them."
    yield from (_finding(each) for each in audits(paired) if each.fitness != "fit" and each.escalated < each.cases)
    for row, order in _duels(paired):
        if order.flip_low > OFTEN_FLIPS:
            yield (
                f"For {row.variant}, {order.flip_rate:.0%} of verdicts flip with the order of the answers, so the "
                f"judge of {row.scorer} often follows position, not merit. That pulls the win rate towards 50%."
            )


def _duels(paired: Paired) -> list[tuple[Row, Orders]]:
    rows = [
        row
        for entry in scoreboard(paired)
        for row in entry.rows
        if row.test and paired.compared[row.scorer].against_baseline
    ]
    return [(row, orders(paired, row.scorer, row.variant)) for row in rows]


def pairwise_section(paired: Paired) -> Section | None:
    duels = _duels(paired)
    return filled("pairwise", "Head to head", duels=duels, baseline=paired.baseline) if duels else None


def _finding(audit: Audit) -> str:
    judge = f"The cheap judge of {audit.scorer}"
    if not audit.audited:
        return f"{judge} was not audited, so the audit is too small to tell whether it can be trusted."
    agreed = (
        f"it agreed with the strong judge on {audit.agreed} of {plural(audit.audited, 'audited case')} "
        f"(between {audit.ci_low:.0%} and {audit.ci_high:.0%}; {audit.min_agreement:.0%} is needed)"
    )
    return {
        "fit": f"{judge} is fit: {agreed}.",
        "unfit": f"{judge} is unfit: {agreed}. Do not rely on these scores; use the strong judge alone.",
        "unknown": f"{judge} is unproven, as the audit is too small to tell: {agreed}. Raise `audit`.",
    }[audit.fitness]


def cascade_section(paired: Paired) -> Section | None:
    return filled("cascade", "Tiered judging", rows=audits(paired), finding=_finding) if audits(paired) else None


def health_section(paired: Paired) -> Section | None:
    table = health(paired)
    sized, repeated = table.dropna(subset="adjusted_diff"), table.dropna(subset="repeat_sd")
    if sized.empty and repeated.empty:
        return None
    return filled(
        "judge_health",
        "Judge health",
        sized=sized.sort_values("length_explains", ascending=False, kind="stable").head(_MOST_ROWS).to_dict("records"),
        repeated=repeated.head(_MOST_ROWS).to_dict("records"),
        cut=max(len(sized) - _MOST_ROWS, 0) + max(len(repeated) - _MOST_ROWS, 0),
    )
