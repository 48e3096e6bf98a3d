"""Which traits of the answers differ from the baseline's by more than chance."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from evalkit.analysis.changes import phrases
from evalkit.analysis.changes.traits import Reading, read
from evalkit.analysis.compare import Paired, once
from evalkit.analysis.stats import max_t
from evalkit.analysis.stats.intervals import Floats
from evalkit.analysis.stats.sign_flip import fewest_changes
from evalkit.core.frames import records
from evalkit.core.text import digest, plural

_ALPHA = 0.03  # For all traits and variants together. It leaves a margin under the 5% that the docs promise.
_FEWEST_MOVED = fewest_changes(_ALPHA)
_MOST_SEARCHED = 500  # Pairs of answers in which phrases are looked for. Those that are found are counted in all.
_MOST_TRIED, _MOST_PHRASES = 200, 15
_MOSTLY = 0.7
_COUNTS = ("words", "turns")
_QUOTING = ("says ", "opens with ", "ends with ", "calls ", "passes ")


class Change(NamedTuple):
    variant: str
    trait: str
    # The mean of `words`, `turns` and `passes ...`. Of any other trait, the share of answers that have it.
    before: float
    after: float
    p_value: float  # It allows for all the traits and variants that were tried.
    sentence: str
    case_ids: list[str]  # Those that moved this way, the furthest first.


class Changes(NamedTuple):
    found: list[Change]  # The clearest first.
    otherwise: str = ""  # What to say where none is found. Empty if there were no answers to compare.


class _Pair(NamedTuple):
    case_id: str
    unit: int  # Its cluster, or else its case. The answers of one unit are not independent.
    before: Reading
    after: Reading

    def can_compare(self, trait: str) -> bool:
        """A tool's argument needs a call on both sides."""
        return not trait.startswith("passes ") or (trait in self.before.traits and trait in self.after.traits)


def _readings(paired: Paired, variant: str) -> dict[tuple[str, int], Reading]:
    """By case and repeat. Held-out cases are left out, as these findings guide the next edit."""
    outputs = paired.data.visible()["outputs"]
    rows = records(outputs[(outputs["variant"] == variant) & outputs["error"].isna()])
    return {(row["case_id"], row["repeat"]): read(row) for row in rows}


_baseline_readings = once(_readings)  # A variant's are needed only once, and take much memory.


@once
def _units(paired: Paired) -> dict[str, int]:
    outputs = paired.data.visible()["outputs"]
    is_compared = outputs["variant"].isin(paired.all_variants) & outputs["error"].isna()
    case_ids = sorted(outputs["case_id"][is_compared].unique(), key=digest)
    return dict(zip(case_ids, paired.independence.units(case_ids).tolist(), strict=True))


@once
def changes_of(paired: Paired, variant: str) -> Changes:
    if "changes" in paired.data.tables:  # A redacted copy has no answers, and brings the findings that are safe.
        return Changes([Change(**row) for row in records(paired.data["changes"]) if row["variant"] == variant])
    before, after, units = _baseline_readings(paired, paired.baseline), _readings(paired, variant), _units(paired)
    # Each answer is paired with the baseline's of the same repeat, in an order that the dataset's cannot affect.
    shared = sorted(before.keys() & after.keys(), key=lambda key: (key[1], units[key[0]], key[0]))
    pairs = [_Pair(case, units[case], before[case, repeat], after[case, repeat]) for case, repeat in shared]
    return _compare(variant, pairs, len(paired.variants), paired.independence.unit)


def change_table(paired: Paired) -> pd.DataFrame:
    rows = [change for variant in paired.variants for change in changes_of(paired, variant).found]
    return pd.DataFrame(rows, columns=Change._fields).astype({"before": float, "after": float, "p_value": float})


def shareable(paired: Paired) -> pd.DataFrame:
    """The changes that quote nothing from the answers."""
    table = change_table(paired)
    return table.loc[[not trait.startswith(_QUOTING) for trait in table["trait"]]]


