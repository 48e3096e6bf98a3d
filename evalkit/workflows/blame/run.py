"""Runs the suite, then the search, through one client and one budget."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.text import plural
from evalkit.data.storage import ALL_TRIED, RunData
from evalkit.runner.plan import Plan
from evalkit.runner.probe import HOW_TO_GO_ON, CutShort, Probe, Trial
from evalkit.runner.run import run_plan
from evalkit.runner.session import Options, Session
from evalkit.scorers.scorer import score_parents
from evalkit.variants.prompt import Prompt
from evalkit.variants.variant import Variant
from evalkit.workflows.blame.hunks import Edit
from evalkit.workflows.blame.measure import Measure, measure_of
from evalkit.workflows.blame.result import record
from evalkit.workflows.blame.search import Finding, Recovery, Scores, Search, Version, worst_cases

_MOST_LINES = 1000
_HOW_TO_GET_SCORES = "The report says why the scores are missing. Mend that, or name another score with --scorer."


def blame(
    plan: Plan,
    options: Options,
    variant: str | None,
    scorer: str | None,
    out: Path | None,
    overwrite: bool,
    with_holdout: bool,
) -> RunData:
    variants, scorers = choices(plan, variant, scorer)

    def then(data: RunData, session: Session) -> None:
        search(plan.visible(), data, session, *target(data.visible(), variants, scorers))

    return run_plan(plan if with_holdout else without_held_out(plan, "Blame"), options, out, overwrite, then=then).data


def without_held_out(plan: Plan, who: str) -> Plan:
    if not plan.held_out:
        return plan
    warning = f"{who} leaves out {plural(len(plan.held_out), 'held-out case')}, so a plain run may decide otherwise."
    return replace(plan.visible(), run_info=plan.run_info | {"flags": [warning]})


def _lines(prompt: Variant) -> set[str]:
    return {line for key, text in prompt if key in ("system", "user") and text for line in text.splitlines()}


def choices(plan: Plan, variant: str | None, scorer: str | None) -> tuple[list[str], list[str]]:
    """The variants and scores that blame could be about. A wrong choice is refused before any call."""
    baseline, *others = plan.variants
    if variant is not None and variant not in others:
        raise EvalkitError(f"'{variant}' is not a variant to compare with '{baseline}'. {suggest(variant, others)}")
    variants = [name for name in others if variant in (None, name) and isinstance(plan.variants[name], Prompt)]
    if not variants or not isinstance(plan.variants[baseline], Prompt):
        raise EvalkitError(
            "blame reverts parts of a prompt, so it needs two prompt variants: a baseline and an edit. "
            "A prompt that your code holds can be one, with system_file: FILE.py:NAME."
        )
    for name in variants:
        if (changed := len(_lines(plan.variants[baseline]) ^ _lines(plan.variants[name]))) > _MOST_LINES:
            raise EvalkitError(
                f"'{name}' adds or removes {changed:,} lines; blame takes {_MOST_LINES:,}. Split the edit."
            )
    parents = score_parents(plan.scorers, [scorer])
    scorers = [score for score, parent in parents.items() if scorer in (None, score, parent)]
    if not scorers:
        raise EvalkitError(f"there is no scorer '{scorer}'. {suggest(str(scorer), parents)}")
    return variants, scorers


def can_blame(plan: Plan) -> bool:
    """Whether the suite has an edited prompt to search, and cases outside the holdout to search on."""
    try:
        choices(plan.visible(), None, None)
    except EvalkitError:
        return False
    return True


def target(data: RunData, variants: list[str], scorers: list[str]) -> tuple[str, str]:
    """What failed the gate, else what is significantly worse, else what has a large drop; the first of those."""
    paired = Paired(data)
    # A function that returns a dict shows the names of its scores only by running.
    measured = [score for score, scale in data.scales.items() if score in scorers or scale.scorer in scorers]
    if not measured:
        raise EvalkitError(f"there is no scorer '{scorers[0]}'. {suggest(scorers[0], data.scales)}")
    checks = decision_of(paired).checks
    failed = set(checks[["variant", "scorer"]][checks["status"] == "failed"].itertuples(index=False, name=None))

    def harm(pair: tuple[str, str]) -> tuple[bool, ...]:
        worst = paired.differences(pair[1], pair[0]).min()
        return (
            pair in failed,
            paired.test(pair[1], pair[0]).verdict == "worse",
            worst <= -paired.scales[pair[1]].span / 2,
            worst < 0,
        )

    return max(((variant, scorer) for scorer in measured for variant in variants), key=harm)


def search(plan: Plan, data: RunData, session: Session, variant: str, scorer: str) -> tuple[Edit, Finding, Measure]:
    """Search on the plan's cases, and add the result to the run."""
    baseline, scale = data.variants[0], data.scales[scorer]
    before, after = plan.variants[baseline], plan.variants[variant]
    assert isinstance(before, Prompt) and isinstance(after, Prompt)
    cases, paired = {case["case_id"]: case for case in plan.cases}, Paired(data.visible())
    measure = measure_of(paired, scorer, variant)
    differences = measure.differences(paired, variant).loc[lambda changes: changes.index.isin(cases)]
    drops = {str(case_id): -float(change) for case_id, change in differences.items() if change < 0}
    worst = [cases[case_id] for case_id in differences.sort_index().nsmallest(20).index] or plan.cases[:1]

    def renders(prompt: Prompt) -> bool:
        try:
            return all(plan.host.preview(prompt, case) for case in worst)
        except EvalkitError:
            return False

    edit = Edit(before, after, renders)
    reference = baseline if scale.unit == "pair" else None
    one_scorer = replace(plan, scorers={scale.scorer: plan.scorers[scale.scorer]})
    probe = Probe(session, one_scorer, "blame", reference, read=measure.read)
    step = 0

    def sample(versions: Sequence[Version], case_ids: Sequence[str], repeats: int) -> Scores:
        nonlocal step
        step += 1
        scores = np.full((len(versions), len(case_ids), repeats), np.nan)
        trials = {}  # By the place in `scores`.
        for row, version in enumerate(versions):
            name, prompt = _label(version, baseline, variant, len(edit.hunks)), edit.without(version)
            if renders(prompt):
                for column, repeat in np.ndindex(len(case_ids), repeats):
                    trials[row, column, repeat] = Trial(
                        name, prompt, case_ids[column], repeat, f"blame-{step}-{repeat}"
                    )
        for place, scored in zip(trials, probe.scores(list(trials.values())), strict=True):
            scores[place] = scored.get(scorer, np.nan)
        return scores

    finding, cause = Finding(), ""
    try:
        if data.info.status not in ALL_TRIED:
            raise CutShort(data.info.message)
        if differences.empty:
            cause = f"no case has a score on {scorer} with both {baseline} and {variant}. {_HOW_TO_GET_SCORES}"
        elif len(edit.hunks) == 1 and drops and (whole := _whole_edit(paired, variant, scorer, drops)):
            finding = whole
        elif edit.hunks:
            finding = Search(sample, len(edit.hunks), scale.span).run(drops)
        else:
            finding = Finding("unchanged")
    except CutShort as error:
        cause = f"{str(error).rstrip('.')}. {HOW_TO_GO_ON}"
    record(data, edit, finding, variant, measure, len(plan.held_out), cause)
    return edit, finding, measure


def _whole_edit(paired: Paired, variant: str, scorer: str, drops: dict[str, float]) -> Finding | None:
    """Reverting the only hunk gives the baseline, so the run has already measured it.

    None if the only sign of harm is a break that no gate has rechecked, as that needs fresh samples.
    """
    standing = next(each for each in decision_of(paired).candidates if each.variant == variant)
    checks, test = [check for check in standing.checks if check.scorer == scorer], paired.test(scorer, variant)
    finding = Finding("whole", recoveries={0: Recovery(-test.mean, -test.high, -test.low)})
    if test.verdict != "worse" and not any(check.status == "failed" for check in checks):
        return None if any(check.not_rechecked for check in checks) else finding
    finding.cases, finding.blamed = worst_cases(drops, 0.5), [0]
    finding.drop = float(np.mean([drops[case] for case in finding.cases]))
    return finding


def _label(version: Version, baseline: str, variant: str, hunks: int) -> str:
    """The name of a version in the ledger."""
    if not version:
        return variant
    kept = set(range(hunks)) - version
    if not kept:
        return baseline
    if len(kept) == 1:
        return f"{variant} with only {kept.pop()}"
    return f"{variant} without {','.join(map(str, sorted(version)))}"
