"""From a run and its rules to the Decision."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from evalkit.analysis import hallucinations, silence, spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision import soundness
from evalkit.analysis.decision.check import MOST_NAMED, Check
from evalkit.analysis.decision.checks import ScoreChecks
from evalkit.analysis.decision.decision import Decision
from evalkit.analysis.decision.doubts import doubts
from evalkit.analysis.decision.instruction_checks import instruction_checks, new_facts
from evalkit.analysis.decision.label_checks import heed_labels
from evalkit.analysis.decision.rechecks import RETIRED, ROUNDING, GatedRun, fell_far, retired
from evalkit.analysis.decision.rules import Gate, build_rules, check_thresholds
from evalkit.analysis.decision.serving_checks import serving_checks
from evalkit.analysis.decision.standing import Change, Standing, ranked, shared_means
from evalkit.core.errors import EvalkitError, located
from evalkit.core.text import some
from evalkit.data.storage import error_kinds

# Each gives its checks of one variant. To add a rule, write such a function and list it here.
RULES: list[Callable[[GatedRun, str], Iterable[Check]]] = [
    instruction_checks,
    new_facts,
    serving_checks,
    soundness.odd_replies,
    soundness.cut_off_answers,
    soundness.dodged_criteria,
    soundness.unfit_judges,
    soundness.flat_headline,
    soundness.longer_answers,
]
_DECISIONS: WeakKeyDictionary[Paired, Decision] = WeakKeyDictionary()


def has_gate(paired: Paired) -> bool:
    """The suite's gate speaks of the suite's own baseline only."""
    return bool(paired.data.info.suite.gate) and paired.baseline == paired.data.variants[0]


def decision_of(paired: Paired) -> Decision:
    """The decision by the suite's gate, or by the standard rules. It is cached, so every screen shows the same one."""
    if paired not in _DECISIONS:
        with located("gate"):
            _DECISIONS[paired] = _decide(GatedRun(paired, _suite_rules(paired)), is_gate=has_gate(paired))
    return _DECISIONS[paired]


def decide_by(paired: Paired, rules: Sequence[Gate]) -> Decision:
    """The decision by other rules than the suite's."""
    with located("gate"):
        gated = GatedRun(paired, build_rules(list(rules)))
        bounds = {name: (scale.low, scale.high) for name, scale in paired.compared.items()}
        check_thresholds(gated.rules, gated.parents, bounds, len(paired.data.variants))
        return _decide(gated, is_gate=True)


def _suite_rules(paired: Paired) -> list[Gate]:
    if has_gate(paired):
        return build_rules(paired.data.info.suite.gate)
    try:
        GatedRun(paired, [Gate()]).critical(paired.headline, paired.baseline)
    except EvalkitError:  # With no gate, a column named `critical` is free to mean something else.
        return [Gate(critical=[])]
    return [Gate()]


def _decide(gated: GatedRun, is_gate: bool) -> Decision:
    paired = gated.paired
    score_checks = ScoreChecks(gated)
    standings = _blank_standings(paired)
    candidates = [standing for standing in standings if not standing.is_baseline]
    for standing in candidates:
        checks = _checks(gated, score_checks, standing.variant)
        standing.checks = [check for check in checks if not check.advisory]
        standing.changes = [*_changes(gated, score_checks, standing.variant), *_metric_changes(gated, standing.variant)]
        standing.doubts = [check for check in checks if check.advisory]
        standing.doubts += doubts(gated, score_checks, standing)
    heed_labels(gated, standings)
    for standing in candidates:  # After the labels, which can lift the Hold that a run stopped early for.
        if not standing.failed and not soundness.unfinished_run(paired):
            standing.checks += soundness.cases_not_run(gated, standing.variant, is_gate)
    checked = {check.scorer for standing in standings for check in standing.checks}
    return Decision(
        baseline=paired.baseline,
        scales=paired.compared,
        standings=ranked(standings, paired),
        rechecked=score_checks.rechecked,
        notes=[] if soundness.unfinished_run(paired) else list(_unchecked(gated, checked)),
        warnings=[*paired.warnings, *soundness.flat_judges(paired)],
        is_gate=is_gate,
        run_status=paired.data.info.status,
        baseline_is_retired=_baseline_is_retired(paired),
    )


def _baseline_is_retired(paired: Paired) -> bool:
    rechecks = paired.data["rechecks"]
    errors = rechecks["error"][rechecks["variant"] == paired.baseline]
    return bool(retired(paired).any() or (paired.variants and (error_kinds(errors) == RETIRED).any()))


def _blank_standings(paired: Paired) -> list[Standing]:
    per_answer, outputs = spend.per_answer(paired.data), paired.data["outputs"]
    standings = []
    for variant in (paired.baseline, *paired.variants):
        failures = outputs["failure"][outputs["variant"] == variant].value_counts()
        standings.append(
            Standing(
                variant=variant,
                is_baseline=variant == paired.baseline and bool(paired.variants),
                means=shared_means(paired, variant),
                cost_usd=float(per_answer["serving_usd"][variant]),
                latency_p95_s=float(per_answer["latency_p95_s"][variant]),
                failed_answers={str(kind): int(count) for kind, count in failures.items()},
                baseline_cost_usd=float(per_answer["serving_usd"][paired.baseline]),
            )
        )
    return standings


