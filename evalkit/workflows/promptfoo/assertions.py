"""promptfoo's assertions as a case's checks."""

import csv
import re
from contextlib import suppress
from typing import Any

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.templates import render
from evalkit.core.text import to_text
from evalkit.data.files import parse_yaml
from evalkit.scorers.kinds import build_scorer
from evalkit.workflows.promptfoo.source import Keys, Origin, listed, mapping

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
_VALID_CALL = ("is-valid-openai-tools-call", "is-valid-openai-function-call", "is-valid-function-call")
# The transforms that only pick a call's name, or one of its arguments.
_CALL = r"output(?:\[0\])?(?:\.function)?"
_PICK = re.compile(rf"\s*(?:{_CALL}\.name|JSON\.parse\({_CALL}\.arguments\)\.(\w+));?\s*")


def from_cell(cell: str) -> Keys:
    """The assertion in an `__expected` cell: `[not-]type[(threshold)][:value]`."""
    if match := _CELL.fullmatch(cell.strip()):
        negation, kind, threshold, value = match.groups()
        if value is not None or kind not in _SHORT:
            full_kind = (negation or "") + _SHORT.get(kind, kind)
            return {"type": full_kind, "value": (value or "").strip() or None, "threshold": threshold}
    return {"type": "equals", "value": cell.strip()}


def to_checks(
    assertions: Any, case: Case, origin: Origin, place: str, transform: Any = None, depth: int = 0
) -> list[Keys]:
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


def _checks_for(assertion: Keys, case: Case, origin: Origin, place: str, test_transform: Any) -> list[Keys]:
    kind = str(assertion.get("type"))
    if assertion.get("weight") == 0:
        raise EvalkitError(f"the assertion '{kind}', as it has weight 0 and decides nothing")
    transform = assertion.get("transform") or assertion.get("contextTransform")
    if not transform and picks_from_call(test_transform, origin.tool_schemas):
        transform = test_transform
    checks = _tool_checks(assertion, transform, origin.tool_schemas)
    if transform and not checks:
        raise EvalkitError(f"the assertion '{kind}', as its transform is code")
    checks = checks or [_check(kind, assertion, case, origin)]
    if kind.startswith("not-"):  # A judge is asked the opposite question instead.
        checks = [check if check["type"] == "judge" else check | {"negate": True} for check in checks]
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


def _check(full_kind: str, assertion: Keys, case: Case, origin: Origin) -> Keys:
    kind = full_kind.removeprefix("not-")
    for kinds, instead in _INSTEAD.items():
        if kind.partition(":")[0] in kinds.split():
            raise EvalkitError(f"the assertion '{full_kind}' ({instead})")
    value = origin.load_nested(assertion.get("value"))
    if kind in ("is-json", "contains-json"):
        schema = parse_yaml(value, "the schema") if isinstance(value, str) else value
        keys = {"json_schema": schema, "anywhere": kind == "contains-json"}
        return {"type": "json"} | {key: setting for key, setting in keys.items() if setting}
    is_similar = full_kind in ("similar", "similar:cosine")
    contains = re.fullmatch(r"(i?)contains(?:-(any|all))?", kind)
    if not (contains or kind in (*_RUBRICS, "equals", "starts-with", "regex", "word-count") or is_similar):
        raise EvalkitError(f"the assertion '{full_kind}'")
    if value in (None, "", []):
        raise EvalkitError(f"the assertion '{full_kind}', as its value is empty")
    if kind in _RUBRICS:
        opening = _RUBRICS[kind].format("meets" if kind == full_kind else "fails")
        rubric = opening + "\n".join(map(to_text, listed(value)))
        share = _share(assertion.get("threshold"))
        return {"type": "judge", "rubric": rubric} | ({"pass_at": round(10 * share, 6)} if share else {})
    if is_similar:
        pass_at = _share(assertion.get("threshold")) or _SIMILAR_ENOUGH
        return {"type": "similar", "value": [to_text(item) for item in listed(value)], "pass_at": pass_at}
    if contains:
        check: Keys = {"type": "contains", "value": _items(value) if contains[2] else to_text(value)}
        if contains[2] == "all":
            check["match"] = "all"
        if contains[1]:
            check["ignore_case"] = True
        return check
    if kind == "regex":
        pattern = re.sub(r"\(\?<(?=[A-Za-z])", "(?P<", render(to_text(value), case, "the assertion 'regex'"))
        return {"type": "regex", "pattern": pattern}
    if kind == "word-count":
        limits = value if isinstance(value, dict) else {"min": value, "max": value}
        return {"type": "length", "unit": "words", "min": limits.get("min"), "max": limits.get("max")}
    if kind == "starts-with":
        return {"type": "contains", "value": to_text(value), "at_start": True}
    return {"type": "equals", "value": to_text(value)}


def _items(value: Any) -> list[str]:
    if not isinstance(value, str):
        return [to_text(item) for item in listed(value)]
    rows = csv.reader([" ".join(value.splitlines())], skipinitialspace=True)
    return [item.strip() for item in next(rows) if item.strip()]


def _share(threshold: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= (share := float(threshold or 0)) <= 1:
            return share
    raise EvalkitError(f"the threshold {to_text(threshold)} is not a number from 0 to 1")


def picks_from_call(transform: Any, schemas: Keys) -> bool:
    return bool(schemas) and isinstance(transform, str) and _PICK.fullmatch(transform) is not None


def argument_schemas(tools: list[Keys]) -> Keys:
    """The JSON Schema of each tool's arguments, by name. Where providers differ, any of theirs will do."""
    options: dict[str, list[Any]] = {}
    for tool in tools:
        function = tool["function"] if isinstance(tool.get("function"), dict) else tool
        schemas = options.setdefault(str(function.get("name")), [])
        if (schema := function.get("parameters") or {}) not in schemas:
            schemas.append(schema)
    return {name: schemas[0] if len(schemas) == 1 else {"anyOf": schemas} for name, schemas in options.items()}


def _tool_checks(assertion: Keys, transform: Any, schemas: Keys) -> list[Keys]:
    """The checks that together say the same, or none if the assertion is not about tool calls."""
    full_kind, value = str(assertion.get("type")), assertion.get("value")
    kind = full_kind.removeprefix("not-")
    settings: list[Keys] = []
    if transform:
        if kind == "equals" and value is not None and schemas and (pick := _PICK.fullmatch(to_text(transform))):
            settings = [{"arguments": {pick[1]: value}} if pick[1] else {"name": to_text(value)}]
    elif kind in _VALID_CALL:
        if not schemas:
            raise EvalkitError(f"the assertion '{full_kind}', as no tool definition was carried over")
        settings = [{"tools": schemas}]
    elif kind == "finish-reason" and value in ("tool_calls", "function_call"):
        settings = [{}]
    elif kind == "tool-call-f1":
        if assertion.get("threshold") not in (None, 1, "1", "1.0") or kind != full_kind:
            raise EvalkitError(f"the assertion '{full_kind}', as only an exact match of the tools carries over")
        names = _names(value, full_kind)
        settings = [{"name": name, "tools": {other: {} for other in names}} for name in names]
    elif kind == "trajectory:tool-used" and not isinstance(value, dict):
        settings = [{"name": name} for name in _names(value, full_kind)]
    return [{"type": "tool_call"} | keys for keys in settings]


def _names(value: Any, kind: str) -> list[str]:
    names = [name.strip() for name in _items(value) if name.strip()]
    if not names or any("{{" in name for name in names):
        raise EvalkitError(f"the assertion '{kind}', as its value does not name the tools plainly")
    return names
