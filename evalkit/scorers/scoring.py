"""How a suite calls any scorer, and checks what comes back."""

import copy
import functools
import inspect
import math
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from evalkit.core.answer import Answer
from evalkit.core.case import Case, conversation
from evalkit.core.errors import EvalkitError, Failure, NotRun
from evalkit.core.extension import accepts, is_built_in, takes_ask
from evalkit.core.spec import import_name
from evalkit.core.text import shorten, to_json, to_text
from evalkit.core.transcript import Message
from evalkit.models import Asker, Forecast, Scope
from evalkit.models.forecast import Unwritten
from evalkit.scorers.scorer import Item, Limits, Outcome, Score, Scorer, ScorerAsk, asks_models, bounds_of

T = TypeVar("T")
_MOST_PARTS = 100  # Of the user's scorer.


class JointScorer(Scorer):
    """A scorer that must see all the answers to a case together."""

    @abstractmethod
    async def score_all(self, items: list[Item], llm: Asker) -> list[Outcome]: ...

    @asks_models
    async def score(self, case: Case, answer: Answer, ask: ScorerAsk) -> Outcome:
        [outcome] = await self.score_all([ask.item], ask.llm)
        if isinstance(outcome, Failure):
            raise outcome
        return outcome


def bind_scorer(scorer: Scorer, scope: Scope) -> Scorer:
    """The user's own instance is run as it is. Code that cannot be called is refused here, before anything is paid."""
    bound = scorer.bind(scope) if is_built_in(scorer.score) else scorer
    if code := bound.own_code():
        _arguments_for(code)
        takes_ask(code)
    return bound


async def score_case(scorer: Scorer, items: list[Item], llm: Asker) -> dict[str, Outcome]:
    """The outcome of each variant's answer to one case, by variant, failed answers included."""
    settled = {item.variant: score for item in items if (score := scorer.score_failure(item)) is not None}
    others = [item for item in items if item.variant not in settled]
    outcomes = await score_answers(scorer, others, llm)
    # Only the user's code knows whether it applies to a case. Where every answer failed, it is shown one to learn that.
    if settled and scorer.own_code():
        seen = outcomes or await score_answers(scorer, items[:1], llm)
        if all(outcome is None for outcome in seen):
            return dict.fromkeys(item.variant for item in items)
    return settled | {item.variant: outcome for item, outcome in zip(others, outcomes, strict=True)}


async def score_answers(scorer: Scorer, items: list[Item], llm: Asker) -> list[Outcome]:
    if items and isinstance(scorer, JointScorer) and not scorer.own_code():
        return await scorer.score_all(items, llm)
    return await llm.together(attempt(score_answer(scorer, item, llm)) for item in items)


async def score_answer(scorer: Scorer, item: Item, llm: Asker) -> Score | dict[str, Score] | None:
    """Call the scorer, and check what comes back. A failed measurement is raised."""
    if code := scorer.own_code():
        result = await _run_own_code(code, Limits.of(scorer).timeout, item, llm.booked_to(variant=item.variant))
    elif _has_ask(type(scorer)):
        ask = ScorerAsk(llm.booked_to(variant=item.variant), item=item, baseline=item.baseline or item.answer)
        result = await scorer.score(item.case, item.answer, ask)
    elif isinstance(llm, Forecast):  # There is no call to list, so a rehearsal only checks that the case is fit.
        scorer.score(item.case, Answer())
        raise Unwritten
    else:
        result = scorer.score(item.case, item.answer)
    bounds = bounds_of(scorer)
    if not isinstance(result, Mapping):
        return _checked(result, bounds)
    if result.keys() == {"score", "reason"} and isinstance(result["reason"], str | None):
        return _checked((result["score"], result["reason"]), bounds)
    if code and len(result) > _MOST_PARTS:
        raise Failure("scorer_invalid", f"the function returned {len(result):,} scores, and the limit is {_MOST_PARTS}")
    parts = {to_text(key): _checked(value, bounds, to_text(key)) for key, value in result.items()}
    return {part: score for part, score in parts.items() if score is not None} or None


@functools.cache
def _has_ask(scorer: type[Scorer]) -> bool:
    return "ask" in inspect.signature(scorer.score).parameters


def _checked(result: Any, bounds: tuple[float, float] | None, part: str = "") -> Score | None:
    if isinstance(result, tuple | list) and len(result) == 2:
        result = Score(*result)
    score = result if isinstance(result, Score) else Score(result)
    value: Any = score.value
    if value is None:
        return None
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    low, high = bounds or (-math.inf, math.inf)
    if not (math.isfinite(number) and low <= number <= high):
        wanted = f"a number from {low:g} to {high:g}" if bounds else "a number or a bool"
        place = f" for '{shorten(part, 40)}'" if part else ""
        raise Failure("scorer_invalid", f"the function returned {shorten(ascii(value), 80)}{place}, not {wanted}")
    try:
        to_json(score.detail)
    except (TypeError, ValueError, RecursionError) as error:
        raise Failure("scorer_invalid", f"the score's detail cannot be written as JSON: {error}") from None
    return Score(number, None if score.reason is None else to_text(score.reason), score.detail, score.rows)


async def _run_own_code(code: Callable[..., Any], timeout: float, item: Item, llm: Asker) -> Any:
    """It gets copies, and a time limit. It may have costs and side effects, so a rehearsal never runs it."""
    if isinstance(llm, Forecast):
        if takes_ask(code):
            llm.unforeseen.add(llm.scorer or "")
        raise Unwritten
    positional, named = _arguments_for(code)
    values: dict[str, Any] = {"case": copy.deepcopy(item.case), "output": item.answer.output}
    values["case"]["context"] = copy.copy(item.context)
    if "answer" in (*positional, *named):
        values["answer"] = _answer_for_user(item)
    arguments, keys = [values[name] for name in positional], {name: values[name] for name in named}
    if takes_ask(code):
        baseline = copy.deepcopy(item.baseline) or values.get("answer") or copy.deepcopy(item.answer)
        ask = ScorerAsk(llm, item.scope, item=item, baseline=baseline)
        result, _ = await ask.lend_to(code, *arguments, keys=keys, timeout=timeout)
    else:
        result, _ = await llm.client.user_code.call(code, *arguments, keys=keys, timeout=timeout)
    return result


def _answer_for_user(item: Item) -> Answer:
    """A copy that the user's code may change, with the transcript and the context filled in."""
    source = item.answer
    answer = copy.deepcopy(replace(source, context=item.context, rows={}))
    if not answer.transcript:
        asked = source.messages or conversation(item.case) or [{"role": "user", "content": item.case["input"]}]
        reply: Message = {"role": "assistant", "content": source.output}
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
    named = [name for name in ("case", "output", "answer") if name in parameters]
    if named and accepts(function, **dict.fromkeys(named), **ask):
        return [], named
    raise EvalkitError(
        f"'{import_name(function)}' takes ({', '.join(parameters)}). "
        "A scorer takes (case, output), (case, answer) or (case, output, answer), and may add ask."
    )


async def attempt(job: Awaitable[T]) -> T | Failure:
    try:
        return await job
    except Failure as failure:
        return failure


async def all_of(jobs: Iterable[Awaitable[T]], llm: Asker) -> list[T]:
    """The results of jobs that run together. All end, and so are booked and cached, before a failure is raised."""
    results = await llm.together(map(attempt, jobs))
    if failures := [result for result in results if isinstance(result, Failure)]:
        raise max(failures, key=lambda failure: isinstance(failure, NotRun))
    return [result for result in results if not isinstance(result, Failure)]
