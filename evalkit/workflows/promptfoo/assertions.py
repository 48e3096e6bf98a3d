"""promptfoo's assertions as a case's checks."""

import csv
import re
from typing import Any

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.templates import render
from evalkit.core.text import to_text
from evalkit.data.files import parse_yaml
from evalkit.scorers.kinds import build_scorer
from evalkit.workflows.promptfoo.source import Origin, listed, mapping
from evalkit.workflows.promptfoo.tool_assertions import picks_from_call, tool_checks

_MEETS = "Give 10 if the answer {} this requirement, and 0 otherwise:\n"
_RUBRICS = {
    "llm-rubric": _MEETS,
    "model-graded-closedqa": _MEETS,
    "g-eval": "Score how far the answer {} these criteria:\n",
    "factuality": _MEETS + "It agrees with this reference. It may say more or less, but nothing against it: ",
}
_RUBRICS["model-graded-factuality"] = _RUBRICS["factuality"]
_INSTEAD = {
    "javascript python ruby webhook": "code is not run; write it as a `function` scorer",
    "cost latency": "a gate can limit cost and latency",
    "levenshtein rouge-n bleu gleu meteor": "a `similar`, `judge` or `function` scorer can stand in",
    "context-faithfulness": "use the `grounded` scorer",
    "select-best max-score": "use the `pairwise` scorer",
}
# Every type that a CSV cell may begin with. Any other cell is the expected answer itself.
_TYPES = (
    r"equals|i?contains(?:-(?:any|all|json|sql|xml|html))?|starts-with|regex|word-count|is-(?:json|sql|xml|html|refusal"
    r"|valid-[a-z-]+)|context-(?:recall|relevance|faithfulness)|(?:answer|conversation)-relevance|moderation|classifier"
    r"|perplexity(?:-score)?|finish-reason|guardrails|tool-call-f1|search-rubric|trace-[a-z-]+|similar|grade|fn|eval|"
    + "|".join([*_RUBRICS, *" ".join(_INSTEAD).split()])
)
_CELL = re.compile(rf"(?s)(not-)?({_TYPES})(?:\((\d*\.?\d+)\))?(?::(.*))?")
_SIMILAR_ENOUGH = 0.75  # promptfoo's default.
_SHORT = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}


def from_cell(cell: str) -> dict[str, Any]:
    """The assertion in an `__expected` cell: `[not-]type[(threshold)][:value]`."""
    if match := _CELL.fullmatch(cell.strip()):
        negation, kind, threshold, value = match.groups()
        if value is not None or kind not in _SHORT:
            full_kind = (negation or "") + _SHORT.get(kind, kind)
            return {"type": full_kind, "value": (value or "").strip() or None, "threshold": threshold}
    return {"type": "equals", "value": cell.strip()}


def to_checks(
    assertions: Any, case: Case, origin: Origin, place: str, transform: Any = None, depth: int = 0
) -> list[dict[str, Any]]:
    """The assertions that can be carried over, as checks. The others are listed in `origin`.

    `transform` is the test's own, which applies to all of its assertions.
    """
    checks = []
    for entry in listed(assertions):
        with origin.trying(place):
            loaded = origin.load(entry)
            assertion = {"type": "assert-set", "assert": loaded} if isinstance(loaded, list) else loaded
            assertion = mapping(assertion, "an assertion")
            if assertion.get("type") != "assert-set":
                checks += _checks_for(assertion, case, origin, place, transform)
            elif assertion.get("threshold") not in (None, 1) or depth > 8:
                raise EvalkitError("an assert-set with a threshold, or nested too deep")
            else:
                checks += to_checks(assertion.get("assert"), case, origin, place, transform, depth + 1)
    return checks


