"""Tiered judging: a cheap judge scores, and a strong one takes the doubtful cases and a random audit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator

from evalkit.core.case import Case, matches
from evalkit.core.errors import EvalkitError, Failure, NotRun
from evalkit.core.spec import Converted
from evalkit.core.text import digest
from evalkit.data.files import Cells
from evalkit.models import Asker, Model, Scope
from evalkit.models.forecast import Unwritten
from evalkit.scorers import catalog
from evalkit.scorers.pairwise import Pairwise
from evalkit.scorers.scorer import (
    Item,
    Outcome,
    Score,
    Scorer,
    ScorerLike,
    bounds_of,
)
from evalkit.scorers.scoring import JointScorer, bind_scorer, score_answers

_Why = Literal["routed", "no_verdict", "band", "audit"]  # What sends a case to the strong judge.
_DOUBTFUL = (0.4, 0.6)  # The default band, as shares of the scale.
_GUESSED_ESCALATION = 0.3  # For the first estimate; later ones use the observed share.
Tier = Converted[str | Model | ScorerLike, Scorer]


class Cascade(JointScorer):
    """`cheap` and `strong` are scorers on one scale; a model by itself stands for a default judge.

    A case goes to `strong`, with all its variants, when a cheap score is missing or inside `band`, when its
    cells match `route`, or when it is drawn for the `audit`, a share of the cases.
    """

    kind: ClassVar[str] = "cascade"
    cheap: Tier
    strong: Tier
    band: tuple[float, float] | None = None
    route: Cells | None = None
    audit: float = Field(default=0.1, ge=0, le=1)
    min_agreement: float = Field(default=0.8, gt=0, lt=1)
    seed: int = 0

    @field_validator("cheap", "strong", mode="before")
    @classmethod
    def _tier(cls, tier: Any) -> Scorer:
        tier = {"model": tier} if isinstance(tier, str | Model) else tier
        keys = {"type": "judge", **tier} if isinstance(tier, Mapping) else tier
        return catalog.build(keys, [*catalog.SCORERS, Cascade])

    def bind(self, scope: Scope) -> Self:
        cheap, strong = bind_scorer(self.cheap, scope), bind_scorer(self.strong, scope)
        bounds = bounds_of(strong)
        if bounds is None or bounds_of(cheap) != bounds:
            raise EvalkitError("cheap and strong must declare the same scale.")
        for tier in (cheap, strong):
            if tier.part_names() or tier.when or isinstance(tier, JointScorer | Pairwise):
                raise EvalkitError(
                    "a tier gives one score an answer: no criteria, `when`, cascade or pairwise, and no instructions."
                )
        low, high = bounds
        band = self.band or tuple(low + share * (high - low) for share in _DOUBTFUL)
        if not low <= band[0] <= band[1] <= high:
            raise EvalkitError(f"band must be a lower and a higher score from {low:g} to {high:g}.")
        return self.model_copy(update={"cheap": cheap, "strong": strong, "band": band})

    @property
    def scale(self) -> tuple[float, float] | None:
        return bounds_of(self.strong)

    def columns_read(self) -> list[str]:
        return [*super().columns_read(), *(self.route or ())]

    def for_rechecks(self) -> Self:
        """The strong judge has the last word on a break. An empty route matches every case."""
        return self.model_copy(update={"route": {}})

    def _routed(self, case: Case) -> bool:
        return self.route is not None and matches(case, self.route)

    def _audited(self, case: Case) -> bool:
        """Drawn by a hash of the case's id, so that every run audits the same cases."""
        return int(digest(["audit", self.seed, case["case_id"]])[:8], 16) < self.audit * 16**8

    async def score_all(self, items: list[Item], llm: Asker) -> list[Outcome]:
        case = items[0].case
        cheap_outcomes: list[Outcome] = [None] * len(items)
        why: _Why | None = "routed"
        if not self._routed(case):
            cheap_outcomes = await score_answers(self.cheap, items, llm)
            if any(isinstance(outcome, Unwritten) for outcome in cheap_outcomes):
                likely = 1.0 if self._audited(case) else _GUESSED_ESCALATION
                return await score_answers(self.strong, items, llm.booked_to(round=1, likely=likely))
            if not_run := next((outcome for outcome in cheap_outcomes if isinstance(outcome, NotRun)), None):
                return [not_run] * len(items)
            why = self._doubt(cheap_outcomes) or ("audit" if self._audited(case) else None)
        if why:
            strong_outcomes = await score_answers(self.strong, items, llm.booked_to(round=1))
            failed = [outcome for outcome in strong_outcomes if isinstance(outcome, Failure)]
            # If only the audit failed, keep the cheap scores: they were never in doubt.
            if why != "audit" or not failed or any(isinstance(failure, NotRun) for failure in failed):
                return [
                    _with_detail(
                        strong, tier="strong", why=why, cheap_score=cheap.value if isinstance(cheap, Score) else None
                    )
                    for cheap, strong in zip(cheap_outcomes, strong_outcomes, strict=True)
                ]
        return [_with_detail(cheap, tier="cheap") for cheap in cheap_outcomes]

    def _doubt(self, outcomes: list[Outcome]) -> _Why | None:
        assert self.band is not None
        if any(isinstance(outcome, Failure) for outcome in outcomes):
            return "no_verdict"
        scores = [outcome.value for outcome in outcomes if isinstance(outcome, Score)]
        return "band" if any(self.band[0] <= score <= self.band[1] for score in scores) else None


def _with_detail(outcome: Outcome, **detail: Any) -> Outcome:
    return replace(outcome, detail=(outcome.detail or {}) | detail) if isinstance(outcome, Score) else outcome
