"""The user's own function, or the `score` method of their Scorer, as a scorer."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, NoReturn, Self

from pydantic import Field, PrivateAttr

from evalkit.core.answer import Answer
from evalkit.core.case import Case, conversation
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.extension import accepts, describe_extension, extension_of, instantiate, is_built_in, takes_ask
from evalkit.core.spec import Description, import_name
from evalkit.core.text import digest, shorten, to_json, to_text
from evalkit.models import Asker, Forecast, Scope
from evalkit.models.forecast import Unwritten
from evalkit.scorers.base import Bounds, BuiltInScorer, Item, Outcome, ScorerAsk, asks_models
from evalkit.scorers.scorer import Score, Scorer

_MOST_PARTS = 100
_ARGUMENT_NAMES = ("case", "output", "answer")


class FunctionScorer(BuiltInScorer):
    """`function(case, output)` returns a number, a bool, a `(score, reason)` pair, or None for "does not apply".

    It may return a dict of those, for several scores at once. With a parameter named `answer`, it also gets the
    whole `Answer`, and with one named `ask` it can call models. Without `scale`, the bounds are the smallest
    usual ones that hold the scores.
    """

    kind: ClassVar[str] = "function"
    function: str | Callable[..., Any]
    scale: Bounds | None = None
    timeout: float = Field(default=120, gt=0)
    _parts: dict[str, None] = PrivateAttr(default_factory=dict)  # The keys that it has returned, in order.
    _scope: Scope | None = PrivateAttr(default=None)  # Set if the function takes `ask`.

    def bind(self, scope: Scope) -> Self:
        function = scope.function(self.function)
        _arguments_for(function)  # A function that cannot be called is refused before anything is paid.
        bound = self.model_copy(update={"function": function})
        bound._parts = {}
        bound._scope = scope if takes_ask(function) else None
        return bound

    def describe(self) -> Description:
        """With a hash of the function's own source, so that a comparison over days can tell that it changed."""
        description = super().describe() | describe_extension(self.function)
        scorer = extension_of(self.function)
        code: Any = self.function if scorer is None else type(scorer)
        with suppress(OSError, TypeError):
            description["code"] = digest(inspect.getsource(code))[:12]
        return description

    def parts(self) -> list[str]:
        return list(self._parts)

    def may_give(self, part: str) -> bool:
        """A function's parts are known only once it has run."""
        return True

    def note_parts(self, outcome: Outcome) -> None:
        if isinstance(outcome, dict):
            self._parts.update(dict.fromkeys(outcome))

    def bounds(self) -> tuple[float, float] | None:
        return self.scale

    async def score_case(self, items: list[Item], llm: Asker) -> dict[str, Outcome]:
        """Only the function knows whether it applies to a case, so the other answers decide that for a failed one.

        Where every answer failed, the function is shown one of them, just to learn that.
        """
        outcomes = await super().score_case(items, llm)
        failed = [item for item in items if self.score_failure(item) is not None]
        if not failed:
            return outcomes
        others = [outcomes[item.variant] for item in items if self.score_failure(item) is None]
        others = others or await self.score_all(failed[:1], llm)
        if all(outcome is None for outcome in others):
            return dict.fromkeys(outcomes)
        return outcomes

    @asks_models
    async def score(self, case: Case, answer: Answer, ask: ScorerAsk) -> Outcome:
        """The user's code may have costs and side effects, so a rehearsal never runs it."""
        assert callable(self.function)
        llm, item = ask.llm, ask.item(case, answer)
        if isinstance(llm, Forecast):
            if self._scope is not None:
                llm.unforeseen.add(llm.scorer or "")
            raise Unwritten
        positional, named = _arguments_for(self.function)
        values: dict[str, Any] = {"case": copy.deepcopy(case), "output": answer.output}
        values["case"]["context"] = copy.copy(item.context)
        if "answer" in (*positional, *named):
            values["answer"] = _answer_for_user(item)
        arguments, keys = [values[name] for name in positional], {name: values[name] for name in named}
        if self._scope is None:
            result, _ = await llm.client.user_code.call(self.function, *arguments, keys=keys, timeout=self.timeout)
        else:
            baseline = values.get("answer") if ask.baseline is answer else None
            lent = replace(ask, scope=self._scope, baseline=baseline or copy.deepcopy(ask.baseline))
            result, _ = await lent.lend_to(self.function, *arguments, keys=keys, timeout=self.timeout)
        if not isinstance(result, Mapping):
            return self._read_score(result)
        if result.keys() == {"score", "reason"} and isinstance(result["reason"], str | None):
            return self._read_score((result["score"], result["reason"]))
        return self._read_parts(result)

    def _read_parts(self, result: Mapping[Any, Any]) -> dict[str, Score] | None:
        if len(result) > _MOST_PARTS:
            problem = f"the function returned {len(result):,} scores, and the limit is {_MOST_PARTS}"
            raise Failure("scorer_invalid", problem)
        scores = {}
        for key, value in result.items():
            score = self._read_score(value, f" for '{shorten(to_text(key), 40)}'")
            if score is not None:
                scores[to_text(key)] = score
        return scores or None

    def _read_score(self, result: Any, place: str = "") -> Score | None:
        value, reason, detail = result, None, None
        if isinstance(result, Score):
            value, reason, detail = result.value, result.reason, result.detail
        elif isinstance(result, tuple | list) and len(result) == 2:
            value, reason = result
        if value is None:
            return None
        try:
            number = math.nan if isinstance(value, str | bytes) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        low, high = self.scale or (-math.inf, math.inf)
        if not (math.isfinite(number) and low <= number <= high):
            wanted = f"a number from {low:g} to {high:g}" if self.scale else "a number or a bool"
            raise Failure("scorer_invalid", f"the function returned {shorten(ascii(value), 80)}{place}, not {wanted}")
        try:
            to_json(detail)
        except (TypeError, ValueError, RecursionError) as error:
            raise Failure("scorer_invalid", f"the score's detail cannot be written as JSON: {error}") from None
        return Score(number, None if reason is None else to_text(reason), detail)


