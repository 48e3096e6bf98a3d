"""How a branch loosens the gate. An edit must not pass by changing the rules that judge it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from evalkit.analysis.decision.rules import Gate, breaks_allowed, check_thresholds, covered_scores, critical_ids
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.text import plural, shorten
from evalkit.runner.suite_file import SuiteFile
from evalkit.scorers.scorer import Scorer, bounds_of, score_parents

_MOST_LISTED = 10
_LIMITS = ("min_mean", "margin", "max_cost_rise", "max_latency_rise", "max_p95_latency_s")


def loosened(
    old: SuiteFile,
    old_cases: Sequence[Case],
    rules: Sequence[Gate],
    scorers: Mapping[str, Scorer],
    cases: Sequence[Case],
) -> list[str]:
    """Each way in which today's rules are looser than the old suite's."""
    if old.gate and not rules:
        return ["it is removed"]
    asked_for = [rule.scorer for rule in (*old.gate, *rules)]
    try:
        before = _demands(old.gate, score_parents(old.scorers, asked_for), old_cases)
        return list(_loosened(before, _demands(rules, score_parents(scorers, asked_for), cases)))
    except EvalkitError:
        return ["the old gate is not valid, so the two could not be compared"]


def with_old_rules(
    rules: Sequence[Gate], old_rules: Sequence[Gate], scorers: Mapping[str, Scorer], cases: Sequence[Case]
) -> list[Gate]:
    """Today's rules, and those old ones that fit today's scorers. Where two set a limit, the stricter one holds."""
    ids = {case["case_id"] for case in cases}
    old_margins = {rule.scorer for rule in old_rules if rule.margin}
    kept = [rule if rule.scorer in old_margins else rule.model_copy(update={"margin": None}) for rule in rules]
    for rule in old_rules:
        with suppress(EvalkitError):  # Its scorer or column is gone, which the reviewer is told.
            parents = score_parents(scorers, [rule.scorer])
            check_thresholds([rule], parents, {score: bounds_of(scorers[name]) for score, name in parents.items()}, 2)
            changes: dict[str, Any] = {"critical": sorted(critical_ids(rule, cases) & ids), "accept": {}}
            if all(old.max_breaks is None for old in old_rules):
                changes["max_breaks"] = 0
            kept.append(Gate(**dict(rule) | changes))
    return kept


def list_cases(ids: Sequence[str]) -> str:
    listed = ", ".join(shorten(name, 60) for name in ids[:_MOST_LISTED])
    return f"{plural(len(ids), 'case')} ({listed}{', …' if len(ids) > _MOST_LISTED else ''})"


def _demands(rules: Sequence[Gate], parents: Mapping[str, str], cases: Sequence[Case]) -> dict[tuple[str, str], Any]:
    """What the rules add up to, by key and score: the strictest number, or a set of case ids."""
    demands: dict[tuple[str, str], Any] = {}
    for rule in rules:
        critical = critical_ids(rule, cases)
        for score in covered_scores(rule, parents):
            demands.setdefault(("accept", score), set()).update(rule.accept)
            demands.setdefault(("critical", score), set()).update(critical)
            demands["max_breaks", score] = breaks_allowed(rules, parents, score)
        for key in _LIMITS:
            value = getattr(rule, key)
            if value is None:
                continue
            strictest = max if key == "min_mean" else min
            # Limits on cost and latency belong to no score.
            scores = [""] if key.startswith("max_") else covered_scores(rule, parents, threshold=True)
            for score in scores:
                demands[key, score] = strictest(value, demands.get((key, score), value))
    return demands


def _loosened(old: Mapping[tuple[str, str], Any], new: Mapping[tuple[str, str], Any]) -> Iterator[str]:
    for key, score in {**old, **new}:
        was, now = old.get((key, score)), new.get((key, score))
        name = f"{key} of '{score}'" if score else key
        if ("accept", score) in old and ("accept", score) not in new:
            if key == "accept":
                yield f"'{score}' is no longer gated"
        elif was is None:
            if key == "margin" and ("accept", score) in old:
                yield f"a margin of {now:g} replaces the significance rule for '{score}'"
        elif key == "accept" and now - was:
            yield f"it accepts a break on '{score}' in {list_cases(sorted(now - was))}"
        elif key == "critical" and was - now:
            yield f"'{score}' no longer holds as critical {list_cases(sorted(was - now))}"
        elif key == "max_breaks" and now > was:
            yield f"{name} goes from {was:g} to {'any' if now == math.inf else now}"
        elif key in _LIMITS and now is None:
            yield f"{name} is removed"
        elif key in _LIMITS and (now < was if key == "min_mean" else now > was):
            yield f"{name} goes from {was:g} to {now:g}"
