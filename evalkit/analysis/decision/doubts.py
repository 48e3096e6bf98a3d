"""Reasons to distrust a result that no rule of the gate objects to. None of them changes an exit code."""

from collections.abc import Iterator

from evalkit.analysis import correction_outcomes
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision import soundness
from evalkit.analysis.decision.check import Check, Rule
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.score_checks import could_change
from evalkit.analysis.decision.standing import Standing
from evalkit.analysis.instructions import instruction_scorers, scorecard
from evalkit.analysis.judges import orders
from evalkit.analysis.stats.intervals import paired_test
from evalkit.core.text import some

OFTEN_FLIPS = 0.25  # A pairwise judge that changes this share of its verdicts with the order follows position.
MOST_HOLDOUT_USES = 5  # Of more confirmations than this, one may well pass by luck.


def doubts(gated: GatedRun, standing: Standing) -> Iterator[Check]:
    paired, variant = gated.paired, standing.variant
    if any(check.rule in ("run", "empty_answers") for check in standing.checks):
        return
    too_few = soundness.too_few_cases(paired, variant)
    if too_few and too_few.advisory and not standing.gains:
        yield too_few
    if not paired.variants:
        return
    ungated = [scorer for scorer in paired.scales if scorer not in gated.scorers]
    yield from soundness.lopsided_failures(gated, variant, paired.baseline, ungated)
    yield from soundness.lopsided_failures(gated, paired.baseline, variant, list(paired.scales), gated.baseline_crashes)
    yield from _unsound_gains(gated, standing)
    yield from _gains_at_a_price(paired, standing)
    yield from _blind_judges(paired, standing)
    if (record := paired.data.info.tried) and record.refuted:
        message = f"{variant} failed its confirmation on fresh samples, which counts for more than this try."
        yield _doubt("holdout", variant, "it has already failed its confirmation", message)
    if standing.gains or standing.passes_margin:
        yield from _used_up_holdout(paired, variant)
    yield from _narrowed_test(paired, variant)


def _doubt(rule: Rule, variant: str, clause: str, message: str, scorer: str = "") -> Check:
    return Check(rule, variant, scorer, "undecided", message, clause=clause, advisory=True)


def _unsound_gains(gated: GatedRun, standing: Standing) -> list[Check]:
    """One gain with no flaw is enough to ship on. Otherwise the first gain's flaw is told."""
    flaws = [next(_flaws(gated, change.scorer, standing.variant), None) for change in standing.gains]
    return list(filter(None, flaws[:1])) if all(flaws) else []


def _flaws(gated: GatedRun, scorer: str, variant: str) -> Iterator[Check]:
    paired, data, looks_better = gated.paired, gated.paired.data, f"{variant} looks better on {scorer}, but"
    if gated.at_worst.test(scorer, variant).verdict != "better":
        yield could_change(
            "gain", variant, scorer, looks_better, gated.missing_scores(scorer, paired.baseline, variant)
        )
    if _rests_on_few_contexts(paired, scorer, variant):
        message = (
            f"{looks_better} not when the cases that share a context count as one. "
            "Add cases with other contexts, or say with `cluster` which cases go together."
        )
        yield _doubt("gain", variant, f"its gain on {scorer} rests on too few contexts", message, scorer)
    if variant in correction_outcomes.correcting(data) and scorer in correction_outcomes.guides(data, variant):
        message = f"{variant} gains only by the verifier that guided it. Add an independent scorer, such as a judge."
        yield _doubt("gain", variant, "only the verifier that guided it finds it better", message, scorer)
    # Each of several runs was checked against its own prompt, and an easier prompt is followed more often.
    tallies = scorecard(paired, scorer, variant) if data.info.sources and scorer in instruction_scorers(data) else []
    if any(tally.instruction.status != "kept" for tally in tallies):
        message = f"{looks_better} was held to other instructions. Put both prompts in one run."
        yield _doubt("gain", variant, f"its gain on {scorer} may come from easier instructions", message, scorer)


def _rests_on_few_contexts(paired: Paired, scorer: str, variant: str) -> bool:
    contexts = paired.independence.shared_contexts
    if contexts is None or scorer in paired.metrics:
        return False
    differences = paired.pairs(scorer, variant)["diff"]
    clusters = contexts[differences.index]
    if clusters.nunique() < soundness.FEWEST_CASES:  # So few are the task's own documents, not a sample of them.
        return False
    return (
        paired_test(differences, paired.scales[scorer].span, paired.comparisons(scorer), clusters).verdict != "better"
    )


def _gains_at_a_price(paired: Paired, standing: Standing) -> Iterator[Check]:
    """A score that rose while its own metric fell, by more than a standard error, is no clear gain.

    Accuracy can rise at the price of rare classes, whose few cases seldom prove anything.
    """
    gained = {change.scorer for change in standing.gains}
    for change in standing.changes:
        name, score, test = change.scorer, paired.score_behind(change.scorer), change.test
        may_have_fallen = test.verdict == "inconclusive" and test.mean < -test.se
        if change.is_metric and score in gained and may_have_fallen and name not in standing.within_margin:
            message = (
                f"{standing.variant} is better on {score}, but {name} fell from {change.before:.3f} to "
                f"{change.after:.3f}. That may be chance: add cases of the rare kinds to find out."
            )
            yield _doubt("metric", standing.variant, f"it has a proven gain, but may be worse on {name}", message, name)


def _blind_judges(paired: Paired, standing: Standing) -> Iterator[Check]:
    """A pairwise judge that follows the order of the answers finds a tie, whatever the edit did."""
    for change in [] if standing.gains else standing.changes:
        is_tie = change.scale.against_baseline and change.gated and change.test.verdict == "inconclusive"
        if is_tie and orders(paired, change.scorer, standing.variant).flip_low > OFTEN_FLIPS:
            clause = f"the judge of {change.scorer} often follows the order of the answers"
            message = f"The judge of {change.scorer} could have missed a loss. Use a stronger model or rubric."
            yield _doubt("judge", standing.variant, clause, message, change.scorer)


def _narrowed_test(paired: Paired, variant: str) -> Iterator[Check]:
    """Passing is no ground for shipping if the test is narrower or looser than it was."""
    info = paired.data.info
    if info.is_quick_look:
        message = f"{variant} ran on some cases only, and may harm the others. Run it without `only` or `limit`."
        yield _doubt("quick_look", variant, "it does well on the chosen cases, but the others were not run", message)
    if scorers := some(info.edited_scorers):
        message = f"This branch changes both {variant} and its test, {scorers}. Change the test in a branch of its own."
        yield _doubt("setup", variant, f"this branch also changes how it is scored, in {scorers}", message)
    if holds := some(info.unchecked_holds.get(variant, [])):
        message = f"Before it was rescored, {variant} was held for {holds}. Run the suite with the new scorers."
        yield _doubt("setup", variant, f"it was held for {holds}, which is not checked here", message)


def _used_up_holdout(paired: Paired, variant: str) -> Iterator[Check]:
    """Doing well on cases that the edit was tuned on is no ground for shipping."""
    record = paired.data.info.tried
    if record is None or not record.confirmation or record.held_out is None:
        return
    if record.held_out_tried >= record.held_out or record.holdout_uses > MOST_HOLDOUT_USES:
        message = f"The holdout has no fresh case left to confirm {variant} on. Add new cases."
        yield _doubt("holdout", variant, "it may be fitted to the cases that confirmed it", message)
