"""The decision in words: one opening sentence, and the reasons behind it."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from evalkit.analysis.decision.check import Check
from evalkit.analysis.decision.soundness import CUT_SHORT
from evalkit.analysis.decision.standing import SAME_COST, Change, Standing
from evalkit.core.numbers import decimals, interval, number, with_interval
from evalkit.core.text import dollars, plural, some

if TYPE_CHECKING:
    from evalkit.analysis.decision.decision import Decision

_OPENINGS = {"ship": "Ship", "no_harm_found": "No harm found in", "hold": "Hold", "unsure": "Not sure about"}
_FAILED_ANSWERS = {"empty": "empty", "truncated": "cut off before any text", "refused": "refused or filtered"}
_MOST_OTHERS = 6
_MOST_CLAUSES = 2
_MUCH_DEARER = 2  # If an edit with no gain costs over so many times the baseline, the sentence gives its price.


def lead(standing: Standing) -> str:
    """Such as "Ship v2"."""
    return f"{_OPENINGS[standing.advice]} {standing.variant}"


def sentence(decision: "Decision") -> str:
    return f"{lead(decision.leader)}: {evidence(decision)}."


def evidence(decision: "Decision") -> str:
    """What follows the colon. A rule that another variant fails stands here too, as it fails the gate."""
    clauses = [_evidence(decision, decision.leader)]
    held = [each.variant for each in decision.candidates[1:] if each.advice == "hold"]
    if held:
        clauses.append(f"hold {some(held, 3)}{' too' if decision.advice == 'hold' else ''}")
    return "; ".join(clauses)


def gate_line(decision: "Decision") -> str:
    if decision.verdict == "passed" and decision.advice == "unsure":
        return "No rule failed, so the gate does not block this."
    return f"Gate {decision.verdict}."


def _evidence(decision: "Decision", standing: Standing) -> str:
    if standing.advice == "hold":
        text = ", and ".join(_failure_clauses(decision, standing))
    elif standing.advice == "unsure":
        text = _doubt_clause(decision, standing)
    elif standing.advice == "ship":
        text = _ship_clause(decision, standing)
    else:
        text = _no_harm_clause(decision, standing)
    return text + _tolerated_losses(standing)


def _names(changes: list[Change]) -> str:
    return some([change.scorer for change in changes], 3)


def _from_to(change: Change) -> str:
    """The size of a change, in the fewest words."""
    if change.metric:
        return f"{change.metric.after:.3f}, {'down' if change.test.mean < 0 else 'up'} from {change.metric.before:.3f}"
    if change.scale.against_baseline:
        return f"a win rate of {0.5 + change.test.mean:.0%}"
    if change.acceptable_after != change.acceptable_before:
        direction = "down" if change.acceptable_after < change.acceptable_before else "up"
        if (direction == "up") == (change.test.mean > 0):
            acceptable = f"{change.acceptable_after:,} of {change.test.n:,} acceptable"
            return f"{acceptable}, {direction} from {change.acceptable_before:,}"
    scale = interval(change.scale.low, change.scale.high, "g")
    return f"{number(change.test.mean, decimals(abs(change.test.mean)), signed=True)} on a scale of {scale}"


def _ship_clause(decision: "Decision", standing: Standing) -> str:
    price = _price(standing)
    if not standing.gains:
        return f"{price}, and is proven no worse than {decision.baseline}"
    first, *others = standing.gains
    text = f"it is better than {decision.baseline} on {first.scorer} ({_from_to(first)})"
    if others:
        text += f" and on {_names(others)}"
    if unrechecked := {case for check in standing.undecided for case in check.cases}:
        text += f", though {plural(len(unrechecked), 'case')} broke"
    costs_differ = abs(standing.cost_usd - standing.baseline_cost_usd) > SAME_COST * standing.baseline_cost_usd
    return f"{text}; {price}" if costs_differ else text


def _no_harm_clause(decision: "Decision", standing: Standing) -> str:
    if not standing.changes:
        return "it meets every rule of the gate"
    change = next((change for change in standing.changes if change.gated), standing.changes[0])
    drop = max(-change.test.low, 0)
    size = (
        f"{drop:.0%} in the win rate"
        if change.scale.against_baseline
        else f"{drop:.{decimals(drop)}f} in {change.scorer}"
    )
    cases = plural(change.test.n, "case")
    text = f"it fails no rule and has no proven gain, and {cases} could miss a drop of up to {size}"
    is_much_dearer = standing.cost_usd > _MUCH_DEARER * standing.baseline_cost_usd
    return f"{text}; {_price(standing)}" if is_much_dearer else text


def _failure_clauses(decision: "Decision", standing: Standing) -> list[str]:
    """A clause for each of the weightiest failed rules. Breaks are left out for a scorer that is worse as a whole."""
    changes = {change.scorer: change for change in standing.changes}
    worse = [changes[check.scorer] for check in standing.failed if check.rule in ("regression", "margin")]
    clauses = []
    if worse:
        others = f" and on {_names(worse[1:])}" if len(worse) > 1 else ""
        clauses.append(f"it is worse than {decision.baseline} on {worse[0].scorer} ({_from_to(worse[0])}){others}")
    for check in standing.failed:
        if check.clause:
            clauses.append(check.clause)
        elif check.rule == "break" and changes[check.scorer] not in worse:
            clauses.append(f"it broke {plural(len(check.cases), 'case')} on {check.scorer} ({some(check.cases, 3)})")
        elif check.rule == "all_cases":
            clauses.append(f"it is worse than {decision.baseline} on {check.scorer} over all the cases")
        elif check.rule == "critical":
            clauses.append(f"it fails {plural(len(check.cases), 'critical case')} on {check.scorer}")
        elif check.rule == "min_mean":
            clauses.append(f"its mean {check.scorer} is below the gate's min_mean")
        elif check.rule == "max_cost_rise":
            clauses.append(f"{_price(standing)}, which is over the gate's limit")
        elif check.rule in ("max_latency_rise", "max_p95_latency_s"):
            clauses.append("it is slower than the gate allows")
    return list(dict.fromkeys(clauses))[:_MOST_CLAUSES]


def _doubt_clause(decision: "Decision", standing: Standing) -> str:
    """The weightiest open question, in brief. Its whole message, with the cure, is the first reason."""
    check = standing.open_questions[0]
    cases = plural(len(check.cases), "case")
    if check.clause:
        return check.clause
    if check.rule == "run" and decision.run_status in CUT_SHORT:
        return f"the run is not finished ({decision.run_status})"
    if check.rule == "run":
        return "there is nothing to compare"
    if check.rule == "break":
        cause = "it was not rechecked" if len(check.cases) == 1 else "they were not rechecked"
        return (
            f"{cases} broke on {check.scorer}, and {cause if check.not_rechecked else 'rechecks could not settle it'}"
        )
    if check.rule == "metric":
        return f"it has a proven gain, but may be worse on {check.scorer}"
    if check.rule == "margin":
        return f"it is not proven to be within the margin on {check.scorer}"
    if check.rule == "failures":
        return f"measurements keep failing on {'it' if check.variant == standing.variant else check.variant} ({cases})"
    return {
        "cases": "there are too few cases to say anything",
        "quick_look": "it does well on the chosen cases, but the others were not run",
        "empty_answers": "most answers are empty, the baseline's too, so the set-up is at fault",
        "critical": f"a critical case may be below the pass mark on {check.scorer}",
        "scored": f"it has no {check.scorer} score at all",
        "max_cost_rise": "its cost could not be checked",
        "max_latency_rise": "its latency could not be checked",
        "max_p95_latency_s": "its latency could not be checked",
    }.get(check.rule, f"missing {check.scorer} scores could change the decision")


def _tolerated_losses(standing: Standing) -> str:
    """A proven loss stands in the sentence even where no rule fails for it."""
    text = ""
    if ungated := [change for change in standing.losses if not change.gated]:
        text += f"; it is worse on {_names(ungated)} ({_from_to(ungated[0])}), which the gate leaves out"
    within_margin = {check.scorer for check in standing.checks if check.rule == "margin" and check.status == "passed"}
    if tolerated := [change for change in standing.losses if change.scorer in within_margin]:
        text += f"; it is worse on {_names(tolerated)}, but within the margin"
    return text


def _price(standing: Standing) -> str:
    before, after = standing.baseline_cost_usd, standing.cost_usd
    if math.isnan(before + after):
        return "the change in cost is unknown"
    if not before:
        return f"it costs {dollars(after)} per answer, up from $0" if after else "it costs nothing, as before"
    rise = after / before - 1
    if abs(rise) < SAME_COST:
        return "it costs the same per answer"
    if rise >= 2:
        return f"it costs {after / before:,.1f} times as much per answer"
    return f"it costs {abs(rise):.0%} {'more' if rise > 0 else 'less'} per answer"


def reasons(decision: "Decision") -> list[str]:
    leader = decision.leader
    failed_comparisons = {check.scorer for check in leader.failed if _is_comparison(check)}
    changes = sorted(leader.changes, key=lambda change: ("worse", "better", "inconclusive").index(change.test.verdict))
    headline = next(iter(decision.scales))
    described = {
        change.scorer: describe_change(decision.baseline, leader.variant, change)
        for change in changes
        if change.test.verdict != "inconclusive" or change.scorer == headline
    }
    sentences = [
        *(text for scorer, text in described.items() if scorer in failed_comparisons),
        *_check_reasons(leader),
        *(text for scorer, text in described.items() if scorer not in failed_comparisons),
        *_failed_answer_reasons(decision),
        *_blind_spot(leader),
        *_cost_reasons(decision),
        *_other_variants(decision),
    ]
    return list(dict.fromkeys(sentences))


def _check_reasons(standing: Standing) -> Iterator[str]:
    """A failed comparison is left out, as it is told in plainer words with the other changes."""
    yield from (check.message for check in standing.failed if not _is_comparison(check))
    # Where a rule has failed anyway, breaks that were not rechecked change nothing, and get one short sentence.
    moot = [check for check in standing.undecided if check.not_rechecked and standing.failed]
    yield from (check.message for check in (*standing.open_questions, *standing.undecided) if check not in moot)
    if moot:
        counts = some([f"{len(check.cases):,} on {check.scorer}" for check in moot])
        yield f"Cases that broke, and were not rechecked: {counts}."


def _is_comparison(check: Check) -> bool:
    return check.rule in ("regression", "margin")


def describe_change(baseline: str, variant: str, change: Change) -> str:
    test = change.test
    if test.verdict == "inconclusive":
        claim = f"{variant} against {baseline} is inconclusive on {change.scorer}"
    else:
        claim = f"{variant} is {test.verdict} than {baseline} on {change.scorer}"
    if change.scale.against_baseline:
        record = f"it wins {change.rose:,} of {plural(test.n, 'case')} and loses {change.fell:,}"
        rate = with_interval(0.5 + test.mean, 0.5 + test.low, 0.5 + test.high, ".0%")
        return f"{claim}: {record}; its win rate is {rate}."
    before, after = change.acceptable_before, change.acceptable_after
    was = "as before" if before == after else f"{'down' if after < before else 'up'} from {before:,}"
    acceptable = f"{after:,} of {plural(test.n, 'case')} {'is' if 1 in (after, test.n) else 'are'} acceptable, {was}"
    places = decimals((test.high - test.low) / 2)
    size = number(abs(test.mean), places)
    moved = f"{size} {'lower' if test.mean < 0 else 'higher'}" if size.strip("0.") else "about the same"
    likely = " to ".join(number(end, places, signed=True) for end in (test.low, test.high))
    if change.metric:
        moved = f"{change.metric.before:.3f} to {change.metric.after:.3f}"
        return f"{claim}: it went from {moved}, and the true change likely lies from {likely}."
    return f"{claim}: {acceptable}; the mean is {moved}, and the true change likely lies from {likely}."


def _failed_answer_reasons(decision: "Decision") -> Iterator[str]:
    baselines = [standing for standing in decision.standings if standing.is_baseline]
    for standing in (decision.leader, *baselines):
        if total := sum(standing.failed_answers.values()):
            kinds = ", ".join(f"{n:,} {_FAILED_ANSWERS.get(kind, kind)}" for kind, n in standing.failed_answers.items())
            yield f"{standing.variant} gave {plural(total, 'failed answer')} ({kinds}), and those count against it."


def _blind_spot(standing: Standing) -> Iterator[str]:
    """Says how rare a failure a gain could have missed: by the rule of three, up to 3/n of traffic for n cases."""
    if standing.advice == "ship" and standing.gains:
        gain = standing.gains[0]
        count = gain.independent_cases
        evidence = plural(count, "case" if count == gain.test.n else "cluster")
        share = f"{min(300 / count, 99):.2g}"
        yield (
            f"A rare failure could have been missed: one that hits up to {share}% of real requests "
            f"may not show in {evidence}."
        )


def _cost_reasons(decision: "Decision") -> Iterator[str]:
    leader = decision.leader
    costs = [leader.cost_usd, leader.baseline_cost_usd]
    if leader.changes and any(cost > 0 for cost in costs):
        after, before = (dollars(1000 * cost) for cost in costs)
        yield f"Serving 1,000 answers costs {after} with {leader.variant}, and {before} with {decision.baseline}."
    if decision.cheapest and len(decision.candidates) > 1:
        yield f"The cheapest variant that is proven no worse than {decision.baseline} is {decision.cheapest}."


def _other_variants(decision: "Decision") -> Iterator[str]:
    others = decision.candidates[1:]
    for standing in others[:_MOST_OTHERS]:
        opening = f"{standing.variant} could ship too" if standing.advice == "ship" else lead(standing)
        yield f"{opening}: {_evidence(decision, standing)}."
    if len(others) > _MOST_OTHERS:
        yield f"The table has {plural(len(others) - _MOST_OTHERS, 'more variant')}."
