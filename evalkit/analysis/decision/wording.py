"""A variant's standing in words: the evidence for its advice, and the reasons behind that."""

import math
from collections.abc import Iterator

from evalkit.analysis.decision.check import Check
from evalkit.analysis.decision.standing import SAME_COST, Change, Standing
from evalkit.core.numbers import decimals, interval, number, with_interval
from evalkit.core.text import dollars, plural, some

_FAILED_ANSWERS = {"empty": "empty", "truncated": "cut off before any text", "refused": "refused or filtered"}
_MOST_CLAUSES = 2
_MUCH_MORE = 2  # If an edit with no gain costs over so many times the baseline, the sentence gives its price.


def evidence(standing: Standing) -> str:
    if standing.advice == "hold":
        text = ", and ".join(_failure_clauses(standing))
    elif standing.advice == "unsure":
        text = standing.open_questions[0].clause  # Its whole message, with the cure, is the first reason.
    elif standing.advice == "ship":
        text = _ship_clause(standing)
    else:
        text = _no_harm_clause(standing)
    return text + _tolerated_losses(standing)


def _names(changes: list[Change]) -> str:
    return some([change.scorer for change in changes], 3)


def _from_to(change: Change) -> str:
    """The size of a change, in the fewest words."""
    if change.is_metric:
        return f"{change.after:.3f}, {'down' if change.test.mean < 0 else 'up'} from {change.before:.3f}"
    if change.scale.against_baseline:
        return f"a win rate of {0.5 + change.test.mean:.0%}"
    if change.acceptable_after != change.acceptable_before:
        direction = "down" if change.acceptable_after < change.acceptable_before else "up"
        if (direction == "up") == (change.test.mean > 0):
            acceptable = f"{change.acceptable_after:,} of {change.test.n:,} acceptable"
            return f"{acceptable}, {direction} from {change.acceptable_before:,}"
    scale = interval(change.scale.low, change.scale.high, "g")
    return f"{number(change.test.mean, decimals(abs(change.test.mean)), signed=True)} on a scale of {scale}"


def _ship_clause(standing: Standing) -> str:
    price = _price(standing)
    if not standing.gains:
        return f"{price}, and is {within_margin(standing)}"
    first, *others = standing.gains
    text = f"it is better than {standing.baseline} on {first.scorer} ({_from_to(first)})"
    if others:
        text += f" and on {_names(others)}"
    if standing.undecided:
        text += f", though {' and '.join(check.clause for check in standing.undecided[:_MOST_CLAUSES])}"
    costs_differ = abs(standing.cost_usd - standing.baseline_cost_usd) > SAME_COST * standing.baseline_cost_usd
    return f"{text}; {price}" if costs_differ else text


def within_margin(standing: Standing) -> str:
    change = next(change for change in standing.changes if change.scorer in standing.within_margin)
    return f"at most {change.margin:g} worse than {standing.baseline} on {change.scorer}"


def _no_harm_clause(standing: Standing) -> str:
    if not standing.changes:
        return "it meets every rule of the gate"
    if standing.is_unchanged:
        return f"it has the same prompt and model as {standing.baseline}, so no edit was tested"
    text = f"it fails no rule and has no proven gain, and {could_miss(standing)}"
    costs_much_more = standing.cost_usd > _MUCH_MORE * standing.baseline_cost_usd
    return f"{text}; {_price(standing)}" if costs_much_more else text


def could_miss(standing: Standing) -> str:
    """The one statement of what harm could be unseen, whether it is a small drop in many cases or a large one in few.

    The first is bounded by the interval. By the rule of three, the second may hit 3 in n requests, for n cases.
    """
    if not standing.changes or standing.advice not in ("ship", "no_harm_found"):
        return ""
    change = next(iter(standing.gains or [change for change in standing.changes if change.gated]), standing.changes[0])
    count, drop = change.independent_cases, -change.test.low
    harms = [f"a failure that hits up to {min(300 / count, 99):.2g}% of real requests"]
    if drop > 0 and change.scale.against_baseline:
        harms.insert(0, f"a drop of up to {drop:.0%} in the win rate")
    elif drop > 0:
        harms.insert(0, f"a drop of up to {drop:.{decimals(drop)}f} in {change.scorer}")
    return f"{plural(count, 'case' if count == change.test.n else 'cluster')} could miss {', or '.join(harms)}"


