"""What a suite does with a scorer, besides calling its `score`."""

import functools
import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import AfterValidator

from evalkit.core.answer import Answer
from evalkit.core.case import Case, matches
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.instructions import NO_PROMPT, Edit
from evalkit.core.loop import block_on
from evalkit.core.prompt_text import PromptText
from evalkit.core.scale import Scale, default_pass_mark
from evalkit.models import Asker, Forecast, Reply, Scope
from evalkit.models.ask import Ask, as_case, outside_a_run
from evalkit.models.forecast import Unwritten
from evalkit.scorers.scorer import Score, Scorer


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("give the lowest score, then the highest")
    return bounds


Bounds = Annotated[tuple[float, float], AfterValidator(_ascending)]


@dataclass(frozen=True)
class Item:
    """One answer to score, with all that a scorer may know of it."""

    case: Case
    variant: str
    answer: Answer
    task: str | None = None
    baseline: Answer | None = None  # The baseline's answer to this case; None when `answer` is that one.
    variables: tuple[str, ...] = ()  # The columns that the suite's prompts use.
    edit: Edit = NO_PROMPT  # The baseline's prompt, and the one that gave this answer.

    @property
    def context(self) -> Any:
        return self.case["context"] if self.answer.context is None else self.answer.context


@dataclass
class ScorerAsk(Ask):
    """A scorer's `ask`, which also tells what the suite knows beyond the case and the answer.

    Attributes:
        task: The suite's `task`.
        baseline: The baseline's answer to this case, whose `messages` hold its prompt. None outside a suite.
        variables: The columns that the suite's prompts use.
        edit: The templates of the baseline's prompt (`before`), and of the one that gave this answer (`after`).
    """

    task: str | None = None
    baseline: Answer | None = None
    variables: tuple[str, ...] = ()
    edit: Edit = NO_PROMPT

    def item(self, case: Case, answer: Answer) -> Item:
        baseline = None if self.baseline is answer else self.baseline
        return Item(case, self.llm.variant, answer, self.task, baseline, self.variables, self.edit)

    def _text(self, reply: Reply) -> str:
        """An empty or blocked reply is a failed measurement, which the scorer must not take for a verdict."""
        reply.check(whole=False)
        return reply.text


# Stands for the low end of a scale that is known only once every score is in.
LOWEST_INFERRED = -math.inf

# A score, one score for each criterion, a named failure, or None for "does not apply".
Outcome = Score | dict[str, Score] | Failure | None


# What a suite takes as a scorer: an instance, a subclass, a plain function, or the keys of the suite file.
ScorerLike = Scorer | Callable[..., Any] | Mapping[str, Any]


