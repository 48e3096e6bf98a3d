"""The list of scorers, and how one is built from the suite file's keys."""

from collections.abc import Mapping
from typing import Any

from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.extension import instantiate
from evalkit.scorers.base import BuiltInScorer
from evalkit.scorers.cascade import Cascade
from evalkit.scorers.checks import Checks
from evalkit.scorers.classification import Classification
from evalkit.scorers.entails import Entails
from evalkit.scorers.extraction.fields import Fields
from evalkit.scorers.extraction.number import Number
from evalkit.scorers.function import FunctionScorer, ScorerReference
from evalkit.scorers.grounded.scorer import Grounded
from evalkit.scorers.judge import Judge
from evalkit.scorers.pairwise import Pairwise
from evalkit.scorers.rules import Contains, Equals, Json, Length, Regex
from evalkit.scorers.scorer import Scorer
from evalkit.scorers.similar import Similar
from evalkit.scorers.tool_call import ToolCall

SCORERS: list[type[BuiltInScorer]] = [
    Judge,
    Entails,
    Equals,
    Contains,
    Regex,
    Json,
    Length,
    ToolCall,
    Checks,
    Cascade,
    Classification,
    Fields,
    Number,
    Grounded,
    Pairwise,
    Similar,
    FunctionScorer,
]
KINDS = {scorer.kind: scorer for scorer in SCORERS}


def build_scorer(value: Any) -> BuiltInScorer:
    """What the engine runs for anything that is `ScorerLike`."""
    if isinstance(value, BuiltInScorer) and type(value).score is BuiltInScorer.score:
        return value
    if isinstance(value, Scorer):
        return FunctionScorer.wrapping(value)
    if isinstance(value, type) and issubclass(value, Scorer):
        return build_scorer(instantiate(value, Scorer, {}))
    if callable(value):
        return FunctionScorer(function=value)
    if not isinstance(value, Mapping) or "type" not in value:
        raise EvalkitError(
            f"a scorer is a function or a subclass of evalkit.Scorer, or has a 'type': one of {', '.join(KINDS)}."
        )
    keys = {str(key): setting for key, setting in value.items()}
    kind = str(keys.pop("type"))
    if ":" in kind:
        return ScorerReference(type=kind, settings=keys)
    if kind not in KINDS:
        hint = " Name a class of your own as package.module:Class." if "." in kind else ""
        raise EvalkitError(f"unknown scorer type '{kind}'. {suggest(kind, KINDS)}{hint}")
    return KINDS[kind](**keys)
