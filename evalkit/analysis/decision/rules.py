"""The `gate` key of a suite."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from pydantic import Field, field_validator

from evalkit.core.case import Case, matches
from evalkit.core.errors import EvalkitError, located, suggest
from evalkit.core.spec import Description, Spec

_MARKED = ["true", "yes", "y", "1", "1.0", "x", "critical"]
_UNMARKED = ["false", "no", "n", "0", "0.0", "-"]


class Gate(Spec):
    """One rule. Every rule also demands no significant regression, no worse slice and no confirmed break.

    Args:
        scorer: The scorer that it is about. Without one, `min_mean` and `margin` are about the headline,
            and the rest about every scorer.
        min_mean: The least that the plain mean may be.
        margin: Demand proof of being no worse than the baseline by more than this, in place of no
            significant regression.
        critical: Case ids, or `{"column": "value"}`, that must reach the scorer's `pass_at`. By default,
            the cases that a column named `critical` marks.
        accept: `{case_id: reason}` for the cases whose break is deliberate or known, and
            `{"column=value": reason}` for such a slice.
        max_breaks: How many confirmed breaks may pass on a scorer, or "any". The default is 0.
        max_cost_rise: How far the cost of an answer may exceed the baseline's: 0.2 or "20%".
        max_latency_rise: The same for the mean latency.
        max_p95_latency_s: The most seconds that 95% of a variant's answers may take.
    """

    scorer: str | None = None
    min_mean: float | None = None
    margin: float | None = Field(default=None, gt=0)
    critical: list[str] | dict[str, Any] | None = None
    accept: dict[str, str] = Field(default_factory=dict)
    max_breaks: int | Literal["any"] | None = None
    max_cost_rise: float | None = Field(default=None, ge=0)
    max_latency_rise: float | None = Field(default=None, ge=0)
    max_p95_latency_s: float | None = Field(default=None, gt=0)

    @field_validator("critical", mode="before")
    @classmethod
    def _one_or_many(cls, critical: Any) -> Any:
        return [critical] if isinstance(critical, str | int) and not isinstance(critical, bool) else critical

    @field_validator("accept", mode="before")
    @classmethod
    def _have_reasons(cls, accept: Any) -> Any:
        pairs: list[tuple[Any, Any]] = []
        for item in accept if isinstance(accept, list | tuple) else [accept or {}]:
            if not isinstance(item, Mapping):
                pairs.append((item, None))
            elif key := next((key for key in ("case_id", "case", "id") if key in item and "reason" in item), None):
                pairs.append((item[key], item["reason"]))
            else:
                pairs += item.items()
        for case_id, reason in pairs:
            if not isinstance(reason, str) or not reason.strip():
                raise ValueError(f"give each case a reason, as in accept: {{{case_id}: why it may break}}")
        return dict(pairs)

    @field_validator("max_breaks", mode="before")
    @classmethod
    def _count_or_any(cls, most: Any) -> Any:
        if str(most).strip().casefold() == "any":
            return "any"
        if most is not None and not str(most).strip().isdecimal():
            raise ValueError("give a number of cases, such as 3, or the word any")
        return most

    @field_validator("max_cost_rise", "max_latency_rise", mode="before")
    @classmethod
    def _percent(cls, rise: Any) -> Any:
        if isinstance(rise, str) and rise.strip().endswith("%"):
            return float(rise.strip().removesuffix("%")) / 100
        return rise

    def describe(self) -> Description:
        return super().describe() | ({"critical": []} if self.critical == [] else {})


def build_rules(value: Any) -> list[Gate]:
    """The rules of a `gate` key: one, a list, `true` for the defaults or `false` for none."""
    if value is False or value is None:
        return []
    if isinstance(value, list | tuple):
        return [_build_rule(rule) for rule in value] or [Gate()]
    return [_build_rule(value)]


def _build_rule(rule: Any) -> Gate:
    if rule is True:
        return Gate()
    if isinstance(rule, Gate):
        return rule
    if isinstance(rule, Mapping):
        return Gate(**{str(key): setting for key, setting in rule.items()})
    raise EvalkitError("give true for the standard rules, or keys such as {scorer: quality, min_mean: 7}.")


def covered_scores(rule: Gate, parents: Mapping[str, str], threshold: bool = False) -> list[str]:
    """The stored scores that a rule is about. `parents` gives each one's scorer, the headline first."""
    if rule.scorer is None and not threshold:
        return list(parents)
    name = next(iter(parents.values())) if rule.scorer is None else rule.scorer
    if threshold and name in parents:  # A threshold on `invoice` does not apply to `invoice.total` too.
        return [name]
    if scores := [score for score, parent in parents.items() if name in (score, parent)]:
        return scores
    raise EvalkitError(f"there is no scorer '{name}'. {suggest(name, dict.fromkeys([*parents.values(), *parents]))}")


