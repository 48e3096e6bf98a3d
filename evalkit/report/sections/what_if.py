"""What-if prices on each screen, always marked as such."""

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.what_if import costs, listed_names, repriced
from evalkit.core.text import dollars, some
from evalkit.report.sections.parts import Section, View, fill


def _serving(view: View) -> tuple[str, list[tuple[str, float, float]]]:
    """Whose list price, and for the baseline and the leading variant, the cost of 1,000 answers and of a month."""
    paired, names = view.paired, listed_names(view.paired.data)
    listed = [names[model] for model in spend.serving_calls(paired.data)["model"].unique() if model in names]
    if not listed:
        return "", []
    table = costs(paired.data, view.answers_per_day).set_index("variant")
    variants = dict.fromkeys((paired.baseline, decision_of(paired).leader.variant))
    rows = [
        (name, table["what_if_serving_per_1000_usd"][name], table["what_if_monthly_usd"][name]) for name in variants
    ]
    return some([f"{name}'s" for name in dict.fromkeys(listed)], 2), rows


def notes(paired: Paired) -> list[str]:
    whose, rows = _serving(View(paired))
    amounts = " and ".join(f"{dollars(per_thousand)} with {variant}" for variant, per_thousand, _ in rows)
    return [f"What if: these tokens at {whose} list price would cost, for 1,000 answers, {amounts}."] if rows else []


def brief(view: View) -> dict[str, list[str]]:
    whose, rows = _serving(view)
    lines = [
        f"{variant} would cost {dollars(per_thousand)} per 1,000 answers, and {dollars(monthly)} a month."
        for variant, per_thousand, monthly in rows
    ]
    return {f"What if: these tokens at {whose} list price": lines}


def section(view: View) -> Section | None:
    data = view.paired.data
    names = listed_names(data)
    if not names:
        return None
    calls = repriced(data)["calls"]
    html = fill(
        "sections/what_if",
        names=names,
        rows=costs(data, view.answers_per_day).to_dict("records"),
        answers_per_day=view.answers_per_day,
        whole_run=spend.Money.of(calls["cost_usd"][calls["error"].isna()]),
    )
    return Section(61, "what-if", "What-if prices", html)
