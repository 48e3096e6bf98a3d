"""Stored outputs scored again, as a new run."""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.spend import serving_calls
from evalkit.core import templates
from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, Failure, NotRun, located
from evalkit.core.frames import records
from evalkit.core.spec import Description
from evalkit.data import storage
from evalkit.data.cases import read_stored_cases
from evalkit.data.run_tables import EXTRA_SCHEMAS
from evalkit.data.storage import RunData
from evalkit.data.storage.answers import stored_answer
from evalkit.data.storage.case_files import files_by_case
from evalkit.data.storage.records import RescoredFrom
from evalkit.models import Scope
from evalkit.models.ask import Ask
from evalkit.runner.plan import Origin, Plan, bind_scorers
from evalkit.runner.run import run_plan
from evalkit.runner.session import Options, Session
from evalkit.runner.stored import stored_settings, suite_root
from evalkit.runner.units import Unit
from evalkit.scorers.kinds import build_scorer
from evalkit.variants.variant import Variant

_RULES_OF_A_GATE = ("min_mean", "critical")  # They name a scorer, but the standard rules may not apply them.


class _Stored(Variant):
    """A variant of the old run. It keeps its description and can make nothing new."""

    description: Description

    def describe(self) -> Description:
        return self.description

    async def generate(self, case: Case, ask: Ask) -> Answer:
        raise NotRun("not_run", "the stored run has no such answer")


def _variables(description: Mapping[str, Any]) -> set[str]:
    """The columns that the templates in a description use, which a judge sees where a case has no input."""
    names: set[str] = set()
    for key, value in description.items():
        if isinstance(value, dict):
            names |= _variables(value)
        elif key in ("system", "user") and isinstance(value, str):
            names |= templates.variables(value)
    return names


def rescore(
    data: RunData,
    scorers: Mapping[str, Any],
    budget_usd: float | None,
    out: Path | None,
    cache: bool | str | os.PathLike[str],
) -> Paired:
    """The new run has the old one's cases, variants, outputs, serving costs and labels, and no gate."""
    if data.folder is None or data["outputs"]["output"].isna().all():
        raise EvalkitError("this run has no stored outputs to score.")
    if data.info.status == "waiting":
        raise EvalkitError(f"{data.folder} is waiting for its batch. Run the suite again to collect it first.")
    if not isinstance(scorers, Mapping) or not scorers:
        raise EvalkitError('rescore needs scorers by name, as in {"quality": ek.Judge(model=...)}.')
    old = data.folder.resolve()
    if out is not None and out.resolve() == old:
        raise EvalkitError(f"{out} is the run that is being rescored. Choose another folder.")
    plan = stored_plan(data, scorers, budget_usd)
    if out is None and old.parent.parent.name == "runs":
        out = _beside(data.folder if data.folder.name == old.name else old)

    def carry_over(new: RunData, _: Session) -> None:
        new.labels = data.labels
        new.info.warnings = [*_warnings_about_answers(data), *new.info.warnings]
        new.info.unchecked_holds = _unchecked_holds(data, new)
        # The answers were paid for by the old run: they keep their price, and this run is billed nothing for them.
        served = serving_calls(data).assign(from_cache=True, billed_usd=0.0)
        new.tables["calls"] = pd.concat([served, new["calls"]], ignore_index=True)
        for name in EXTRA_SCHEMAS.keys() & data.tables.keys():
            rows = _rows_of_answers(data[name])
            if len(rows):
                new.tables[name] = pd.concat([rows, new[name]], ignore_index=True)

    return run_plan(plan, Options(cache), out, units=stored_units(data, plan), then=carry_over)


def _warnings_about_answers(data: RunData) -> list[str]:
    """A warning opens with its model's name. One about a model that only judged ends with the old scores."""
    answering = tuple(f"'{model}'" for model in serving_calls(data)["model"].unique())
    return [warning for warning in data.info.warnings if warning.startswith(answering)]


