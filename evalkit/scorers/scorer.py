"""The one interface of all scorers, the user's and our own."""

import functools
import inspect
import math
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, Field

from evalkit.core.answer import Answer, Rows
from evalkit.core.case import Case, matches
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.extension import Extension, describe_extension, is_built_in
from evalkit.core.instructions import NO_PROMPT, Edit
from evalkit.core.loop import block_on
from evalkit.core.scale import Scale, default_pass_mark
from evalkit.core.secrets import masked_settings
from evalkit.core.spec import Description, Spec, import_name
from evalkit.core.text import digest
from evalkit.models import Reply, Scope
from evalkit.models.ask import Ask, as_case, outside_a_run

LOWEST_INFERRED = -math.inf  # Stands for the low end of a scale that is known only once every score is in.


@dataclass
class Score:
    """One answer's score. Higher is better.

    Attributes:
        value: The number.
        reason: Why, in words. The report shows it beside the answer.
        detail: Anything else, stored as JSON in the `detail` column of the scores table.
    """

    value: float
    reason: str | None = None
    detail: dict[str, Any] | None = None
    rows: Rows = field(default_factory=dict, repr=False)


# A score, one score for each part, a named failure, or None for "does not apply".
Outcome = Score | dict[str, Score] | Failure | None


@dataclass(frozen=True)
class Item:
    """One answer to score, with all that a scorer may know of it."""

    case: Case
    answer: Answer
    variant: str = ""
    task: str | None = None
    baseline: Answer | None = None  # The baseline's answer to this case; None when `answer` is that one.
    variables: tuple[str, ...] = ()  # The columns that the suite's prompts use.
    edit: Edit = NO_PROMPT  # The baseline's prompt, and the one that gave this answer.
    scope: Scope | None = None  # Where the models are looked up that the user's code asks for.

    @property
    def context(self) -> Any:
        return self.case["context"] if self.answer.context is None else self.answer.context


@dataclass(kw_only=True)
class ScorerAsk(Ask):
    """A scorer's `ask`. `baseline` is the baseline's answer to this case, and None outside a suite."""

    item: Item
    baseline: Answer | None = None

    def _text(self, reply: Reply) -> str:
        """An empty or blocked reply is a failed measurement, which the scorer must not take for a verdict."""
        reply.check(whole=False)
        return reply.text


class Scorer(Extension):
    """The base of every scorer. To write your own, subclass it and define `score`.

    ```python
    class Polite(ek.Scorer):
        word: str = "please"

        def score(self, case, answer):
            return self.word in answer.output
    ```

    Each annotated attribute is a setting: an argument in Python, and a key in the suite file. An attribute named
    `scale` gives the lowest and highest score, and one named `timeout` the seconds that one call may take.

    Attributes:
        when: Limits the scorer to cases with these cell values.
        pass_at: The least acceptable score.
        failed_answers: An empty or blocked answer takes the `lowest` score, unless this is `score`.
    """

    kind: ClassVar[str]  # Of a built-in: its `type` in a suite file.
    template_keys: ClassVar[tuple[str, ...]] = ()  # The settings that hold templates over the case's columns.
    when: dict[str, Any] | None = None
    pass_at: float | None = None
    failed_answers: Literal["lowest", "score"] = "lowest"

    @abstractmethod
    def score(self, case: Case, answer: Answer, *ask: Any, **keys: Any) -> Any:
        """Score one answer to one case. It may be `async def`.

        With a third parameter, `ask`, it calls models through the cache, the budget and the ledger:
        `await ask(model, text_or_messages, schema=None)`.

        Return a number, a bool, a `(score, reason)` pair or a `Score`; a dict of those for several scores at once; or
        None where the scorer does not apply.
        """

    # The hooks below have names that a user's own settings are unlikely to take.

    def bind(self, scope: Scope) -> Self:
        """A copy with names, files and models looked up. Only a bound scorer is ever run."""
        return scope.bind(self)

    def for_rechecks(self) -> Self:
        """The scorer that judges the gate's fresh samples."""
        return self

    def own_code(self) -> Callable[..., Any] | None:
        """The user's code that gives the scores. None for a built-in."""
        return None if is_built_in(self.score) else self.score

    def is_for_case(self, case: Case) -> bool:
        return self.when is None or matches(case, self.when)

    def columns_read(self) -> Iterable[str]:
        """The columns that it reads by name, and not through a template."""
        return self.when or ()

    def part_names(self) -> list[str]:
        """The keys of its several scores, where they are known before it runs. "" has the scorer's own name."""
        return []

    def may_give(self, part: str) -> bool:
        """Whether a rule may name `NAME.part` though it is not yet known, as a part of the user's own scores is not."""
        return self.own_code() is not None

    def score_failure(self, item: Item) -> Score | dict[str, Score] | None:
        """The score that a failed answer settles without any call, or None if the answer must be scored."""
        if item.answer.failure is None or self.failed_answers == "score":
            return None
        lowest, _ = bounds_of(self) or (LOWEST_INFERRED, None)
        return Score(lowest, f"Failed answer: {item.answer.failure.message}.")

    def scale_for(self, name: str, observed: tuple[float, float] = (0.0, 1.0)) -> Scale:
        """The `observed` bounds count where the scorer declares none."""
        bounds = bounds_of(self) or observed
        return Scale(*bounds, default_pass_mark(*bounds) if self.pass_at is None else self.pass_at, name)

    def describe(self) -> Description:
        """The user's code is stored with a hash of its source, so that a comparison can tell that it changed."""
        settings = super().describe()
        code = self.own_code()
        if is_built_in(self.score):
            settings = {"type": self.kind, **settings, **describe_extension(code)}
        else:
            code = type(self)
            common = {key: settings[key] for key in Scorer.model_fields if key in settings}
            limits = Limits.of(self).describe()
            own = {"function": import_name(code), **limits, "settings": masked_settings(settings)}
            settings = {"type": "function", **common, **own}
        with suppress(OSError, TypeError):
            if code is not None:
                settings["code"] = digest(inspect.getsource(code))[:12]
        if self.failed_answers == "lowest":  # Runs stored without these keys must still have the same scorer.
            del settings["failed_answers"]
        if settings.get("sees_prompt"):
            del settings["sees_prompt"]
        return settings