def _checks_for(
    assertion: dict[str, Any], case: Case, origin: Origin, place: str, test_transform: Any
) -> list[dict[str, Any]]:
    kind = str(assertion.get("type"))
    if assertion.get("weight") == 0:
        raise EvalkitError(f"the assertion '{kind}', as it has weight 0 and decides nothing")
    transform = assertion.get("transform") or assertion.get("contextTransform")
    if not transform and picks_from_call(test_transform, origin.tool_schemas):
        transform = test_transform
    checks = tool_checks(assertion, transform, origin.tool_schemas)
    if transform and not checks:
        raise EvalkitError(f"the assertion '{kind}', as its transform is code")
    checks = checks or [_check(kind, assertion, case, origin)]
    for check in checks:
        build_scorer(check | ({"model": "any"} if check["type"] == "judge" else {}))
        for template in listed(check.get("value", check.get("rubric"))):
            if not render(template, case, f"the assertion '{kind}'").strip():
                raise EvalkitError(f"the assertion '{kind}', as its value is empty")
    carried = "type value threshold weight transform"
    if checks[0]["type"] == "similar" and assertion.get("provider"):
        origin.embedders.append(assertion["provider"])
        carried += " provider"
    origin.lose_keys(place, assertion, carried)
    return checks


def _check(full_kind: str, assertion: dict[str, Any], case: Case, origin: Origin) -> dict[str, Any]:
    kind = full_kind.removeprefix("not-")
    negate = {"negate": True} if kind != full_kind else {}
    for kinds, instead in _INSTEAD.items():
        if kind.partition(":")[0] in kinds.split():
            raise EvalkitError(f"the assertion '{full_kind}' ({instead})")
    value = origin.load_nested(assertion.get("value"))
    if kind in ("is-json", "contains-json"):
        schema = parse_yaml(value, "the schema") if isinstance(value, str) else value
        keys = {"json_schema": schema, "anywhere": kind == "contains-json"}
        return {"type": "json"} | {key: setting for key, setting in keys.items() if setting} | negate
    is_similar = full_kind in ("similar", "similar:cosine")
    contains = re.fullmatch(r"(i?)contains(?:-(any|all))?", kind)
    if not (contains or kind in (*_RUBRICS, "equals", "starts-with", "regex", "word-count") or is_similar):
        raise EvalkitError(f"the assertion '{full_kind}'")
    if value in (None, "", []):
        raise EvalkitError(f"the assertion '{full_kind}', as its value is empty")
    if kind in _RUBRICS:
        rubric = _RUBRICS[kind].format("fails" if negate else "meets") + "\n".join(map(to_text, listed(value)))
        return {"type": "judge", "rubric": rubric} | _pass_mark(assertion.get("threshold"))
    if is_similar:
        references = [to_text(item) for item in listed(value)]
        return {
            "type": "similar",
            "value": references,
            "pass_at": _share(assertion.get("threshold")) or _SIMILAR_ENOUGH,
        }
    if contains:
        check: dict[str, Any] = {"type": "contains", "value": _items(value) if contains[2] else to_text(value)}
        if contains[2] == "all":
            check["match"] = "all"
        if contains[1]:
            check["ignore_case"] = True
        return check | negate
    if kind == "regex":
        pattern = re.sub(r"\(\?<(?=[A-Za-z])", "(?P<", render(to_text(value), case, "the assertion 'regex'"))
        return {"type": "regex", "pattern": pattern} | negate
    if kind == "word-count":
        limits = value if isinstance(value, dict) else {"min": value, "max": value}
        return {"type": "length", "unit": "words", "min": limits.get("min"), "max": limits.get("max")} | negate
    if kind == "starts-with":
        return {"type": "contains", "value": to_text(value), "at_start": True} | negate
    return {"type": "equals", "value": to_text(value)} | negate


def _items(value: Any) -> list[str]:
    if not isinstance(value, str):
        return [to_text(item) for item in listed(value)]
    rows = csv.reader([" ".join(value.splitlines())], skipinitialspace=True)
    return [item.strip() for item in next(rows) if item.strip()]


def _share(threshold: Any) -> float | None:
    try:
        share = float(threshold or 0)
    except (TypeError, ValueError):
        raise EvalkitError(f"the threshold {to_text(threshold)} is not a number") from None
    return share if 0 < share <= 1 else None


def _pass_mark(threshold: Any) -> dict[str, float]:
    share = _share(threshold)
    return {"pass_at": round(10 * share, 6)} if share else {}