def _compare(variant: str, pairs: list[_Pair], variants: int, unit: str) -> Changes:
    if all("is empty" in side.traits for pair in pairs for side in (pair.before, pair.after)):
        return Changes([])
    units = len({pair.unit for pair in pairs})
    if units < _FEWEST_MOVED:
        too_few = f"With {plural(units, unit)}, no change in the answers can be told from chance."
        return Changes([], too_few)
    width = max(pair.unit for pair in pairs) + 1
    traits, trait_moves = _trait_moves(pairs, width)
    wording, phrase_moves = _phrase_moves(pairs[:_MOST_SEARCHED], width)
    scores, p_values = max_t.either_way(csr_array(vstack([trait_moves, phrase_moves])))
    p_values = p_values * variants
    names = [*traits, *wording]
    clear = [place for place in np.argsort(-np.abs(scores).round(9), kind="stable") if p_values[place] <= _ALPHA]
    found = {}
    for place in (place for place in clear if place < len(traits)):
        name = names[place]
        compared = [pair for pair in pairs if pair.can_compare(name)]
        values = [(pair.before.traits.get(name, 0), pair.after.traits.get(name, 0)) for pair in compared]
        found[place] = _change(variant, name, compared, values, p_values[place])
    clear_phrases = {place: names[place] for place in clear if place >= len(traits)}
    found |= dict(_phrase_changes(variant, pairs, clear_phrases, scores.tolist(), p_values.tolist()))
    # Whole answers can disagree with the test, which cuts them to one length or takes the logarithm of a count.
    agreeing = [found[at] for at in clear if at in found and (found[at].after - found[at].before) * scores[at] > 0]
    return Changes(_echoes_last([change for change in agreeing if change.sentence]), _without_a_trend(pairs))


def _without_a_trend(pairs: list[_Pair]) -> str:
    differing = sum(pair.before.content_hash != pair.after.content_hash for pair in pairs)
    if not differing:
        return f"All {len(pairs):,} answers are the same as the baseline's."
    count = f"{differing:,} of {len(pairs):,} answers {'differs' if differing == 1 else 'differ'}"
    return f"{count}, with no clear trend in length, form, common phrases, tools called or numbers passed to them."


def _trait_moves(pairs: list[_Pair], width: int) -> tuple[list[str], csr_array]:
    """The traits, and how far each moved in each unit. asinh, a logarithm with a sign, tames very large values."""
    moves: dict[str, Floats] = defaultdict(lambda: np.zeros(width))
    for pair in pairs:
        _, unit, before, after = pair
        for name in filter(pair.can_compare, before.traits | after.traits):
            if name != "words" or before.is_unspaced == after.is_unspaced:  # Else they count different things.
                moves[name][unit] += math.asinh(after.traits.get(name, 0)) - math.asinh(before.traits.get(name, 0))
    return list(moves), csr_array(np.array(list(moves.values())).round(9))


def _phrase_moves(pairs: list[_Pair], width: int) -> tuple[list[str], csr_array]:
    """The phrases, and in how many more answers of each unit each stands. One that moved too rarely is left out."""
    numbers: dict[str, int] = {}  # Each phrase's row.
    moved: list[int] = []
    units: list[int] = []
    directions: list[int] = []
    for pair in pairs:
        if pair.before.line != pair.after.line:
            before, after = phrases.of_pair(pair.before.line, pair.after.line)
            for direction, each in ((1, after - before), (-1, before - after)):
                moved += [numbers.setdefault(phrase, len(numbers)) for phrase in each]
                units += [pair.unit] * len(each)
                directions += [direction] * len(each)
    rows, names = np.array(moved, int), list(numbers)
    common = np.flatnonzero(np.bincount(rows) >= _FEWEST_MOVED)
    kept = sorted((row for row in common if phrases.is_telling(names[row])), key=lambda row: names[row])
    table = csr_array((np.array(directions, float), (rows, np.array(units, int))), shape=(len(names) or 1, width))
    return [names[row] for row in kept], table[np.array(kept, int)]


