"""The judge's self-consistency, and whether it favours longer answers."""

from evalkit.analysis.calibration.health import health, length_effect, lengths
from evalkit.analysis.compare import Paired
from evalkit.analysis.judges import judges
from evalkit.core.numbers import with_interval
from evalkit.report.sections.parts import Section, View, fill

_MOST_ALERTS = 3
_MOST_ROWS = 100


def alerts(paired: Paired) -> list[str]:
    compared = [(scorer, variant) for variant in paired.variants for scorer in judges(paired.data)]
    wins = [pair for pair in compared if paired.test(*pair).verdict == "better"]
    if not wins or (sizes := lengths(paired.data)) is None:
        return []
    messages = [
        f"Length may explain the win of {variant} on {scorer}: its answers are {effect.length_ratio - 1:.0%} longer, "
        f"and longer answers score higher. The raw difference is {effect.diff:+.3g}; adjusted for length it is "
        f"{with_interval(effect.adjusted_diff, effect.adjusted_low, effect.adjusted_high, '+.3g', named=True)}."
        for scorer, variant in wins
        if (effect := length_effect(paired, sizes, scorer, variant)).length_explains
    ]
    if len(messages) > _MOST_ALERTS + 1:
        messages[_MOST_ALERTS:] = [
            f"Length may explain {len(messages) - _MOST_ALERTS} more wins; the report lists them."
        ]
    return messages


def section(view: View) -> Section | None:
    table = health(view.paired)
    sized, repeated = table.dropna(subset="adjusted_diff"), table.dropna(subset="repeat_sd")
    if sized.empty and repeated.empty:
        return None
    html = fill(
        "sections/judge_health",
        sized=sized.sort_values("length_explains", ascending=False, kind="stable").head(_MOST_ROWS).to_dict("records"),
        repeated=repeated.head(_MOST_ROWS).to_dict("records"),
        cut=max(len(sized) - _MOST_ROWS, 0) + max(len(repeated) - _MOST_ROWS, 0),
    )
    return Section(74, "judge-health", "Judge health", html)
