"""Model calls about a stored run, with that run's cache, budget and models."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, Failure, NotRun, located
from evalkit.core.text import notify
from evalkit.data.files import read_yaml
from evalkit.data.storage import RunData
from evalkit.models import BoundClient, Forecast, Model, Reply, Request, Scope
from evalkit.models.model import ModelLike
from evalkit.runner.engine import Engine, Options
from evalkit.runner.estimate import estimate
from evalkit.runner.plan import Plan
from evalkit.runner.suite_file import Settings
from evalkit.runner.units import Unit
from evalkit.variants import BuiltInVariant

T = TypeVar("T")


class Question(NamedTuple, Generic[T]):
    request: Request
    parse: Callable[[Reply], T]
    sample: str = "0"  # The same request with another sample is a new call.


class _Asker(BuiltInVariant):
    """Runs questions as the engine runs cases, which gives them the estimate, the budget and the progress bar."""

    kind: ClassVar[str] = "questions"
    model: Model
    stage: str

    def forecast(self, case: Case, dry_run: Forecast) -> Answer:
        return Answer(dry_run.booked_to(stage=self.stage).call(case["question"].request).text)

    async def generate_answer(self, case: Case, llm: BoundClient) -> Answer:
        question = case["question"]
        case["result"] = await llm.booked_to(stage=self.stage).ask(question.request, parse=question.parse)
        return Answer("answered")


def suite_root(data: RunData) -> Path:
    """The folder of the suite that made the run, if the run is still in its `runs`. Else the working directory."""
    folder = data.folder and data.folder.resolve()
    return folder.parents[2] if folder and folder.parent.parent.name == "runs" else Path()


class Session:
    """One budget for any number of `ask` calls. Use it in a `with`."""

    def __init__(self, data: RunData, budget_usd: float | None, cache: bool | str | os.PathLike[str]) -> None:
        self._data = data
        changes: dict[str, Any] = {"stop_early": False} | ({} if budget_usd is None else {"budget_usd": budget_usd})
        self._plan = Plan(
            name=data.info.suite.name,
            task=None,
            cases=[],
            variants={},
            scorers={},
            settings=Settings(**data.info.suite.run | changes),
            scope=Scope(suite_root(data)),
        )
        self._engine = Engine(self._plan, Options(cache, wait=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._engine.__exit__(*error)

    @property
    def cost_usd(self) -> float | None:
        """What has been paid so far. None if a price is unknown."""
        ledger = self._engine.client.ledger
        return None if ledger.unpriced else ledger.billed

    def model(self, model: ModelLike) -> Model:
        """A name is looked up in suite.yaml's `models`, then among the run's own models. Else it is a model id."""
        with located("model"):
            if isinstance(model, str):
                model = self._named_models().get(model, model)
            if not isinstance(model, Model):
                model = Model(model) if isinstance(model, str) else Model(**model)
            return self._plan.scope.model(model)

    def _named_models(self) -> dict[str, Any]:
        suite = self._data.info.suite
        stored = [part.get("model") for part in (*suite.variants.values(), *suite.scorers.values())]
        models = {model["model"]: model for model in stored if isinstance(model, dict)}
        suite_file = self._plan.scope.root / "suite.yaml"
        keys = read_yaml(suite_file) if suite_file.exists() else None
        named = keys.get("models") if isinstance(keys, dict) else None
        return models | (named if isinstance(named, dict) else {})

    def ask(self, questions: Sequence[Question[T]], stage: str) -> list[T | Failure]:
        """The parsed replies to questions for one model, which are sent in this order. A wrong key is an error."""
        if not questions:
            return []
        engine, asker = self._engine, _Asker(model=questions[0].request.model, stage=stage)
        cases = [Case(case_id=str(number), question=question) for number, question in enumerate(questions)]
        units = [Unit(case, 0, case["question"].sample) for case in cases]
        plan = replace(self._plan, cases=cases, variants={stage: asker})
        expected = estimate(plan, units, engine.client.cache)
        if expected.calls:
            notify(repr(expected))
        engine.execute(plan, units, stage, enough=lambda _: False)
        if stop_errors := engine.client.sender.stop_errors:
            raise EvalkitError(f"the model could not be asked. {stop_errors[0]}")
        unasked = engine.client.budget.exhausted or NotRun("not_run", "the command ended first")
        return [unit.answers[stage].error or unit.case["result"] if unit.answers else unasked for unit in units]
