"""What the report and the cards say about a try or a confirmation."""

from typing import NamedTuple

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.doubts import MOST_HOLDOUT_USES
from evalkit.core.numbers import decimals, number
from evalkit.core.text import plural
from evalkit.data.storage.records import TryRecord

_FEWEST_HELD_OUT = 20  # With fewer, only a gain in about a third of the cases or more could be proven.


class _Finding(NamedTuple):
    sentence: str
    is_unconfirmed_gain: bool


def notes(paired: Paired) -> list[str]:
    record = paired.data.info.tried
    if record is None:
        return []
    if not paired.data.info.decided_on_held_out:
        return _confirmation_notes(record) if record.confirmation else _try_notes(paired, record)
    uses = "once" if record.holdout_uses == 1 else f"{record.holdout_uses:,} times"
    return [
        *(finding.sentence for finding in _tuned_and_held_out(paired, record) if not finding.is_unconfirmed_gain),
        f"This is a confirmation with fresh samples, after {_tries(record)}. Means and verdicts are those of the "
        f"held-out cases; the gate and the lists of cases cover them all. The holdout has been used {uses}.",
    ]


def alerts(paired: Paired) -> list[str]:
    record = paired.data.info.tried
    if record is None:
        return []
    promoted = f"{record.version}, or a fix of it, has been promoted. {paired.baseline} here is the prompt it replaced."
    return [promoted] * record.was_promoted + _holdout_alerts(paired, record)


def _holdout_alerts(paired: Paired, record: TryRecord) -> list[str]:
    if not record.confirmation or record.held_out is None:
        return []
    if not record.held_out:
        return ["The holdout is too small: no case fell into it, so this used the cases you tuned on. Add cases."]
    sentences = [finding.sentence for finding in _tuned_and_held_out(paired, record) if finding.is_unconfirmed_gain]
    if record.version in paired.variants:
        count = max(paired.independent_cases(scorer, record.version) for scorer in paired.scales)
        if count < _FEWEST_HELD_OUT:
            size = plural(count, paired.independence.unit)
            sentences.append(
                f"The holdout is too small to say much: it has {size} with a score. "
                "Add cases or hold out a larger share, until it has 30 or more."
            )
    if record.held_out_tried:
        sentences.append(
            f"Earlier tries ran {record.held_out_tried:,} of the {plural(record.held_out, 'held-out case')}, before "
            "they were held out, so the prompt may be fitted to those too. Add new cases."
        )
    if record.holdout_uses > MOST_HOLDOUT_USES:
        sentences.append(
            f"After {record.holdout_uses:,} uses the holdout is wearing out: of so many confirmations, "
            "one may pass by luck. Add new cases."
        )
    return sentences


def _tries(record: TryRecord) -> str:
    return f"{record.tries:,} {'try' if record.tries == 1 else 'tries'}"


def _try_notes(paired: Paired, record: TryRecord) -> list[str]:
    if not any(means[record.version].count() for means in paired.means.values()):
        return ["Nothing was scored, so this does not count as a try."]
    sentences = [f"These cases have seen {_tries(record)}."]
    if record.held_out:
        sentences[0] += f" A prompt can learn them, so confirm() it on the {plural(record.held_out, 'held-out case')}."
    elif record.tries > 1:
        sentences[0] += " The best of them looks good partly by luck, so confirm() your choice."
    if record.picked:
        sentences.append("These cases were picked for failing or falling, and such cases tend to rebound by chance.")
    return sentences


def _confirmation_notes(record: TryRecord) -> list[str]:
    ordinal = f" It is confirmation number {record.confirmation}." if record.confirmation > 1 else ""
    return [
        f"This is a confirmation on all cases with fresh samples, after {_tries(record)}.{ordinal} "
        "It rules out a lucky sample; only new cases or a `holdout` can rule out a prompt fitted to these."
    ]


def _tuned_and_held_out(paired: Paired, record: TryRecord) -> list[_Finding]:
    """The headline's change on both sets of cases, and that of any other scorer with a gain on either."""
    version = record.version
    if version not in paired.variants:
        return []
    visible = Paired(paired.data.visible())
    findings = []
    for scorer, scale in paired.scales.items():
        tuned, held_out = visible.test(scorer, version), paired.test(scorer, version)
        has_gain = "better" in (tuned.verdict, held_out.verdict)
        if not (tuned.n and held_out.n and (has_gain or scorer == paired.headline)):
            continue
        places = decimals((scale.high - scale.low) / 20)
        sentence = (
            f"{scorer}: {number(tuned.mean, places, True)} on the cases you tuned on ({tuned.n:,}), "
            f"{number(held_out.mean, places, True)} on the others ({held_out.n:,} held out)."
        )
        if held_out.verdict == "better":
            sentence += "" if record.held_out_tried else " The gain holds on cases that no try has seen."
        elif has_gain and held_out.mean > tuned.mean / 2:
            cause = "the held-out cases moved the same way, but are too few to prove it"
            sentence += f" The gain is not confirmed: {cause}."
        elif has_gain:
            sentence += " The gain is not confirmed: the prompt may be fitted to the cases you tuned on."
        findings.append(_Finding(sentence, is_unconfirmed_gain=has_gain and held_out.verdict != "better"))
    return findings