def _checks(gated: GatedRun, score_checks: ScoreChecks, variant: str) -> list[Check]:
    paired = gated.paired
    if fault := soundness.unfinished_run(paired) or soundness.empty_setup(paired, variant):
        return [fault]
    checks = [*score_checks.of(variant), *(check for rule in RULES for check in rule(gated, variant))]
    if paired.data.info.decided_on_held_out:
        checks += _losses_on_all_cases(gated, variant, checks)
    if all(check.advisory for check in checks):
        cure = "no case has a score to compare" if paired.variants else "add a variant, min_mean or critical"
        message = f"No rule applies to this run: {cure}."
        return [Check("run", "", "", "undecided", message, clause="there is nothing to compare")]
    if paired.variants:
        accepted = {case_id for scorer in gated.scorers for case_id in gated.accepted(scorer)}
        checks += soundness.lopsided_failures(paired, variant, paired.baseline, gated.scorers, accepted)
    too_few = soundness.too_few_cases(paired, variant)
    if too_few and not too_few.advisory:
        checks.append(too_few)
    return checks


def _losses_on_all_cases(gated: GatedRun, variant: str, checks: list[Check]) -> list[Check]:
    """A confirmation compares on the held-out cases, but must not pass what the gate of a plain run would fail."""
    paired = gated.paired
    data = replace(paired.data, info=paired.data.info.model_copy(update={"decided_on_held_out": False}))
    on_all_cases = ScoreChecks(GatedRun(Paired(data, paired.baseline, paired.variants), gated.rules)).of(variant)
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


def _changes(gated: GatedRun, score_checks: ScoreChecks, variant: str) -> Iterator[Change]:
    paired = gated.paired
    if not paired.variants:
        return
    for scorer, scale in paired.scales.items():
        pairs = paired.pairs(scorer, variant)
        if pairs.empty:
            continue
        acceptable = pairs[["before", "after"]] >= scale.pass_at - ROUNDING
        differences = paired.differences(scorer, variant)  # Of every row, as the report lists them, copies too.
        if scale.against_baseline:  # Wins and losses stand beside the win rate, so they are of the same cases.
            differences = paired.deciding_rows(differences)
        can_break = gated.can_break(scorer)
        is_grounded = scorer in hallucinations.grounded(paired.data)
        not_cleared = differences.drop(score_checks.cleared(scorer, variant), errors="ignore")
        broke = int(fell_far(not_cleared, scale).sum()) if can_break else 0
        yield Change(
            scorer=scorer,
            scale=scale,
            test=paired.test(scorer, variant),
            independent_cases=paired.independent_cases(scorer, variant),
            gated=scorer in gated.scorers,
            before=float(pairs["before"].mean()),
            after=float(pairs["after"].mean()),
            margin=gated.margin(scorer),
            acceptable_before=int(acceptable["before"].sum()),
            acceptable_after=int(acceptable["after"].sum()),
            fell=int((differences < 0).sum()),
            rose=int((differences > 0).sum()),
            broke=broke,
            fixed=int(fell_far(-differences, scale).sum()) if can_break else 0,
            may_flip=broke > 0 and _may_flip(paired, scorer, variant),
            silence=silence.both_rates(paired.data, scorer, paired.baseline, variant) if is_grounded else "",
        )


def _may_flip(paired: Paired, scorer: str, variant: str) -> bool:
    """A score of pass or fail flips by chance, unless the run has repeats and they all agree."""
    scores = paired.data["scores"]
    scores = scores[(scores["scorer"] == scorer) & scores["variant"].isin([paired.baseline, variant])]
    if scores["score"].nunique() > 2:
        return False
    return bool(scores["repeat"].nunique() == 1 or scores.groupby(["case_id", "variant"])["score"].nunique().max() > 1)


def _metric_changes(gated: GatedRun, variant: str) -> Iterator[Change]:
    paired = gated.paired
    for name, metric in paired.metrics.items():
        if paired.variants and (change := paired.metric_change(name, variant)).test.n:
            yield Change(
                scorer=name,
                scale=paired.compared[name],
                test=change.test,
                independent_cases=paired.independent_cases(metric.score, variant),
                gated=name in gated.metrics,
                before=change.before,
                after=change.after,
                margin=gated.margin(name),
                is_metric=True,
            )


def _unchecked(gated: GatedRun, checked_scorers: set[str]) -> Iterator[str]:
    """Notes on what the gate did not look at."""
    if ungated := [name for name in gated.parents if not gated.rules_for(name)]:
        yield f"Not gated, as no rule names them: {some(ungated, MOST_NAMED)}."
    if idle := [name for name in gated.scorers if name not in checked_scorers]:
        yield f"Gated, but with nothing to check in this run: {some(idle, MOST_NAMED)}."
    named = {case_id for rule in gated.rules if isinstance(rule.critical, list) for case_id in rule.critical}
    if named and (absent := sorted(named.difference(gated.paired.data["cases"]["case_id"]))):
        yield f"Critical, but not in this run: {some(absent, MOST_NAMED)}."
