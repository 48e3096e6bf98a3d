"""Reading the JSON that a model was asked for, out of what it really wrote."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from evalkit.core.errors import Unreadable
from evalkit.core.text import shorten, to_json
from evalkit.core.thinking import without_thinking
from evalkit.models.request import Reply

T = TypeVar("T")
_LONGEST_REPAIR = 20_000
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[{}]', re.DOTALL)
_TRAILING_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+")|,\s*(?=[}\]])', re.DOTALL)
_DECORATION = re.compile(r"\\+[nrt]|[\s\\\"'`*“”‘’]|(?<=\d)\.0+\b")
_STRUCTURE = re.compile(r"[{}\[\],<>]")


def object_schema(**properties: Any) -> dict[str, Any]:
    """An object in the form that strict structured output demands."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def read_object(
    reply: Reply, key: str, read: Callable[[dict[str, Any]], T], same: Callable[[T], Any] = repr, judged: str = ""
) -> T:
    """`read` of the reply's one JSON object that has `key`. Several that differ in `same` are ambiguous.

    An object that stands in the `judged` text is a quotation, and never the model's own verdict.
    """
    reply.check(whole=True)
    may_be_quoted = key.lower() in judged.lower()
    texts = _own_objects(without_thinking(reply.text), judged if may_be_quoted else "")
    objects = [value for value in map(_load, texts) if isinstance(value, dict)]
    if not objects:
        raise Unreadable("judge_unparseable", "the reply holds no JSON object")
    verdicts = [read(item) for item in objects if key.lower() in item]
    if not verdicts:
        raise Unreadable("judge_invalid", f"the reply has no '{key}'")
    if any(same(other) != same(verdicts[0]) for other in verdicts[1:]):
        raise Unreadable("judge_ambiguous", "the reply holds verdicts that differ")
    return verdicts[-1]


def read_fitting(reply: Reply, schema: dict[str, Any], prompt: str) -> dict[str, Any]:
    """The reply's one JSON object that fits the user's schema.

    The prompt may show the wanted form, so what stands in it counts as a quotation only where the reply says more.
    """
    import jsonschema

    reply.check(whole=True)
    text = without_thinking(reply.text).strip().removeprefix("```json").strip("` \n")
    is_bare = list(_objects(text)) == [text]
    problem = "the reply holds no JSON object"
    fitting = []
    for candidate in _own_objects(text, "" if is_bare else prompt):
        try:
            jsonschema.validate(value := json.loads(candidate, strict=False), schema)
        except jsonschema.ValidationError as error:
            problem = f"at {error.json_path}: {shorten(error.message, 200)}"
        except (ValueError, RecursionError):
            continue
        else:
            fitting.append(value)
    if not fitting:
        raise Unreadable("judge_invalid", problem)
    if any(other != fitting[0] for other in fitting):
        raise Unreadable("judge_ambiguous", "the reply holds objects that differ")
    return dict(fitting[0])


def read_number(value: Any, name: str, low: float, high: float) -> float:
    """A number on the scale. Nothing is clamped, and nothing has a default."""
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not low <= number <= high:
        given = shorten(to_json(value), 40)
        raise Unreadable("judge_invalid", f"'{name}' must be a number from {low:g} to {high:g}, not {given}")
    return number


def _own_objects(text: str, judged: str) -> list[str]:
    """The text's objects, less those of which every key and value stands in `judged`."""
    objects = list(_objects(text))
    if not judged:
        return objects
    quotable = _pieces(judged)
    own = [each for each in objects if not _pieces(each) <= quotable]
    if objects and not own:
        raise Unreadable("judge_unparseable", "the reply only quotes the material, and gives no verdict of its own")
    return own


def _pieces(text: str) -> set[str]:
    """Such as `score:10`, whatever the spacing, quotation marks and letter case. One that ends in dots is left out."""
    pieces = _STRUCTURE.split(_DECORATION.sub("", text.casefold()))
    return {piece for piece in pieces if piece and not piece.endswith(("...", "…"))}


def _objects(text: str) -> Iterator[str]:
    """Each closed, outermost `{...}`. One left open is never mended."""
    end = 0
    while (start := text.find("{", end)) >= 0:
        depth = 0
        for token in _TOKEN.finditer(text, start):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth == 0:
                end = token.end()
                break
        else:
            if ":" in text[start:]:
                raise Unreadable("judge_unparseable", "the reply holds a JSON object that is never closed")
            return
        yield text[start:end]


def _load(text: str) -> Any:
    try:
        tidy = _TRAILING_COMMA.sub(lambda match: match[1] or "", text)
        return json.loads(tidy, strict=False, object_pairs_hook=_without_conflicts)
    except RecursionError:
        return None
    except ValueError:
        import json_repair

        if len(text) > _LONGEST_REPAIR:
            return None
        mended = to_json(json_repair.loads(text))
        # Repair silently keeps one of two scores, and it may drop the one that the judge meant.
        if len(re.findall(r"(?i)score\W{0,2}:", text)) > mended.lower().count('"score":'):
            raise Unreadable("judge_ambiguous", "the reply holds more than one score") from None
        return json.loads(mended, object_pairs_hook=_without_conflicts)


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An object with its keys in lower case. A key may be repeated only with the same value."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        name = key.lower()
        if name in fields and fields[name] != value:
            raise Unreadable("judge_ambiguous", f"the reply gives '{key}' twice")
        fields.setdefault(name, value)
    return fields