def margin_of(rules: Iterable[Gate], parents: Mapping[str, str], score: str) -> float | None:
    """The strictest margin that a rule sets for this score."""
    margins = [rule.margin for rule in rules if score in covered_scores(rule, parents, threshold=True)]
    return min(filter(None, margins), default=None)


def breaks_allowed(rules: Iterable[Gate], parents: Mapping[str, str], score: str) -> float:
    """The strictest `max_breaks` that a rule sets for this score. It is infinite for `any`, or if none gates it."""
    limits = [rule.max_breaks for rule in rules if score in covered_scores(rule, parents)]
    numbers = [math.inf if limit == "any" else limit for limit in limits if limit is not None]
    return min(numbers, default=0 if limits else math.inf)


def critical_ids(rule: Gate, cases: Sequence[Case]) -> set[str]:
    if isinstance(rule.critical, list):
        return set(rule.critical)
    if rule.critical:
        return {case["case_id"] for case in cases if matches(case, rule.critical)}
    marked = set()
    for case in cases:
        if case.get("critical") is None or matches(case, {"critical": _UNMARKED}) or not str(case["critical"]).strip():
            continue
        if not matches(case, {"critical": _MARKED}):
            raise EvalkitError(
                f"{case.place}: 'critical' holds '{case['critical']}', not true or false. "
                "Say which cases are critical in the rule, as in critical: {column: value}, or critical: []."
            )
        marked.add(case["case_id"])
    return marked


def check_thresholds(
    rules: Iterable[Gate], parents: Mapping[str, str], bounds: Mapping[str, tuple[float, float] | None], variants: int
) -> None:
    """Refuse rules that name no scorer of the suite, or that could never be met or never be broken."""
    for rule in rules:
        for score in covered_scores(rule, parents, threshold=True):
            low, high = bounds[score] or (-float("inf"), float("inf"))
            if rule.min_mean is not None and not low <= rule.min_mean <= high:
                raise EvalkitError(f"min_mean must lie on the scale of '{score}', from {low:g} to {high:g}.")
            if rule.margin is not None and rule.margin >= high - low:
                raise EvalkitError(f"margin must be less than the scale of '{score}', from {low:g} to {high:g}.")
        for key in ("margin", "max_cost_rise", "max_latency_rise"):
            if variants == 1 and getattr(rule, key) is not None:
                raise EvalkitError(f"{key} compares with the baseline, which is the only variant. Add another.")


def check_cases(rules: Iterable[Gate], cases: Sequence[Case]) -> None:
    """Refuse rules that name cases which the whole dataset does not have."""
    ids = {case["case_id"] for case in cases}
    for rule in rules:
        with located("critical"):
            critical = critical_ids(rule, cases)
            if rule.critical and not critical:
                raise EvalkitError(f"no case matches {rule.critical}.")
        slices = {name for name in rule.accept if name not in ids and "=" in name}
        for key, named in (("critical", critical), ("accept", set(rule.accept) - slices)):
            for name in sorted(named - ids):
                raise EvalkitError(f"{key}: no case has the id '{name}'. {suggest(name, sorted(ids))}")
        with located("accept"):
            for name in sorted(slices):
                _check_slice(name, cases)


def _check_slice(name: str, cases: Sequence[Case]) -> None:
    from evalkit.analysis.slices import cases_in  # It imports pandas, which an estimate does not need.
    from evalkit.data.cases import as_record
    from evalkit.data.storage import table

    if not cases_in(table("cases", [as_record(case) for case in cases]), name):
        raise EvalkitError(f"no case is in the slice '{name}'.")
