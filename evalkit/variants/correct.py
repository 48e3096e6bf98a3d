"""Self-correction: a variant whose answers are checked, and rewritten where claims fail."""

from contextvars import ContextVar
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import Field, PrivateAttr, field_validator

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, located, suggest
from evalkit.core.instructions import Edit
from evalkit.core.prompt_text import PromptText, prompt_in
from evalkit.core.spec import Description, default
from evalkit.core.text import digest
from evalkit.models import Model, OptionalModelRef, Scope
from evalkit.models.ask import Ask
from evalkit.models.forecast import UNWRITTEN, filler
from evalkit.scorers.grounded import embedded
from evalkit.scorers.grounded.correction import MOST_ROUNDS, ROUNDS, correct
from evalkit.scorers.grounded.scorer import Grounded, premium
from evalkit.scorers.kinds import build_scorer
from evalkit.scorers.scorer import Item
from evalkit.variants import catalog
from evalkit.variants.variant import Variant, asks_models

# Kept to detect a variant that ends up wrapping itself.
_BINDING: ContextVar[tuple["Correct", ...]] = ContextVar("binding", default=())


class Correct(Variant):
    """Wraps the variant `correct`, guided by the grounded scorer `check`. Give each by name or as an object.

    `model` is the corrector: by default the wrapped variant's model, else the verifier's. With `caveat`, an
    answer ends with the claims that could still not be verified.
    """

    kind: ClassVar[str] = "correct"
    correct: Any
    check: Any
    model: OptionalModelRef = default(None)
    rounds: int = Field(default=ROUNDS, ge=1, le=MOST_ROUNDS)
    caveat: bool = True
    _wraps: str | None = PrivateAttr(default=None)

    @field_validator("correct")
    @classmethod
    def _variant(cls, value: Any) -> Any:
        if isinstance(value, str | int):
            return str(value)
        return catalog.build(value, catalog.KINDS | {"correct": Correct})

    @field_validator("check")
    @classmethod
    def _scorer(cls, value: Any) -> Any:
        if isinstance(value, str | int):
            return str(value)
        return build_scorer({"type": "grounded"} | value if isinstance(value, dict) else value)

    def bind(self, scope: Scope) -> Self:
        wraps, variant = _look_up(self.correct, scope.variants, "correct", "variant")
        _, check = _look_up(self.check, scope.scorers, "check", "scorer")
        if not isinstance(check, Grounded):
            raise EvalkitError(f"check: this must be a grounded scorer, not one of type '{check.describe()['type']}'.")
        if any(outer is self for outer in _BINDING.get()):
            raise EvalkitError("these variants refer to each other in a circle. Name one that makes an answer.")
        token = _BINDING.set((*_BINDING.get(), self))
        try:
            variant = variant.bind(scope)
        finally:
            _BINDING.reset(token)
        with located("check"):
            check = check.bind(scope)
        usual = (spec for spec in (*variant.walk(), check.model) if isinstance(spec, Model) and spec != embedded.MODEL)
        model = scope.model(self.model) if self.model else next(usual, None)
        if model is None or model.model == "local":
            raise EvalkitError("name the corrector with `model`: the local verifier cannot write.")
        bound = self.model_copy(update={"correct": variant, "check": check, "model": model})
        bound._wraps = wraps
        return bound

    def describe(self) -> Description:
        return super().describe() | {"wraps": self._wraps} | premium(self)

    @asks_models
    async def generate(self, case: Case, ask: Ask) -> Answer:
        first: Answer = await self.correct.generate(case, Ask(ask.llm))
        is_unusable = first.error is not None or first.failure is not None or not first.output.strip()
        if is_unusable or not self.check.is_for_case(case):
            return first
        prompt = prompt_in(self.correct.describe()) or PromptText()  # Its facts must not be corrected away.
        checker = self.check.checker_for(Item(case, first, edit=Edit(prompt, prompt)), ask)
        correction = await correct(checker, self.model, first.output, first.finish_reason, self.rounds)
        if ask.guessed:
            unwritten = filler(len(first.output), digest([first.output, ask.llm.variant]))
            return replace(first, output=unwritten, finish_reason=UNWRITTEN)
        return replace(
            first,
            output=correction.text(self.caveat),
            finish_reason=correction.rounds[correction.kept].finish_reason,
            latency_s=None if first.latency_s is None else first.latency_s + ask.seconds,
            rows=first.rows | {"rounds": correction.round_rows(), "claims": correction.claim_rows()},
        )


def _look_up(value: Any, known: Any, key: str, noun: str) -> tuple[str | None, Any]:
    """The variant or scorer that `value` stands for, with its name in the suite if it has one."""
    if not isinstance(value, str):
        return next((name for name, each in known.items() if each is value), None), value
    if value not in known:
        raise EvalkitError(f"{key}: there is no {noun} '{value}'. {suggest(value, known)}")
    return value, known[value]
