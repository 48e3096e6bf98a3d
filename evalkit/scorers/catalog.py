"""The list of scorers, and how one is built from the suite file's keys."""

from collections.abc import Mapping
from typing import Any, ClassVar, NoReturn

from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.extension import instantiate
from evalkit.core.spec import Description
from evalkit.models import Scope
from evalkit.scorers.checks import Checks
from evalkit.scorers.classification import Classification
from evalkit.scorers.entails import Entails
from evalkit.scorers.extraction.fields import Fields
from evalkit.scorers.extraction.number import Number
from evalkit.scorers.function import FunctionScorer
from evalkit.scorers.grounded.scorer import Grounded
from evalkit.scorers.instructions import Instructions
from evalkit.scorers.judge import Judge
from evalkit.scorers.pairwise import Pairwise
from evalkit.scorers.retrieval import Retrieval
from evalkit.scorers.rules import Contains, Equals, Json, Length, Regex
from evalkit.scorers.scorer import Scorer
from evalkit.scorers.scoring import bind_scorer
from evalkit.scorers.similar import Similar
from evalkit.scorers.tool_call import ToolCall

# Cascade is made of these, so `kinds` adds it.
SCORERS: list[type[Scorer]] = [
    Judge,
    Instructions,
    Entails,
    Equals,
    Contains,
    Regex,
    Json,
    Length,
    ToolCall,
    Checks,
    Classification,
    Fields,
    Number,
    Grounded,
    Pairwise,
    Similar,
    Retrieval,
    FunctionScorer,
]


class _Named(Scorer):
    """`type: "package.module:Class"` in a suite file. The class is imported once the suite's folder is known."""

    kind: ClassVar[str] = "function"
    type: str
    settings: Description

    def bind(self, scope: Scope) -> Any:
        return bind_scorer(instantiate(scope.function(self.type), Scorer, self.settings), scope)

    def score(self, *_: Any) -> NoReturn:
        raise NotImplementedError("a plan holds the scorer that this one names")


def build(value: Any, scorers: list[type[Scorer]]) -> Scorer:
    kinds = {scorer.kind: scorer for scorer in scorers}
    if isinstance(value, type) and issubclass(value, Scorer):
        value = instantiate(value, Scorer, {})
    if isinstance(value, Scorer):
        return value
    if callable(value):
        return FunctionScorer(function=value)
    if not isinstance(value, Mapping) or "type" not in value:
        raise EvalkitError(
            f"a scorer is a function or a subclass of evalkit.Scorer, or has a 'type': one of {', '.join(kinds)}."
        )
    keys = {str(key): setting for key, setting in value.items()}
    kind = str(keys.pop("type"))
    if ":" in kind:
        return _Named(type=kind, settings=keys)
    if kind not in kinds:
        hint = " Name a class of your own as package.module:Class." if "." in kind else ""
        raise EvalkitError(f"unknown scorer type '{kind}'. {suggest(kind, kinds)}{hint}")
    return kinds[kind](**keys)
