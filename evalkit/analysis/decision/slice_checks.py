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
        unaccepted = [loss for loss in tests.losses(scorer, without=accepted) if loss.name in _names(losses)]
        beyond_margin = {loss.name for loss in tests.losses(scorer, margin or 0, without=accepted)}
        held = [loss for loss in unaccepted if loss.name in beyond_margin]
        if scorer not in gated.scorers:
            excuse = "which the gate leaves out"
        elif held:
            yield _check(gated, variant, scorer, held, excuse=None)
            continue
        elif unaccepted:
            excuse = "not shown to exceed the margin"
        else:
            excuse = "which is accepted"
        yield _check(gated, variant, scorer, losses, excuse)


def _names(losses: list[SliceLoss]) -> list[str]:
    return [loss.name for loss in losses]


def _check(gated: GatedRun, variant: str, scorer: str, losses: list[SliceLoss], excuse: str | None) -> Check:
    """The check passes if there is an `excuse` for the losses."""
    paired, worst = gated.paired, losses[0]
    sizes = [f"{loss.name} ({loss.diff:+.3g} on {plural(len(loss.case_ids), 'case')})" for loss in losses]
    message = f"{variant} is worse than {paired.baseline} on {scorer} for {some(sizes, MOST_NAMED)}"
    clause = f"it is worse on {scorer} for {some(_names(losses), 2)}"
    whole = paired.test(scorer, variant)
    # If all the cases fell about as far, naming one slice would point the reader to the wrong place.
    fell_elsewhere = whole.mean * whole.n - worst.diff * len(worst.case_ids)
    is_general = whole.verdict == "worse" and fell_elsewhere <= worst.diff / 2 * (whole.n - len(worst.case_ids))
    if excuse is None:
        message += f". If that is meant, add to the gate `accept: {{{worst.name}: REASON}}`."
    else:
        accept = {name: reason for rule in gated.rules_for(scorer) for name, reason in rule.accept.items()}
        reason = f" ({shorten(accept[worst.name], 100)})" if worst.name in accept else ""
        message, clause = f"{message}, {excuse}{reason}.", f"{clause}, {excuse}"
    status: Status = "failed" if excuse is None else "passed"
    clause = "" if is_general else clause
    cases = tuple(dict.fromkeys(case_id for loss in losses for case_id in loss.case_ids))
    return Check("slice", variant, scorer, status, message, cases, clause=clause, slices=tuple(_names(losses)))
