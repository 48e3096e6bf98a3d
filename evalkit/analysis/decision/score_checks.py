"""The gate's rules about the scores of all the cases, and of slices of them.

Each rule is tried with the missing scores at their worst and at their best. If the two disagree, it is undecided.
"""

from collections.abc import Iterator

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.case_checks import case_checks
from evalkit.analysis.decision.check import MOST_NAMED, Check, Rule, Status, agreed_status, count_errors
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.rechecks import ROUNDING
from evalkit.analysis.slices import SliceLoss, slice_tests
from evalkit.core.numbers import with_interval
from evalkit.core.text import plural, shorten, some


def score_checks(gated: GatedRun, variant: str) -> Iterator[Check]:
    paired = gated.paired
    for scorer in (*gated.scorers, *gated.metrics):
        if paired.means[paired.score_behind(scorer)][variant].isna().all():
            if len(errors := gated.missing_scores(scorer, variant)["error"]):
                message = f"{variant} has no {scorer} score at all ({count_errors(errors)})."
                yield Check("scored", variant, scorer, "undecided", message, clause=f"it has no {scorer} score at all")
            elif _was_left_out(paired, scorer, variant):
                message = f"{paired.baseline} was scored on {scorer}, and {variant} was not. Rescore it with that too."
                yield Check("scored", variant, scorer, "undecided", message, clause=f"it was not scored on {scorer}")
            continue
        if paired.variants and gated.at_worst.test(scorer, variant).n:
            yield _comparison(gated, scorer, variant)
        if floors := [rule.min_mean for rule in gated.rules_for(scorer, threshold=True) if rule.min_mean is not None]:
            yield _min_mean(gated, scorer, variant, max(floors))
        if scorer in gated.scorers:
            yield from case_checks(gated, scorer, variant)
    yield from _slice_checks(gated, variant)


def _was_left_out(paired: Paired, scorer: str, variant: str) -> bool:
    """Whether the variant comes from another run, which lacked this scorer. No pairwise score spans two runs."""
    score = paired.score_behind(scorer)
    if not paired.data.info.sources or paired.scales[score].unit == "pair":
        return False
    return paired.score_rows(score, variant).empty and bool(paired.means[score][paired.baseline].notna().any())


def could_change(rule: Rule, variant: str, scorer: str, finding: str, missing_rows: pd.DataFrame) -> Check:
    """The check of a rule that the missing scores leave undecided. Its message begins with the `finding`."""
    count = f"{plural(len(missing_rows), 'missing score')} ({count_errors(missing_rows['error'])})"
    message = f"{finding} {count} could change the decision; run again."
    return Check(
        rule, variant, scorer, "undecided", message, clause=f"missing {scorer} scores could change the decision"
    )


def _comparison(gated: GatedRun, scorer: str, variant: str) -> Check:
    """Check that the variant is not significantly worse. With a margin, it must be proven to lie within it."""
    paired, margin = gated.paired, gated.margin(scorer)
    rule: Rule = "regression" if margin is None else "margin"
    test, missing_rows = paired.test(scorer, variant), gated.missing_scores(scorer, paired.baseline, variant)
    if margin is not None and missing_rows.empty and is_unchanged(paired, variant):
        message = f"{variant} is the same prompt and model as {paired.baseline}, so no worse on {scorer}."
        return Check(rule, variant, scorer, "passed", message)

    def status_in(view: Paired) -> Status:
        filled = view.test(scorer, variant)
        if paired.early_stop_interval(scorer, variant) is not None:
            # The early stop stored its interval, and it cannot be computed again. So the filled scores shift it.
            shift = filled.mean - test.mean
            filled = filled._replace(low=filled.low + shift, high=filled.high + shift)
        if margin is not None and filled.low > -margin:
            return "passed"
        if filled.verdict == "worse":
            return "failed"
        return "passed" if margin is None and filled.n else "undecided"

    low, high = round(test.low, 8), round(test.high, 8)  # An end that is just past 0 is shown as 0.
    size = f"{with_interval(test.mean, low, high, '+.3g', named=True)}, {plural(test.n, 'case')}"
    subject = f"{paired.baseline} on {scorer}: {size if test.n else 'no case has both scores'}"
    status = status_in(paired)
    if not test.n or any(status_in(view) != status for view in (gated.at_worst, gated.at_best)):
        return could_change(rule, variant, scorer, f"{variant} against {subject}.", missing_rows)
    if status == "undecided":
        message = f"{variant} is not proven to be within {margin:g} of {subject}. Add cases or widen the margin."
        return Check(
            rule, variant, scorer, status, message, clause=f"it is not proven to be within the margin on {scorer}"
        )
    passing = "not significantly" if margin is None else f"at most {margin:g}"
    # It has no clause, as a proven loss is told with the other changes.
    message = f"{variant} is {'significantly' if status == 'failed' else passing} worse than {subject}."
    return Check(rule, variant, scorer, status, message)


