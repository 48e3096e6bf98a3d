"""Checks that each case brings with it."""

from typing import Any, ClassVar, Self

from evalkit.core.answer import Answer
from evalkit.core.case import Case, column_named
from evalkit.core.errors import EvalkitError, located, suggest
from evalkit.core.spec import default
from evalkit.data.files import parse_yaml
from evalkit.data.nested import structured
from evalkit.models import OptionalModelRef, Scope
from evalkit.scorers.judge import Judge
from evalkit.scorers.rules import Contains, Equals, Json, Length, Regex
from evalkit.scorers.scorer import Outcome, Score, Scorer, ScorerAsk, asks_models, bounds_of
from evalkit.scorers.scoring import all_of, score_answer
from evalkit.scorers.similar import Similar
from evalkit.scorers.tool_call import ToolCall

# A dataset is data: it may not run code, read files or choose where text is sent.
_SCORERS: list[type[Scorer]] = [Equals, Contains, Regex, Json, Length, ToolCall, Judge, Similar]
_ALLOWED = {scorer.kind: scorer for scorer in _SCORERS}
_MODEL_KEYS = {"judge": "model", "similar": "embedding_model"}  # The scorer's key that names each one's model.
_MOST_CHECKS = 100


class Checks(Scorer):
    """1 when every check in the case's `column` passes, else 0. A case with an empty cell is not scored.

    The cell holds one scorer or a list, as JSON or YAML, in the suite file's form. `model` grades its `judge` checks,
    and `embedding_model` serves its `similar` checks.
    """

    kind: ClassVar[str] = "checks"
    column: str = "checks"
    model: OptionalModelRef = default(None)
    embedding_model: OptionalModelRef = default(None)

    def bind(self, scope: Scope) -> Self:
        bound = scope.bind(self)
        if self.embedding_model is None:
            return bound
        similar = Similar(model=self.embedding_model).bind(scope)
        return bound.model_copy(update={"embedding_model": dict(similar)["model"]})

    def is_for_case(self, case: Case) -> bool:
        return super().is_for_case(case) and bool(self.checks_of(case))

    def columns_read(self) -> list[str]:
        return [*super().columns_read(), self.column]

    def checks_of(self, case: Case) -> list[Scorer]:
        cell = structured(case[column_named(self.column, case)])
        with located(case.place):
            if isinstance(cell, str):
                cell = parse_yaml(cell, f"'{self.column}'")
            if cell is None:
                return []
            specs = cell if isinstance(cell, list) else [cell]
            if len(specs) > _MOST_CHECKS:
                raise EvalkitError(f"{len(specs):,} checks, and the limit is {_MOST_CHECKS} for each case.")
            checks = []
            for number, spec in enumerate(specs, 1):
                with located(f"check {number}"):
                    check = self._build(spec)
                    if check.is_for_case(case):
                        checks.append(check)
        return checks

    def _build(self, spec: Any) -> Scorer:
        if not isinstance(spec, dict) or "type" not in spec:
            raise EvalkitError('write a check as {"type": "contains", "value": "..."}, and several as a list.')
        if str(spec["type"]) not in _ALLOWED:
            raise EvalkitError(f"a case cannot use the type '{spec['type']}'. {suggest(str(spec['type']), _ALLOWED)}")
        for key in map(str, spec):
            if key == "model" or key.endswith("_file"):
                raise EvalkitError(f"a case cannot set '{key}'. Models and files are named in the suite.")
        if key := _MODEL_KEYS.get(spec["type"], ""):
            if getattr(self, key) is None:
                raise EvalkitError(
                    f"a {spec['type']} check needs a model. Give one to the scorer: {{type: checks, {key}: ...}}."
                )
            spec = spec | {"model": getattr(self, key)}
        check = _ALLOWED[spec["type"]](**{str(key): value for key, value in spec.items() if key != "type"})
        low, high = bounds_of(check) or (0, 1)
        if check.pass_at is not None and not low < check.pass_at <= high:
            raise EvalkitError(f"pass_at must be above {low:g} and at most {high:g}.")
        return check

    @asks_models
    async def score(self, case: Case, answer: Answer, ask: ScorerAsk) -> Outcome:
        checks = self.checks_of(case)
        outcomes = await all_of((score_answer(check, ask.item, ask.llm) for check in checks), ask.llm)
        results = []
        for check, outcome in zip(checks, outcomes, strict=True):
            mark = check.scale_for("").pass_at
            results += [
                {"type": check.kind, "passed": score.value >= mark, "score": score.value, "reason": score.reason}
                for score in (outcome.values() if isinstance(outcome, dict) else [outcome])
                if score is not None
            ]
        failed = [f"{result['type']}: {result['reason'] or 'failed.'}" for result in results if not result["passed"]]
        reason = " ".join([f"Passed {len(results) - len(failed)} of {len(results)}.", *failed])
        return Score(float(not failed), reason, {"checks": results}) if results else None