class BuiltInScorer(Scorer):
    """A scorer that a suite can run as it is. A user's Scorer runs inside a FunctionScorer, which checks its results.

    A subclass sets `kind` and defines `score`: a plain method, or under `@asks_models` an async one that takes `ask`.
    The estimate rehearses that same method. All the other methods have defaults.
    """

    kind: ClassVar[str]

    def bind(self, scope: Scope) -> Self:
        """A copy with names, files and models looked up. Only a bound scorer is ever run."""
        return scope.bind(self)

    def bounds(self) -> tuple[float, float] | None:
        """The lowest and highest score, or None if they must be inferred from the scores."""
        return (0.0, 1.0)

    def parts(self) -> list[str]:
        """The names of its several scores, where `score` gives a dict. The part "" has the scorer's own name."""
        return []

    def may_give(self, part: str) -> bool:
        """Whether a rule may name `NAME.part` though `parts` lacks it: a metric, or a part that is not yet known."""
        return False

    def default_columns(self) -> tuple[str, ...]:
        """The further columns that it reads although none of its settings names them."""
        return ()

    def check_prompt(self, prompt: PromptText) -> None:
        """Refuse a baseline whose prompt it cannot work with. This comes before any call."""

    def note_parts(self, outcome: Outcome) -> None:
        """Called with each outcome, so that a scorer can learn its parts from what it returns."""

    def names(self, name: str) -> list[str]:
        """The names under which its scores are stored, given its name in the suite."""
        return [part_name(name, part) for part in self.parts()] or [name]

    def scale_for(self, name: str, bounds: tuple[float, float]) -> Scale:
        pass_at = default_pass_mark(*bounds) if self.pass_at is None else self.pass_at
        return Scale(*bounds, pass_at, name)

    def applies(self, case: Case) -> bool:
        return self.when is None or matches(case, self.when)

    def score_failure(self, item: Item) -> Score | dict[str, Score] | None:
        """The score that a failed answer settles without any call, or None if the answer must be scored."""
        failure = item.answer.failure
        if failure is None or self.failed_answers == "score":
            return None
        bounds = self.bounds()
        lowest = LOWEST_INFERRED if bounds is None else bounds[0]
        return Score(lowest, f"Failed answer: {failure.message}.")

    async def score_case(self, items: list[Item], llm: Asker) -> dict[str, Outcome]:
        """The outcome of each variant's answer to one case, by variant, failed answers included."""
        outcomes: dict[str, Outcome] = {item.variant: self.score_failure(item) for item in items}
        unsettled = [item for item in items if outcomes[item.variant] is None]
        for item, outcome in zip(unsettled, await self.score_all(unsettled, llm), strict=True):
            outcomes[item.variant] = outcome
        return outcomes

    async def score_all(self, items: list[Item], llm: Asker) -> list[Outcome]:
        """The outcomes of several variants' answers to one case."""
        if _takes_ask(type(self)):
            return await llm.together(self._ask_about(item, llm.booked_to(variant=item.variant)) for item in items)
        if isinstance(llm, Forecast):  # There is no call to list, so a rehearsal only checks that the case is fit.
            for item in items[:1]:
                self._apply_to(item.case, Answer())
            return [Unwritten() for _ in items]
        return [self._apply_to(item.case, item.answer) for item in items]

    def _apply_to(self, case: Case, answer: Answer) -> Outcome:
        try:
            outcome: Outcome = self.score(case, answer)
        except Failure as failure:
            return failure
        return outcome

    async def _ask_about(self, item: Item, llm: Asker) -> Outcome:
        baseline = item.baseline or item.answer
        ask = ScorerAsk(llm, task=item.task, baseline=baseline, variables=item.variables, edit=item.edit)
        try:
            outcome: Outcome = await self.score(item.case, item.answer, ask)
        except Failure as failure:
            return failure
        return outcome

    def describe(self) -> dict[str, Any]:
        settings = {"type": self.kind, **super().describe()}
        if self.failed_answers == "lowest":  # Runs stored without these keys must still have the same scorer.
            del settings["failed_answers"]
        if settings.get("sees_prompt"):
            del settings["sees_prompt"]
        return settings


@functools.cache
def _takes_ask(scorer: type[BuiltInScorer]) -> bool:
    return "ask" in inspect.signature(scorer.score).parameters


S = TypeVar("S", bound=BuiltInScorer)


def as_answer(answer: Answer | str) -> Answer:
    if not isinstance(answer, Answer | str):
        raise EvalkitError(f"score takes the answer as text or as an evalkit.Answer, not {answer!r:.40}.")
    return Answer(answer) if isinstance(answer, str) else answer


def asks_models(score: Callable[[S, Case, Answer, ScorerAsk], Awaitable[Outcome]]) -> Callable[..., Any]:
    """For a built-in's `score(case, answer, ask)`. Users may then call it with a dict and a text.

    Given their own scorer's `ask`, it is awaited. With none, it waits for the score and uses the usual cache.
    `baseline` is the answer that a pairwise scorer compares with.
    """

    @functools.wraps(score, assigned=("__name__", "__qualname__", "__doc__"))
    def public(self: S, case: Any, answer: Any, ask: ScorerAsk | None = None, *, baseline: Any = None) -> Any:
        async def with_ask(ask: ScorerAsk, scope: Scope) -> Outcome:
            other = ask.baseline if baseline is None else as_answer(baseline)
            own = ScorerAsk(ask.llm, task=ask.task, baseline=other, variables=ask.variables, edit=ask.edit)
            with ask.waiting():
                return await score(self.bind(scope), as_case(case), as_answer(answer), own)

        if ask is None:
            return block_on(outside_a_run(lambda llm, scope: with_ask(ScorerAsk(llm), scope)))
        return score(self, case, answer, ask) if ask.scope is None else with_ask(ask, ask.scope)

    return public


def part_name(name: str, part: str) -> str:
    return f"{name}.{part}" if part else name


def score_parents(scorers: Mapping[str, BuiltInScorer], asked_for: Iterable[str | None]) -> dict[str, str]:
    """Maps each stored score to its scorer, as `invoice.total` to `invoice`.

    A name in `asked_for` is included if its scorer may turn out to give it, as a function's parts are known only once
    it has run.
    """
    parents = {score: name for name, scorer in scorers.items() for score in scorer.names(name)}
    for score in filter(None, asked_for):
        name, _, part = score.partition(".")
        if name in scorers and scorers[name].may_give(part):
            parents.setdefault(score, name)
    return parents
