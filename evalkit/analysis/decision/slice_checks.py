"""The gate's rule about slices: an edit may not gain on some kinds of case at the price of another kind."""

from collections.abc import Iterator

from evalkit.analysis.decision.check import MOST_NAMED, Check, Status
from evalkit.analysis.decision.rechecks import GatedRun
from evalkit.analysis.slices import SliceLoss, slice_tests
from evalkit.core.text import plural, shorten, some


def slice_checks(gated: GatedRun, variant: str) -> Iterator[Check]:
    """A check for each scorer on which a slice is proven worse."""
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
            yield _check(gated, variant, scorer, losses, excuse="which the gate leaves out")
        elif held:
            yield _check(gated, variant, scorer, held)
        else:
            excuse = "not shown to exceed the margin" if unaccepted and margin else "which is accepted"
            yield _check(gated, variant, scorer, losses, excuse)


def _check(gated: GatedRun, variant: str, scorer: str, losses: list[SliceLoss], excuse: str = "") -> Check:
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