class ScorerReference(BuiltInScorer):
    """`type: "package.module:Class"` in a suite file. The class is imported once the suite's folder is known."""

    kind: ClassVar[str] = "function"
    type: str
    settings: dict[str, Any]

    def bind(self, scope: Scope) -> Any:
        return runnable(instantiate(scope.function(self.type), Scorer, self.settings)).bind(scope)

    def score(self, case: Case, answer: Answer) -> NoReturn:
        raise NotImplementedError("a plan holds the scorer that this one names")


def runnable(scorer: Scorer) -> BuiltInScorer:
    """A built-in as it is, and the user's Scorer inside a FunctionScorer."""
    if isinstance(scorer, BuiltInScorer) and is_built_in(scorer.score):
        return scorer
    names = (*Scorer.model_fields, "scale", "timeout")
    settings = {name: getattr(scorer, name) for name in names if hasattr(scorer, name)}
    return FunctionScorer(function=scorer.score, **settings)


def _answer_for_user(item: Item) -> Answer:
    """A copy that the user's code may change, with the transcript and the context filled in."""
    source = item.answer
    answer = copy.deepcopy(replace(source, context=item.context, rows={}))
    if not answer.transcript:
        asked = source.messages or conversation(item.case) or [{"role": "user", "content": item.case["input"]}]
        reply: dict[str, Any] = {"role": "assistant", "content": source.output}
        if source.tool_calls:
            reply["tool_calls"] = source.tool_calls
        answer.transcript = copy.deepcopy([*asked, reply])
    return answer


def _arguments_for(function: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """Which of case, output and answer the function takes: first those by position, then those by name."""
    try:
        parameters = list(inspect.signature(function).parameters)
    except ValueError:  # Some functions that are written in C have no signature.
        return ["case", "output"], []
    ask = {"ask": None} if "ask" in parameters else {}
    positional = ["case", "answer" if parameters[1:2] == ["answer"] else "output"]
    named = ["answer"] if "answer" in parameters[2:] else []
    if accepts(function, *positional, **dict.fromkeys(named), **ask):
        return positional, named
    named = [name for name in _ARGUMENT_NAMES if name in parameters]
    if named and accepts(function, **dict.fromkeys(named), **ask):
        return [], named
    raise EvalkitError(
        f"'{import_name(function)}' takes ({', '.join(parameters)}). "
        "A scorer takes (case, output), (case, answer) or (case, output, answer), and may add ask."
    )
