"""What-if prices on each screen, always marked as such."""

from collections import defaultdict

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.what_if import costs, listed_names, repriced
from evalkit.core.frames import tuples
from evalkit.core.text import dollars, some
from evalkit.data.storage import RunData
from evalkit.report.sections.parts import Section, View, fill


def _whose_prices(data: RunData) -> dict[str, str]:
    """For each variant that has a what-if price, the model that it is for."""
    names, listed = listed_names(data), defaultdict(set)
    for variant, model in tuples(spend.serving_calls(data), "variant", "model") if names else ():
        if model in names:
            listed[variant].add(names[model])
    return {variant: some([f"{name}'s" for name in sorted(models)], 2) for variant, models in listed.items()}


def _serving(view: View) -> dict[str, list[tuple[str, float, float]]]:
    """By whose list price it is: the baseline or the leading variant, the cost of 1,000 answers and of a month."""
    paired, whose, rows = view.paired, _whose_prices(view.paired.data), defaultdict(list)
    for variant in filter(whose.__contains__, dict.fromkeys((paired.baseline, decision_of(paired).leader.variant))):
        cost = costs(paired.data, view.answers_per_day).set_index("variant").loc[variant].to_dict()
        rows[whose[variant]].append((variant, cost["what_if_serving_per_1000_usd"], cost["what_if_monthly_usd"]))
    return rows


def sentence(paired: Paired) -> str:
    sentences = []
    for whose, rows in _serving(View(paired)).items():
        amounts = " and ".join(f"{dollars(per_thousand)} with {variant}" for variant, per_thousand, _ in rows)
        sentences.append(f"What if: these tokens at {whose} list price would cost, for 1,000 answers, {amounts}.")
    return " ".join(sentences)


def brief(view: View) -> dict[str, list[str]]:
    return {
        f"What if: these tokens at {whose} list price": [
            f"{variant} would cost {dollars(per_thousand)} per 1,000 answers, and {dollars(monthly)} a month."
            for variant, per_thousand, monthly in rows
        ]
        for whose, rows in _serving(view).items()
    }


def section(view: View) -> Section | None:
    data = view.paired.data
    names = listed_names(data)
    if not names:
        return None
    calls = repriced(data)["calls"]
    html = fill(
        "sections/what_if",
        names=names,
        whose=_whose_prices(data),
        rows=costs(data, view.answers_per_day).to_dict("records"),
        answers_per_day=view.answers_per_day,
        whole_run=spend.Money.of(calls["cost_usd"][calls["error"].isna()]),
    )
    return Section(61, "what-if", "What-if prices", html)