def _phrase_changes(
    variant: str, pairs: list[_Pair], clear: dict[int, str], scores: list[float], p_values: list[float]
) -> Iterator[tuple[int, Change]]:
    """Each phrase at its full length. One that shares a word and most cases with a clearer one is left out."""
    kept: list[tuple[set[str], set[str]]] = []
    anywhere_first = sorted(clear, key=lambda place: not phrases.as_trait(clear[place]).startswith("says"))
    tried = set(list(clear)[:_MOST_TRIED])
    for place in filter(tried.__contains__, anywhere_first):
        lines = [(pair.after if scores[place] > 0 else pair.before).line for pair in pairs[:_MOST_SEARCHED]]
        phrase = phrases.grown(clear[place], lines)
        values = [(f" {phrase} " in pair.before.line, f" {phrase} " in pair.after.line) for pair in pairs]
        change = _change(variant, phrases.as_trait(phrase), pairs, values, p_values[place])
        words, cases = phrases.telling_words(phrase), set(change.case_ids)
        if not any(words & others and _is_mostly_in(cases, theirs) for others, theirs in kept):
            kept.append((words, cases))
            yield place, change
        if len(kept) == _MOST_PHRASES:
            return


def _change(variant: str, trait: str, pairs: list[_Pair], values: Sequence[tuple[float, float]], p: float) -> Change:
    before, after = (sum(side) / len(pairs) for side in zip(*values, strict=True))
    moves: dict[str, float] = defaultdict(float)
    for pair, (old, new) in zip(pairs, values, strict=True):
        moves[pair.case_id] += new - old if after > before else old - new
    moved = sorted((case_id for case_id in moves if moves[case_id] > 0), key=lambda case_id: (-moves[case_id], case_id))
    return Change(variant, trait, before, after, float(p), _sentence(trait, before, after, pairs), moved)


def _sentence(trait: str, before: float, after: float, pairs: list[_Pair]) -> str:
    """It is empty where the change is too small to show."""
    direction = "up" if after > before else "down"
    if trait.startswith("passes "):
        subject = trait.replace("passes", f"Answers pass a {'higher' if after > before else 'lower'}", 1)
        old, new = f"{before:,.2f}", f"{after:,.2f}"
        return "" if old == new else f"{subject}: {new} on average, {direction} from {old}."
    if trait in _COUNTS:
        is_unspaced = trait == "words" and 2 * sum(pair.after.is_unspaced for pair in pairs) > len(pairs)
        old, new = (f"{mean:,.{0 if abs(after - before) >= 3 else 1}f}" for mean in (before, after))
        subject = "Answers" if trait == "words" else "Conversations"
        longer = "longer" if after > before else "shorter"
        unit = "characters" if is_unspaced else trait
        return "" if old == new else f"{subject} are {longer}: {new} {unit} on average, {direction} from {old}."
    verb, space, rest = trait.partition(" ")
    verb = {"has": "have", "is": "are"}.get(verb, verb.removesuffix("s"))
    rest = re.sub(r"\bi\b(?!\.)", "I", rest)
    had, have = (round(share * len(pairs)) for share in (before, after))
    more = "More" if after > before else "Fewer"
    return f"{more} answers {verb}{space}{rest}: {have:,} of {len(pairs):,}, {direction} from {had:,}."


def _echoes_last(changes: list[Change]) -> list[Change]:
    """Screens show the first few, and `refuses` only says again what `says "i cannot help"` does."""
    quoted = [set(change.case_ids) for change in changes[:3] if change.trait.startswith(_QUOTING)]

    def is_echo(change: Change) -> bool:
        cases = set(change.case_ids)
        return change.trait in ("apologises", "refuses") and any(_is_mostly_in(cases, others) for others in quoted)

    return sorted(changes, key=is_echo)


def _is_mostly_in(cases: set[str], others: set[str]) -> bool:
    return len(cases & others) >= _MOSTLY * len(cases)