def _failure_clauses(standing: Standing) -> list[str]:
    """A clause for each of the most important failed rules. Breaks are left out for a scorer that is worse.

    A lost instruction comes first, and says all that there is to say of its scorer.
    """
    lost = {check.scorer: check.clause for check in standing.failed if check.rule == "instruction"}
    failed = [check for check in _told_once(standing.failed) if check.scorer not in lost]
    compared = {check.scorer for check in failed if _is_comparison(check)}
    worse = [change for change in standing.changes if change.scorer in compared]
    clauses = list(lost.values())
    if worse:
        others = f" and on {_names(worse[1:])}" if len(worse) > 1 else ""
        clauses.append(f"it is worse than {standing.baseline} on {worse[0].scorer} ({_from_to(worse[0])}){others}")
    failed.sort(key=lambda check: check.rule != "slice")
    clauses += [check.clause for check in failed if not (check.rule == "break" and check.scorer in compared)]
    return list(dict.fromkeys(filter(None, clauses)))[:_MOST_CLAUSES] or [f"it is worse on {failed[0].scorer}"]


def _told_once(checks: list[Check]) -> list[Check]:
    """The same cases often break on all the scores of one scorer, such as recall and precision."""
    first: dict[object, Check] = {}
    for check in checks:
        is_break = check.rule == "break"
        first.setdefault((check.scorer.partition(".")[0], frozenset(check.cases)) if is_break else check, check)
    return list(first.values())


def _tolerated_losses(standing: Standing) -> str:
    """A proven loss stands in the sentence even where no rule fails for it."""
    clauses = []
    if ungated := [change for change in standing.losses if not change.gated]:
        clauses.append(f"it is worse on {_names(ungated)} ({_from_to(ungated[0])}), which the gate leaves out")
    if tolerated := [change for change in standing.losses if change.scorer in standing.within_margin]:
        clauses.append(f"it is worse on {_names(tolerated)}, but within the margin")
    passed = [check for check in standing.checks if check.status == "passed" and check.clause]
    passed = [check for check in passed if check.rule != "judge" or standing.advice == "no_harm_found"]
    clauses += [check.clause for check in passed if standing.advice != "hold" or check.rule == "removed"]
    return "".join(f"; {clause}" for clause in list(dict.fromkeys(clauses))[: _MOST_CLAUSES + 1])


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


def findings(leader: Standing, headline: str) -> list[str]:
    """What the checks and the tests found, the most important first."""
    failed_comparisons = {check.scorer for check in leader.failed if _is_comparison(check)}
    changes = sorted(leader.changes, key=lambda change: ("worse", "better", "inconclusive").index(change.test.verdict))
    described = {
        change.scorer: describe_change(leader.baseline, leader.variant, change)
        for change in changes
        if change.test.verdict != "inconclusive" or change.scorer == headline
    }
    return [
        *(check.message for check in leader.failed if check.rule == "instruction"),
        *(text for scorer, text in described.items() if scorer in failed_comparisons),
        *_check_reasons(leader),
        *(text for scorer, text in described.items() if scorer not in failed_comparisons),
        *(f"On {change.scorer}, {change.silence}" for change in changes if change.silence),
    ]


def _check_reasons(standing: Standing) -> Iterator[str]:
    """A failed comparison is left out, as it is told in plainer words with the other changes."""
    told = {("break", check.scorer) for check in standing.failed if check.rule == "instruction"}
    failed = [check for check in _told_once(standing.failed) if (check.rule, check.scorer) not in told]
    yield from (check.message for check in failed if not _is_comparison(check))
    # Where a rule has failed anyway, breaks that were not rechecked change nothing, and get one short sentence.
    moot = [check for check in standing.undecided if check.not_rechecked and standing.failed]
    yield from (check.message for check in (*standing.open_questions, *standing.undecided) if check not in moot)
    if moot:
        counts = some([f"{len(check.cases):,} on {check.scorer}" for check in moot])
        yield f"Cases that broke, and were not rechecked: {counts}."
    passed = [check for check in standing.checks if check.status == "passed"]
    yield from (check.message for check in passed if check.clause or check.rule in ("labels", "added", "removed"))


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
    if change.is_metric:
        moved = f"{change.before:.3f} to {change.after:.3f}"
        return f"{claim}: it went from {moved}, and the true change likely lies from {likely}."
    return f"{claim}: {acceptable}; the mean is {moved}, and the true change likely lies from {likely}."


def failed_answers(standing: Standing) -> Iterator[str]:
    if total := sum(standing.failed_answers.values()):
        kinds = ", ".join(f"{n:,} {_FAILED_ANSWERS.get(kind, kind)}" for kind, n in standing.failed_answers.items())
        yield f"{standing.variant} gave {plural(total, 'failed answer')} ({kinds}), and those count against it."


def costs(leader: Standing) -> Iterator[str]:
    amounts = [leader.cost_usd, leader.baseline_cost_usd]
    if leader.changes and any(cost > 0 for cost in amounts):
        after, before = (dollars(1000 * cost) for cost in amounts)
        yield f"Serving 1,000 answers costs {after} with {leader.variant}, and {before} with {leader.baseline}."
    if leader.undercuts:
        yield f"{leader.variant} is picked over {leader.undercuts}: it costs less, and scores about the same."