# What a suite takes as a scorer: an instance, a subclass, a plain function, or the keys of the suite file.
ScorerLike = Scorer | Callable[..., Any] | Mapping[str, Any]


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("give the lowest score, then the highest")
    return bounds


Bounds = Annotated[tuple[float, float], AfterValidator(_ascending)]


class Limits(Spec):
    """The attributes that have a meaning on the user's scorer, checked even where they are plain constants."""

    pass_at: float | None = None
    scale: Bounds | None = None
    timeout: float = Field(default=120, gt=0)

    @classmethod
    def of(cls, scorer: Scorer) -> Self:
        return cls(**{name: getattr(scorer, name) for name in cls.model_fields if hasattr(scorer, name)})


def bounds_of(scorer: Scorer) -> tuple[float, float] | None:
    """The lowest and highest score, or None if they must be inferred from the scores."""
    return getattr(scorer, "scale", (0.0, 1.0)) if scorer.own_code() is None else Limits.of(scorer).scale


def part_name(name: str, part: str) -> str:
    return f"{name}.{part}" if part else name


def score_names(name: str, parts: Iterable[str]) -> list[str]:
    """The names under which a scorer's scores are stored."""
    return [part_name(name, part) for part in parts] or [name]


def score_parents(scorers: Mapping[str, Scorer], asked_for: Iterable[str | None]) -> dict[str, str]:
    """Maps each stored score to its scorer, as `invoice.total` to `invoice`, and those `asked_for` that it may give."""
    parents = {score: name for name, scorer in scorers.items() for score in score_names(name, scorer.part_names())}
    for score in filter(None, asked_for):
        name, _, part = score.partition(".")
        if name in scorers and scorers[name].may_give(part):
            parents.setdefault(score, name)
    return parents


S = TypeVar("S", bound=Scorer)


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
        if ask is not None and ask.scope is None:  # A run has bound this scorer.
            return score(self, case, answer, ask)
        case, answer = as_case(case), as_answer(answer)

        async def with_ask(ask: ScorerAsk, scope: Scope) -> Outcome:
            other = ask.baseline if baseline is None else as_answer(baseline)
            item = replace(ask.item, case=case, answer=answer, baseline=None if other is answer else other, scope=scope)
            with ask.waiting():
                return await score(self.bind(scope), case, answer, ScorerAsk(ask.llm, item=item, baseline=other))

        if ask is not None and ask.scope is not None:
            return with_ask(ask, ask.scope)
        return block_on(outside_a_run(lambda llm, scope: with_ask(ScorerAsk(llm, item=Item(case, answer)), scope)))

    return public
