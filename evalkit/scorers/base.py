"""What the engine asks of a scorer, and how one is built from the suite file's keys."""

import asyncio
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator

from evalkit.core.answer import Answer
from evalkit.core.case import Case, matches
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.scale import Scale, default_pass_mark
from evalkit.models import BoundClient, Forecast, Scope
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

    @property
    def context(self) -> Any:
        return self.case["context"] if self.answer.context is None else self.answer.context


# Stands for the low end of a scale that is known only once every score is in.
LOWEST_INFERRED = -math.inf

# A score, one score for each criterion, a named failure, or None for "does not apply".
Outcome = Score | dict[str, Score] | Failure | None


# What a suite takes as a scorer: an instance, a subclass, a plain function, or the keys of the suite file.
ScorerLike = Scorer | Callable[..., Any] | Mapping[str, Any]


class BuiltInScorer(Scorer):
    """A scorer as the engine sees it: it can forecast its calls, ask a model, and see all the answers to a case.

    A subclass sets `kind` and defines `score_item`. A user's Scorer runs inside a FunctionScorer.
    """

    kind: ClassVar[str]

    def score(self, case: Case, answer: Answer) -> Any:
        raise EvalkitError(f"{type(self).__name__} scores only inside a suite. Add it to `scorers`.")

    def bind(self, scope: Scope) -> Self:
        """A copy with names, files and models looked up. Only a bound scorer is ever run."""
        return scope.bind(self)

    def bounds(self) -> tuple[float, float] | None:
        """The lowest and highest score, or None if they must be inferred from the scores."""
        return (0.0, 1.0)

    def parts(self) -> list[str]:
        """The names of its several scores, where `score_item` gives a dict. The part "" has the scorer's own name."""
        return []

    def may_give(self, part: str) -> bool:
        """Whether a rule may name `NAME.part` though `parts` lacks it: a metric, or a part that is not yet known."""
        return False

    def default_columns(self) -> tuple[str, ...]:
        """The further columns that it reads although none of its settings names them."""
        return ()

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

    def score_failure(self, item: Item) -> Score | None:
        """The score that a failed answer settles without any call, or None if the answer must be scored."""
        failure = item.answer.failure
        if failure is None or self.failed_answers == "score":
            return None
        bounds = self.bounds()
        lowest = LOWEST_INFERRED if bounds is None else bounds[0]
        return Score(lowest, f"Failed answer: {failure.message}.")

    def forecast_case(self, items: list[Item], dry_run: Forecast) -> None:
        """Tell `dry_run` of each call that `score_case` could make."""
        self.forecast_all([item for item in items if self.score_failure(item) is None], dry_run)

    async def score_case(self, items: list[Item], llm: BoundClient) -> dict[str, Outcome]:
        """The outcome of each variant's answer to one case, by variant, failed answers included."""
        outcomes: dict[str, Outcome] = {item.variant: self.score_failure(item) for item in items}
        unsettled = [item for item in items if outcomes[item.variant] is None]
        for item, outcome in zip(unsettled, await self.score_all(unsettled, llm), strict=True):
            outcomes[item.variant] = outcome
        return outcomes

    def forecast(self, item: Item, dry_run: Forecast) -> None:
        """Tell `dry_run` of each call that `score_item` could make, and raise EvalkitError if the case is unfit."""

    def cached(self, item: Item, dry_run: Forecast) -> Outcome:
        """The outcome, if the cache already tells it."""
        return None

    def forecast_all(self, items: list[Item], dry_run: Forecast) -> None:
        for item in items:
            self.forecast(item, dry_run.booked_to(variant=item.variant))

    @abstractmethod
    async def score_item(self, item: Item, llm: BoundClient) -> Outcome:
        """The outcome of one answer. It may raise a Failure as well as return one."""

    async def score_all(self, items: list[Item], llm: BoundClient) -> list[Outcome]:
        """Score several variants' answers to one case."""

        async def attempt(item: Item) -> Outcome:
            try:
                return await self.score_item(item, llm.booked_to(variant=item.variant))
            except Failure as failure:
                return failure

        return await asyncio.gather(*map(attempt, items))

    def describe(self) -> dict[str, Any]:
        settings = {"type": self.kind, **super().describe()}
        if self.failed_answers == "lowest":  # Runs stored without this key must still have the same scorer.
            del settings["failed_answers"]
        return settings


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
