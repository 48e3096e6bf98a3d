"""The unit of work, one case and repeat with all its variants, and the rows that it leaves."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.core.answer import Answer, Rows
from evalkit.core.case import Case
from evalkit.core.errors import Failure, NotRun, located
from evalkit.core.scale import infer_bounds
from evalkit.core.text import to_json, to_text
from evalkit.models import Asker, Forecast
from evalkit.runner.engine import Job
from evalkit.runner.plan import Plan
from evalkit.scorers.scorer import LOWEST_INFERRED, Item, Outcome, Score, part_name
from evalkit.scorers.scoring import score_case
from evalkit.variants.prompt import preview_of


@dataclass
class Unit:
    """One case and repeat, filled in as it runs. An answer that is there from the start is not generated again.

    `sample` goes into every cache key, so a unit with a new one gets fresh replies.
    """

    case: Case
    repeat: int
    sample: str
    answers: dict[str, Answer] = field(default_factory=dict)
    outcomes: dict[str, dict[str, Outcome]] = field(default_factory=dict)  # By scorer, then variant.
    done: bool = False

    @property
    def failures(self) -> list[Failure]:
        outcomes = [outcome for by_variant in self.outcomes.values() for outcome in by_variant.values()]
        errors = [answer.error for answer in self.answers.values()]
        return [result for result in (*errors, *outcomes) if isinstance(result, Failure)]


def make_units(plan: Plan, salt: str = "") -> list[Unit]:
    """Every case and repeat, in the dataset's order."""
    return [Unit(case, repeat, f"{salt}{repeat}") for case in plan.cases for repeat in range(plan.settings.repeats)]


async def run_unit(plan: Plan, unit: Unit, llm: Asker, steps: Counter[str]) -> Unit:
    """The job of one unit: every variant answers, then every scorer scores. A rehearsal leaves the unit as it was."""
    case = unit.case
    place: Callable[[str], AbstractContextManager[object]] = nullcontext
    if isinstance(llm, Forecast):  # This is also where a case that a template or scorer cannot use is refused.
        unit, place, steps = replace(unit, answers=dict(unit.answers), outcomes={}), located, Counter()

    async def generate(name: str) -> None:
        variant = plan.variants[name]
        with place(f"variants.{name}"):
            try:
                unit.answers[name] = await plan.host.generate_answer(variant, case, llm.booked_to(variant=name))
            except Failure as failure:
                unit.answers[name] = Answer(messages=preview_of(variant, case), error=failure)
        steps["answers"] += 1

    async def score(name: str, items: list[Item]) -> None:
        with place(f"scorers.{name}"):
            if (scorer := plan.scorers[name]).is_for_case(case):
                unit.outcomes[name] = await score_case(scorer, items, llm.booked_to(stage="judge", scorer=name))
        steps["scores"] += 1

    await llm.together(generate(name) for name in plan.variants if name not in unit.answers)
    items = plan.items(case, unit.answers)
    await llm.together(score(name, items) for name in plan.scorers)
    unit.done = True
    return unit


def unit_job(plan: Plan, unit: Unit, steps: Counter[str] | None = None) -> Job[Unit]:
    """`steps` counts the answers and scores for a progress bar."""
    counted = Counter[str]() if steps is None else steps
    given = dict(unit.answers)

    def undo() -> None:
        unit.answers.clear()
        unit.answers.update(given)
        unit.outcomes.clear()
        unit.done = False

    return Job(lambda llm: run_unit(plan, unit, llm, counted), unit.sample, unit.case["case_id"], unit.repeat, undo)


def tabulate(plan: Plan, units: list[Unit], unfinished: Failure, lowest_scores: dict[str, float]) -> Rows:
    """The rows of each table. Every planned answer and score gets a row, with `unfinished` if it never ran."""
    for unit in units:
        for name, outcomes in unit.outcomes.items():
            for outcome in outcomes.values():
                plan.note_parts(name, outcome)
    tables: Rows = defaultdict(list)
    for unit in units:
        skipped = {name for name, scorer in plan.scorers.items() if not scorer.is_for_case(unit.case)}
        for variant in plan.variants:
            keys = {"case_id": unit.case["case_id"], "variant": variant, "repeat": unit.repeat}
            answer = unit.answers.get(variant) or Answer(error=unfinished)
            tables["outputs"].append(keys | _output(answer))
            _extend(tables, answer.rows, keys)
            for name in plan.scorers:
                outcome = answer.error or unit.outcomes.get(name, {}).get(variant, unfinished)
                if name in skipped:
                    outcome = None
                for stored, part in _split(outcome, answer, name, plan.parts(name)).items():
                    tables["scores"].append(keys | {"scorer": stored} | _score(part))
                    if isinstance(part, Score):
                        _extend(tables, part.rows, keys | {"scorer": stored})
    _fill_lowest_scores(tables["scores"], lowest_scores)
    return tables


def _fill_lowest_scores(rows: list[dict[str, Any]], lowest_scores: dict[str, float]) -> None:
    """Give failed answers the low end of a scale that their scorer does not declare.

    `lowest_scores` remembers it from the run itself, as the few scores of a recheck could suggest another scale.
    """
    import pandas as pd

    values: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        if row["score"] not in (None, LOWEST_INFERRED):
            values[row["scorer"]].append(row["score"])
    for name, scores in values.items():
        lowest_scores.setdefault(name, infer_bounds(pd.Series(scores))[0])
    for row in rows:
        if row["score"] == LOWEST_INFERRED:
            row["score"] = lowest_scores.get(row["scorer"], 0.0)


def _extend(tables: Rows, rows: Rows, keys: dict[str, Any]) -> None:
    for table, new_rows in rows.items():
        tables[table].extend(keys | row for row in new_rows)


def _split(outcome: Outcome, answer: Answer, name: str, parts: list[str]) -> dict[str, Score | Failure | None]:
    """One outcome for each row of the scores table, by the name that it is stored under."""
    if not parts:
        if isinstance(outcome, dict):
            return {name: Failure("scorer_invalid", "a dict of scores was returned where one score is needed")}
        return {name: outcome}
    if isinstance(outcome, dict):
        return {part_name(name, part): outcome.get(part) for part in parts}
    if isinstance(outcome, Score) and answer.failure is None:
        outcome = Failure("scorer_invalid", "the function returned one score here, and a dict for other answers")
    return {part_name(name, part): outcome for part in parts}


def _output(answer: Answer) -> dict[str, Any]:
    return {
        "messages": to_json(answer.messages) if answer.messages else None,
        "output": None if answer.error else answer.output,
        "tool_calls": to_json(answer.tool_calls) if answer.tool_calls else None,
        "context": None if answer.context is None else to_text(answer.context),
        "finish_reason": answer.finish_reason,
        "error": answer.error and str(answer.error),
        "latency_s": answer.latency_s,
        "failure": answer.failure and answer.failure.kind,
        "transcript": to_json(answer.transcript) if answer.transcript else None,
        "context_by_turn": answer.context_by_turn and to_json(answer.context_by_turn),
    }


def _score(outcome: Score | Failure | None) -> dict[str, Any]:
    if outcome is None:
        return {"score": None, "status": "not_applicable"}
    if isinstance(outcome, Failure):
        status = "not_run" if isinstance(outcome, NotRun) else "error"
        detail = None if outcome.raw is None else to_json({"raw": outcome.raw})
        return {"score": None, "status": status, "error": str(outcome), "detail": detail}
    detail = to_json(outcome.detail) if outcome.detail else None
    return {"score": outcome.value, "reason": outcome.reason, "status": "ok", "detail": detail}
