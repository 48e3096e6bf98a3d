"""From a run and its rules to the Decision."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import pandas as pd

from evalkit.analysis import hallucinations, spend
from evalkit.analysis.compare import Paired, once
from evalkit.analysis.decision import silence, soundness
from evalkit.analysis.decision.check import MOST_NAMED, Check
from evalkit.analysis.decision.decision import Decision
from evalkit.analysis.decision.doubts import doubts
from evalkit.analysis.decision.failing_cases import lost_checks
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.instruction_checks import instruction_checks, new_facts
from evalkit.analysis.decision.label_checks import heed_labels
from evalkit.analysis.decision.rechecks import ROUNDING, cleared_breaks, fell_far
from evalkit.analysis.decision.rules import Gate, build_rules, check_thresholds
from evalkit.analysis.decision.score_checks import is_unchanged, score_checks
from evalkit.analysis.decision.serving_checks import serving_checks
from evalkit.analysis.decision.standing import Change, Standing, ranked
from evalkit.core.errors import EvalkitError, located
from evalkit.core.text import some

# Each gives its checks of one variant. To add a rule, write such a function and list it here.
RULES: list[Callable[[GatedRun, str], Iterable[Check]]] = [
    score_checks,
    instruction_checks,
    new_facts,
    lost_checks,
    silence.silenced_answers,
    silence.lost_sources,
    serving_checks,
    soundness.odd_replies,
    soundness.cut_off_answers,
    soundness.outvoted_failures,
    soundness.dodged_criteria,
    soundness.unfit_judges,
    soundness.flat_headline,
    soundness.longer_answers,
]


@once
def decision_of(paired: Paired) -> Decision:
    """The decision by the suite's gate, which speaks of the suite's own baseline only. Else by the standard rules."""
    with located("gate"):
        if paired.data.info.suite.gate and paired.baseline == paired.data.variants[0]:
            return _decide(GatedRun(paired, build_rules(paired.data.info.suite.gate)), is_gate=True)
        gated = GatedRun(paired, [Gate()])
        try:
            gated.critical(paired.headline, paired.baseline)
        except EvalkitError:  # With no gate, a column named `critical` is free to mean something else.
            gated = GatedRun(paired, [Gate(critical=[])])
        return _decide(gated, is_gate=False)


def decide_by(paired: Paired, rules: Sequence[Gate]) -> Decision:
    """The decision by other rules than the suite's."""
    with located("gate"):
        gated = GatedRun(paired, build_rules(list(rules)))
        bounds = {name: (scale.low, scale.high) for name, scale in paired.compared.items()}
        check_thresholds(gated.rules, gated.parents, bounds, len(paired.data.variants))
        return _decide(gated, is_gate=True)


def _decide(gated: GatedRun, is_gate: bool) -> Decision:
    paired, is_finished = gated.paired, not soundness.unfinished_run(gated.paired)
    standings = list(_blank_standings(paired))
    candidates = [standing for standing in standings if not standing.is_baseline]
    for standing in candidates:
        standing.add(_checks(gated, standing.variant))
        standing.changes = list(_changes(gated, standing.variant))
        standing.is_unchanged = bool(standing.changes) and is_unchanged(paired, standing.variant)
        standing.doubts += doubts(gated, standing)
    heed_labels(gated, candidates)
    for standing in candidates:  # After the labels, which can lift the Hold that a run stopped early for.
        if is_finished and not standing.failed:
            standing.add(soundness.cases_not_run(gated, standing.variant, is_gate))
    checked = {check.scorer for standing in standings for check in standing.checks}
    return Decision(
        baseline=paired.baseline,
        headline=paired.headline,
        standings=ranked(standings, paired),
        rechecked=gated.rechecked,
        notes=list(_unchecked(gated, checked)) if is_finished else [],
        warnings=[*paired.data.info.warnings, *paired.independence.warnings, *soundness.flat_judges(paired)],
        is_gate=is_gate,
        run_status=paired.data.info.status,
        baseline_is_retired=gated.baseline_is_retired,
    )


def _blank_standings(paired: Paired) -> Iterator[Standing]:
    per_answer, outputs = spend.per_answer(paired.data), paired.data["outputs"]
    for variant in paired.all_variants:
        failures = outputs["failure"][outputs["variant"] == variant].value_counts()
        yield Standing(
            variant=variant,
            baseline=paired.baseline,
            is_baseline=variant == paired.baseline and bool(paired.variants),
            means={name: paired.paired_means(name, variant)[1] for name in paired.compared},
            cost_usd=float(per_answer["serving_usd"][variant]),
            baseline_cost_usd=float(per_answer["serving_usd"][paired.baseline]),
            latency_p95_s=float(per_answer["latency_p95_s"][variant]),
            failed_answers={str(kind): int(count) for kind, count in failures.items()},
        )