def is_unchanged(paired: Paired, variant: str) -> bool:
    """Whether it has the baseline's prompt, model and scores."""

    def settings(name: str) -> dict[str, object]:
        description = paired.data.info.suite.variants[name]
        return {key: value for key, value in description.items() if not key.endswith("_file")}

    if settings(variant) != settings(paired.baseline) or settings(variant)["kind"] != "prompt":
        return False
    return not paired.differences(paired.headline, variant).any()


def _min_mean(gated: GatedRun, scorer: str, variant: str, floor: float) -> Check:
    worst, best = gated.at_worst.mean(scorer, variant), gated.at_best.mean(scorer, variant)
    status = agreed_status("passed" if mean >= floor - ROUNDING else "failed" for mean in (worst, best))
    finding = f"{variant} has a mean {scorer} of {gated.paired.mean(scorer, variant):.4g}"
    if status == "undecided":
        finding += f" where scored, and {worst:.3g} to {best:.3g} in all; min_mean is {floor:g}."
        return could_change("min_mean", variant, scorer, finding, gated.missing_scores(scorer, variant))
    if status == "passed":
        return Check("min_mean", variant, scorer, status, f"{finding}, which meets min_mean {floor:g}.")
    clause = f"its mean {scorer} is below the gate's min_mean"
    return Check("min_mean", variant, scorer, status, f"{finding}, below min_mean {floor:g}.", clause=clause)


def _slice_checks(gated: GatedRun, variant: str) -> Iterator[Check]:
    """An edit may not gain on some kinds of case at the price of another kind."""
    if not gated.paired.variants:
        return
    tests = slice_tests(gated.paired, variant)
    for scorer in gated.paired.scales:
        if not (losses := tests.losses(scorer)):
            continue
        accepted, margin = gated.accepted(scorer), gated.margin(scorer)
        unaccepted = {loss.name for loss in tests.losses(scorer, without=accepted)}
        beyond_margin = {loss.name for loss in tests.losses(scorer, margin or 0, without=accepted)}
        held = [loss for loss in losses if loss.name in unaccepted & beyond_margin]
        if scorer not in gated.scorers:
            yield _slice_check(gated, variant, scorer, losses, excuse="which the gate leaves out")
        elif held:
            yield _slice_check(gated, variant, scorer, held)
        else:
            excuse = "not shown to exceed the margin" if unaccepted and margin else "which is accepted"
            yield _slice_check(gated, variant, scorer, losses, excuse)


def _slice_check(gated: GatedRun, variant: str, scorer: str, losses: list[SliceLoss], excuse: str = "") -> Check:
    """The check passes if there is an `excuse` for the losses."""
    names = tuple(loss.name for loss in losses)
    cases = tuple(dict.fromkeys(case_id for loss in losses for case_id in loss.case_ids))
    sizes = [f"{loss.name} ({loss.diff:+.3g} on {plural(len(loss.case_ids), 'case')})" for loss in losses]
    message = f"{variant} is worse than {gated.paired.baseline} on {scorer} for {some(sizes, MOST_NAMED)}"
    clause = f"it is worse on {scorer} for {some(names, 2)}"
    if excuse:
        reason = gated.accepted(scorer).get(cases[0])
        message += f", {excuse} ({shorten(reason, 100)})." if reason else f", {excuse}."
        clause += f", {excuse}"
    else:
        message += f". If that is meant, add to the gate `accept: {{{names[0]}: REASON}}`."
    if _is_general(gated, variant, scorer, losses[0]) and (excuse or not gated.margin(scorer)):
        clause = ""
    status: Status = "passed" if excuse else "failed"
    return Check("slice", variant, scorer, status, message, cases, clause=clause)


def _is_general(gated: GatedRun, variant: str, scorer: str, loss: SliceLoss) -> bool:
    """Whether the other cases fell at least half as far. To name the slice would then point to the wrong place."""
    whole, size = gated.paired.test(scorer, variant), len(loss.case_ids)
    fell_elsewhere = whole.mean * whole.n - loss.diff * size
    return whole.verdict == "worse" and fell_elsewhere <= loss.diff / 2 * (whole.n - size)