def _unchecked_holds(old: RunData, new: RunData) -> dict[str, list[str]]:
    """By variant, the scorers and the gate's rules that held it, and that the new run does not look at."""
    unchecked = {}
    for standing in decision_of(Paired(old)).candidates:
        reasons = [*old.info.unchecked_holds.get(standing.variant, [])]
        for check in (*standing.failed, *standing.hidden_losses):
            is_of_a_scorer = check.scorer and check.rule not in _RULES_OF_A_GATE
            reasons.append(check.scorer.partition(".")[0] if is_of_a_scorer else check.rule)
        if remaining := [reason for reason in dict.fromkeys(reasons) if not _is_run_again(reason, old, new)]:
            unchecked[standing.variant] = remaining
    return unchecked


def _is_run_again(scorer: str, old: RunData, new: RunData) -> bool:
    """A mended scorer often gets a new name. So it counts if the new run has as many scorers of its type."""
    before, after = old.info.suite.scorers, new.info.suite.scorers
    if scorer not in before:
        return scorer in after
    old_types, new_types = ([each.get("type") for each in scorers.values()] for scorers in (before, after))
    own_type = before[scorer].get("type")
    return scorer in after or new_types.count(own_type) >= old_types.count(own_type)


def _rows_of_answers(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of a feature's table that a variant made, rather than a scorer."""
    if "case_id" not in table:
        return table.iloc[:0]
    return table[table["scorer"].isna()] if "scorer" in table else table


def stored_plan(data: RunData, scorers: Mapping[str, Any], budget_usd: float | None) -> Plan:
    """The scorers come from Python, so their files lie in the working directory."""
    root = suite_root(data)
    built = {}
    for name, scorer in scorers.items():
        with located(f"scorers.{name}"):
            built[str(name)] = build_scorer(scorer)
    suite = data.info.suite
    variants: dict[str, Variant] = {name: _Stored(description=stored) for name, stored in suite.variants.items()}
    scope = Scope(Path(), variants=variants, scorers=built)
    scope.environment = Scope(root).environment
    bound = bind_scorers(built, scope)
    cases, files = read_stored_cases(data["cases"]), files_by_case(data)
    for case in cases:
        case.attached_files = tuple(files.get(case["case_id"], ()))
    goal = suite.simulated_user.get("goal", "{{ goal }}") if suite.simulated_user else ""
    return Plan(
        name=suite.name,
        task=suite.task,
        cases=cases,
        variants=variants,
        scorers=bound,
        settings=stored_settings(data, budget_usd),
        scope=Scope(root),
        run_info=_origin(data),
        used_columns=(*templates.variables(goal), *_variables(suite.variants)),
        cluster=suite.cluster,
        held_out=frozenset(data.info.held_out),
    )


def _origin(data: RunData) -> Origin:
    """How the old run chose its cases limits what new scores of them can prove, so its warnings carry over."""
    assert data.folder is not None
    old, flags = data.info, []
    if old.decided_on_held_out:
        flags.append("These are a confirmation's answers, so means and verdicts are those of the held-out cases.")
    if old.early_stop and old.early_stop.stopped:
        flags.append("The first run stopped early on a clear result, so these intervals are exploratory.")
    return {
        "rescored_from": old.rescored_from or RescoredFrom(run=data.folder.resolve().name, created=old.created),
        "git_commit": old.git_commit,
        "flags": list(dict.fromkeys([*old.flags, *flags])),
        "decided_on_held_out": old.decided_on_held_out,
        "is_quick_look": old.is_quick_look,
    }


def _beside(old: Path) -> Path:
    """A name that sorts just after the old run's. A rescoring that did not finish is resumed."""
    names = (old.with_name(f"{old.name}-rescored-{number}") for number in itertools.count(1))
    return next(path for path in names if not path.exists() or storage.read_info(path).status != storage.FINISHED)


def stored_units(data: RunData, plan: Plan) -> list[Unit]:
    cases = {case["case_id"]: case for case in plan.cases}
    scores, outputs = data["scores"], data["outputs"]
    never_tried = set(scores["error"][scores["status"] == "not_run"])
    units: dict[tuple[str, int], Unit] = {}
    for row in records(outputs):
        case_id, repeat = row["case_id"], row["repeat"]
        unit = units.setdefault((case_id, repeat), Unit(cases[case_id], repeat, str(repeat)))
        error = None
        if row["error"] is not None:
            error_class = NotRun if row["error"] in never_tried else Failure
            error = error_class.from_stored(row["error"])
        unit.answers[row["variant"]] = stored_answer(row, error)
    return list(units.values())
