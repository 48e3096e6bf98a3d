"""Runs the suite, finds a fix on the cases that may be seen, and confirms it on the others."""

import itertools
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from evalkit.analysis.compare import Paired
from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify
from evalkit.data.storage import RunData
from evalkit.models.model import ModelLike
from evalkit.runner.estimate import Estimate, estimate
from evalkit.runner.plan import Plan
from evalkit.runner.run import run_plan
from evalkit.runner.session import Options, Session
from evalkit.runner.units import Unit, make_units
from evalkit.variants.prompt import Prompt
from evalkit.workflows.asking import suite_model
from evalkit.workflows.blame import run as blame
from evalkit.workflows.blame.search import MOST_ANSWERS
from evalkit.workflows.editing.past import EarlierRuns
from evalkit.workflows.editing.prompts import Which, before_promotion, find_version
from evalkit.workflows.propose.proposing import Proposing
from evalkit.workflows.propose.search import ANSWERS_PER_ROUND, MOST_CASES, ROUNDS

_SET_ASIDE = 0.4  # Of a suite with no holdout, the share of cases that only the confirmation sees.
_FEWEST_SET_ASIDE = 0.25  # Cases are drawn by a hash, which in a small suite can take far fewer than the share.
_WORST_FALLS = 4  # So many are never set aside, or there might be nothing left to repair.


def with_subject(plan: Plan, which: Which) -> tuple[Plan, str | None]:
    """The plan to run first, and the variant to work on. None stands for whichever edit did most harm."""
    baseline = next(iter(plan.variants))
    if which == baseline or (which is None and len(plan.variants) == 1):
        if not isinstance(plan.variants[baseline], Prompt):
            raise EvalkitError(f"propose edits a prompt, and '{baseline}' is a {plan.variants[baseline].kind}.")
        return replace(plan, variants={baseline: plan.variants[baseline]}, used_columns=plan.variables), baseline
    if which is None:
        return plan, None
    past = EarlierRuns(plan)
    name, variant = version = find_version(plan, past, which)
    plan = before_promotion(plan, past, version)
    if plan.variants.get(name) is not variant:
        plan = replace(plan, variants={baseline: plan.variants[baseline], name: variant}, used_columns=plan.variables)
    return plan, name


def estimate_proposal(plan: Plan, options: Options, with_model: bool) -> Estimate:
    """The run, the longest search and the confirmation. The proposing model's few calls are priced as they come."""
    answers = 2 * len(plan.cases) * plan.settings.repeats + (MOST_ANSWERS if len(plan.variants) > 1 else 0)
    answers += ROUNDS * (ANSWERS_PER_ROUND + min(len(plan.cases), MOST_CASES)) if with_model else 0
    further = zip(range(answers // len(plan.variants)), itertools.cycle(plan.cases))
    units = [*make_units(plan.visible()), *(Unit(case, 0, f"estimate-{number}") for number, case in further)]
    with closing(options.open_cache(plan.scope.root)) as cache:
        return estimate(plan, units, cache)


def propose(
    suite: Plan,
    options: Options,
    which: Which,
    model: ModelLike | None,
    out: Path | None,
    overwrite: bool,
    with_holdout: bool,
) -> tuple[RunData, RunData | None]:
    """The suite's run, which stores the proposal, and the confirmation if it came to one."""
    plan, variant = with_subject(suite, which)
    writer = None if model is None else suite_model(plan, model)
    choices = blame.choices(plan, variant, None) if len(plan.variants) > 1 else None
    if choices is None and writer is None:
        raise EvalkitError("there is no edit to revert, so propose needs a model to write one. Give --model or model=.")
    notify(f"With the longest search and the confirmation:\n{estimate_proposal(plan, options, writer is not None)!r}")
    confirmation = None

    def work(data: RunData, session: Session) -> None:
        nonlocal confirmation
        start, scorer = blame.target(data.visible(), *choices) if choices else (data.variants[0], None)
        job = Proposing(suite, _with_cases_set_aside(plan, data, start, scorer), options, session, data, start, writer)
        data.info.proposal, confirmation = job.run(scorer), job.confirmation

    first = plan if with_holdout else blame.without_held_out(plan, "The search")
    data = run_plan(first, options, out, overwrite, then=work).data
    return data, confirmation


def _with_cases_set_aside(plan: Plan, data: RunData, variant: str, scorer: str | None) -> Plan:
    if plan.held_out:
        return plan
    share = _SET_ASIDE
    while len(drawn := plan.drawn(share)) < _FEWEST_SET_ASIDE * len(plan.cases) and share < 1:
        share += 0.05
    if scorer is not None:
        changes = Paired(data).differences(scorer, variant)
        for case_id in changes[changes < 0].nsmallest(_WORST_FALLS).index:
            drawn -= plan.drawn({"case_id": case_id})  # The case, with its copies.
    return replace(plan, held_out=drawn) if len(drawn) < len(plan.cases) else plan