def _checks(gated: GatedRun, variant: str) -> list[Check]:
    paired = gated.paired
    if fault := soundness.unfinished_run(paired) or soundness.empty_setup(paired, variant):
        return [fault]
    checks = [check for rule in RULES for check in rule(gated, variant)]
    if paired.data.info.decided_on_held_out:
        checks += _losses_on_all_cases(gated, variant, checks)
    if all(check.advisory for check in checks):
        cure = "no case has a score to compare" if paired.variants else "add a variant, min_mean or critical"
        message = f"No rule applies to this run: {cure}."
        return [Check("run", "", "", "undecided", message, clause="there is nothing to compare")]
    if paired.variants:
        accepted = {case_id for scorer in gated.scorers for case_id in gated.accepted(scorer)}
        checks += soundness.lopsided_failures(gated, variant, paired.baseline, gated.scorers, accepted)
    too_few = soundness.too_few_cases(paired, variant)
    if too_few and not too_few.advisory:
        checks.append(too_few)
    return checks


def _losses_on_all_cases(gated: GatedRun, variant: str, checks: list[Check]) -> list[Check]:
    """A confirmation compares on the held-out cases, but must not pass what the gate of a plain run would fail."""
    paired = gated.paired
    on_all_cases = score_checks(GatedRun(paired.on_all_cases, gated.rules), variant)
    failed = {(check.rule, check.scorer) for check in checks if check.status == "failed"}
    return [
        check._replace(
            rule="all_cases",
            message=f"Over all the cases, {check.message}",
            clause=f"{check.clause or f'it is worse than {paired.baseline} on {check.scorer}'} over all the cases",
        )
        for check in on_all_cases
        if check.status == "failed" and (check.rule, check.scorer) not in failed
    ]


def _changes(gated: GatedRun, variant: str) -> Iterator[Change]:
    paired = gated.paired
    for name in (*paired.scales, *paired.metrics) if paired.variants else ():
        if not (test := paired.test(name, variant)).n:
            continue
        before, after = paired.paired_means(name, variant)
        change = Change(
            scorer=name,
            scale=paired.compared[name],
            test=test,
            independent_cases=paired.independent_cases(paired.score_behind(name), variant),
            gated=bool(gated.rules_for(name)),
            before=before,
            after=after,
            margin=gated.margin(name),
            is_metric=name in paired.metrics,
        )
        yield change if change.is_metric else _with_counts(gated, change, variant)


def _with_counts(gated: GatedRun, change: Change, variant: str) -> Change:
    paired, scorer, scale = gated.paired, change.scorer, change.scale
    acceptable = paired.pairs(scorer, variant) >= scale.pass_at - ROUNDING
    differences = paired.differences(scorer, variant)  # Of every row, as the report lists them, copies too.
    if scale.against_baseline:  # Wins and losses stand beside the win rate, so they are of the same cases.
        differences = paired.deciding_rows(differences)
    can_break, is_grounded = gated.can_break(scorer), scorer in hallucinations.grounded(paired.data)
    not_cleared = differences.drop(cleared_breaks(gated.rechecked, scorer, variant), errors="ignore")
    broke = int(fell_far(not_cleared, scale).sum()) if can_break else 0
    old, new = paired.score_rows(scorer, paired.baseline), paired.score_rows(scorer, variant)
    return change._replace(
        acceptable_before=int(acceptable["before"].sum()),
        acceptable_after=int(acceptable["after"].sum()),
        fell=int((differences < 0).sum()),
        rose=int((differences > 0).sum()),
        broke=broke,
        fixed=int(fell_far(-differences, scale).sum()) if can_break else 0,
        may_flip=broke > 0 and _may_flip(pd.concat([old, new])),
        silence=silence.both_rates(paired, scorer, variant) if is_grounded else "",
    )


def _may_flip(scores: pd.DataFrame) -> bool:
    """A score of pass or fail flips by chance, unless the run has repeats and they all agree."""
    if scores["score"].nunique() > 2:
        return False
    return bool(scores["repeat"].nunique() == 1 or scores.groupby(["case_id", "variant"])["score"].nunique().max() > 1)


def _unchecked(gated: GatedRun, checked_scorers: set[str]) -> Iterator[str]:
    """Notes on what the gate did not look at."""
    if ungated := [name for name in gated.parents if not gated.rules_for(name)]:
        yield f"Not gated, as no rule names them: {some(ungated, MOST_NAMED)}."
    if idle := [name for name in gated.scorers if name not in checked_scorers]:
        yield f"Gated, but with nothing to check in this run: {some(idle, MOST_NAMED)}."
    named = {case_id for rule in gated.rules if isinstance(rule.critical, list) for case_id in rule.critical}
    if named and (absent := sorted(named.difference(gated.paired.data["cases"]["case_id"]))):
        yield f"Critical, but not in this run: {some(absent, MOST_NAMED)}."
