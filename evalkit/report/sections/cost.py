"""What the run spent, what serving would cost, and what-if prices, which are always marked as such."""

from collections import defaultdict

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.what_if import costs, listed_names, repriced
from evalkit.core.frames import records
from evalkit.core.text import dollars, plural, some
from evalkit.data.storage import RunData
from evalkit.report import figures
from evalkit.report.sections.parts import Section, filled

ANSWERS_PER_DAY = 1000  # The traffic of the monthly projection.


def spent(data: RunData) -> str:
    """What the run paid, and what the cache saved. Empty if it made no call."""
    calls = data["calls"]
    cached = calls["cost_usd"][calls["from_cache"].astype(bool)]
    saved = spend.Money.of(cached)
    worth = "" if saved.total == 0 else f", saving {saved}"
    if len(cached) == len(calls):
        return f"Every reply came from the cache{worth}." if len(calls) else ""
    paid = f"Spent {spend.Money.of(calls['billed_usd'])} on {plural(len(calls) - len(cached), 'call')}"
    return paid + (f"; {len(cached):,} more came from the cache{worth}." if len(cached) else ".")


def spend_section(paired: Paired, answers_per_day: float) -> Section | None:
    data, calls = paired.data, paired.data["calls"]
    each = spend.per_answer(data)
    if calls.empty and not each["latency_s"].sum():
        return None
    charts = {}
    if calls["cost_usd"].sum() > 0:
        charts["spending"] = figures.spending(data)
    if len(each) > 1 and each["serving_usd"].sum() > 0:
        charts["quality"] = figures.quality_against_cost(paired, paired.headline)
    if len(charts) < 2 and each["latency_s"].sum() > 0:
        charts["latency"] = figures.latency(data)
    return filled(
        "spend",
        "Spend",
        spent=spent(data),
        each=each.to_dict("index"),
        lines=records(spend.breakdown(data)),
        charts=charts,
        answers_per_day=answers_per_day,
        answers_per_month=answers_per_day * spend.DAYS_IN_MONTH,
        free=calls["error"].isna().any() and not calls["cost_usd"].ne(0).any(),
    )._replace(charts=charts)


def _whose_prices(data: RunData) -> dict[str, str]:
    """For each variant that has a what-if price, the model that it is for."""
    serving = spend.serving_calls(data)
    listed = listed_names(data).reindex(serving.index).dropna().groupby(serving["variant"]).unique()
    return {str(variant): some([f"{name}'s" for name in sorted(names)], 2) for variant, names in listed.items()}


def what_if_costs(paired: Paired) -> dict[str, dict[str, float]]:
    """By whose list price it is, what one answer would cost with the baseline and with the leading variant."""
    whose, by_price = _whose_prices(paired.data), defaultdict[str, dict[str, float]](dict)
    for variant in filter(whose.__contains__, (paired.baseline, decision_of(paired).leader.variant)):
        by_price[whose[variant]][variant] = spend.per_answer(repriced(paired.data))["serving_usd"][variant]
    return by_price


def what_if_sentence(paired: Paired) -> str:
    sentences = []
    for whose, by_variant in what_if_costs(paired).items():
        amounts = " and ".join(f"{dollars(1000 * cost)} with {variant}" for variant, cost in by_variant.items())
        sentences.append(f"What if: these tokens at {whose} list price would cost, for 1,000 answers, {amounts}.")
    return " ".join(sentences)


def what_if_section(paired: Paired, answers_per_day: float) -> Section | None:
    data = paired.data
    names = listed_names(data)
    if names.empty:
        return None
    calls = repriced(data)["calls"]
    return filled(
        "what_if",
        "What-if prices",
        names=sorted(set(zip(calls["model"][names.index], names, strict=True))),
        whose=_whose_prices(data),
        rows=costs(data, answers_per_day).to_dict("records"),
        answers_per_day=answers_per_day,
        whole_run=spend.Money.of(calls["cost_usd"][calls["error"].isna()]),
    )
