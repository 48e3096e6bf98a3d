"""What further model calls about a stored run take from it: its cache, its budget and its models."""

import os
from pathlib import Path

from evalkit.core.errors import located
from evalkit.data.files import read_yaml
from evalkit.data.storage import RunData
from evalkit.models import Model, Scope
from evalkit.models.model import ModelLike, model_from
from evalkit.runner.session import Options, Session
from evalkit.runner.suite_file import Settings


def suite_root(data: RunData) -> Path:
    """The folder of the suite that made the run, if the run is still in its `runs`. Else the working directory."""
    folder = data.folder and data.folder.resolve()
    return folder.parents[2] if folder and folder.parent.parent.name == "runs" else Path()


def stored_settings(data: RunData, budget_usd: float | None) -> Settings:
    budget = {} if budget_usd is None else {"budget_usd": budget_usd}
    return Settings.model_validate(data.info.suite.run | {"stop_early": False} | budget)


def session_for(data: RunData, budget_usd: float | None, cache: bool | str | os.PathLike[str]) -> Session:
    return Session(Scope(suite_root(data)), stored_settings(data, budget_usd), Options(cache, wait=True))


def find_model(data: RunData, model: ModelLike) -> Model:
    """A name is looked up in suite.yaml's `models`, then among the run's own models. Else it is a model id."""
    with located("model"):
        named = _named_models(data).get(model, model) if isinstance(model, str) else model
        return Scope(suite_root(data)).model(model_from(named))


def _named_models(data: RunData) -> dict[str, ModelLike]:
    suite = data.info.suite
    stored = [part.get("model") for part in (*suite.variants.values(), *suite.scorers.values())]
    models: dict[str, ModelLike] = {model["model"]: model for model in stored if isinstance(model, dict)}
    suite_file = suite_root(data) / "suite.yaml"
    keys = read_yaml(suite_file) if suite_file.exists() else None
    named = keys.get("models") if isinstance(keys, dict) else None
    return models | (named if isinstance(named, dict) else {})
