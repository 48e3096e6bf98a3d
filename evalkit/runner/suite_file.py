"""The keys of a suite, checked but not yet looked up."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from evalkit.analysis.decision.rules import Gate, build_rules
from evalkit.core.errors import EvalkitError, located
from evalkit.core.spec import Converted, Spec, default
from evalkit.data.files import read_yaml
from evalkit.data.holdout import Holdout, checked_holdout
from evalkit.models import Model
from evalkit.models.model import ModelLike, model_from
from evalkit.models.traffic.sender import MAX_WAIT_S
from evalkit.scorers.kinds import build_scorer
from evalkit.scorers.scorer import Scorer, ScorerLike
from evalkit.variants.conversations.simulated_user import SimulatedUser
from evalkit.variants.grid import expand_grid
from evalkit.variants.kinds import build_variant
from evalkit.variants.variant import Variant, VariantLike


class Settings(Spec):
    """The `run` key."""

    concurrency: int = Field(default=16, ge=1, le=1000)
    repeats: int = Field(default=1, ge=1, le=1000)
    seed: int = 0
    budget_usd: float | None = Field(default=None, ge=0)
    daily_budget_usd: float | None = Field(default=None, ge=0)
    stop_early: bool = False
    max_wait_s: float = Field(default=MAX_WAIT_S, ge=0)


class CaseFile(Spec):
    """The long form of the `cases` key."""

    path: Any
    columns: dict[str, str | None] = Field(default_factory=dict)
    files_from: list[Path] = Field(default_factory=list)  # Folders outside the dataset's that its files may lie in.

    @field_validator("files_from", mode="before")
    @classmethod
    def _one_or_many(cls, folders: Any) -> Any:
        return [folders] if isinstance(folders, str | Path) else folders


def _named(section: str, build: Callable[[Any], object]) -> BeforeValidator:
    """Builds each part of a section such as `scorers`, and puts its name into any error."""

    def build_all(parts: Any) -> dict[str, object]:
        if not isinstance(parts, Mapping):
            raise ValueError("give each one a name, as in `name: {...}`")
        built = {}
        for name, part in parts.items():
            if not isinstance(name, str | int | float) or isinstance(name, bool) or not str(name).strip():
                raise ValueError(f"{name!r} cannot be a name; put it in quotes")
            with located(f"{section}.{name}"):
                built[str(name)] = build(part)
        return built

    return BeforeValidator(build_all)


def _case_file(cases: Any) -> Any:
    return cases if isinstance(cases, Mapping | CaseFile) else {"path": cases}


def _gate(gate: Any) -> list[Gate]:
    with located("gate"):
        return build_rules(gate)


_Keys = Mapping[str, Any]
_Cases = Annotated[CaseFile, BeforeValidator(_case_file)]
_Models = Annotated[dict[str, Model], _named("models", model_from)]
_Variants = Annotated[dict[str, Variant], _named("variants", build_variant), AfterValidator(expand_grid)]
_Scorers = Annotated[dict[str, Scorer], _named("scorers", build_scorer)]
_Rules = Annotated[list[Gate], BeforeValidator(_gate)]
_Holdout = Annotated[Holdout | None, BeforeValidator(checked_holdout)]


class SuiteFile(Spec):
    """These keys are also the arguments of `Suite`."""

    cases: Converted[Any, _Cases]
    variants: Converted[Mapping[str, VariantLike], _Variants] = Field(min_length=1)
    scorers: Converted[Mapping[str, ScorerLike], _Scorers] = Field(min_length=1)
    name: str = "suite"
    task: str | None = None
    models: Converted[Mapping[str, ModelLike], _Models] = default({})
    run: Converted[_Keys, Settings] = default(Field(default_factory=Settings))
    gate: Converted[bool | Gate | _Keys | Sequence[Gate | _Keys], _Rules] = default([])
    cluster: str | None = None
    simulated_user: Converted[_Keys | None, SimulatedUser | None] = default(None)
    holdout: Converted[float | _Keys | None, _Holdout] = default(None)

    @classmethod
    def read(cls, path: Path) -> "SuiteFile":
        if not path.exists():
            raise EvalkitError(f"there is no suite file {path}. `evalkit init` writes one to start from.")
        return cls.from_keys(read_yaml(path), path)

    @classmethod
    def from_keys(cls, keys: Any, path: Path) -> "SuiteFile":
        with located(str(path)):
            if not isinstance(keys, dict):
                raise EvalkitError("a suite file holds the keys cases, variants and scorers.")
            given: dict[str, Any] = {str(key): value for key, value in keys.items() if value is not None}
            given.setdefault("name", path.stem)
            if "gate" in keys:  # A bare `gate:` asks for one.
                given.setdefault("gate", True)
            return cls(**given)
