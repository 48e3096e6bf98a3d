"""People's scores of answers: which answers to ask about, and which answer each label belongs to."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evalkit.analysis.judges import KEYS, judges
from evalkit.core.case import is_of_case
from evalkit.core.errors import suggest
from evalkit.core.frames import records, tuples
from evalkit.core.scale import Scale
from evalkit.core.text import digest, fold, nfc, plural
from evalkit.core.transcript import Step, as_messages, as_script, as_transcript, steps_of
from evalkit.data.storage import RunData
from evalkit.data.storage.answers import passages
from evalkit.data.storage.label_file import Label

_LEAST_LABELLED = 0.9  # If more than a tenth of the drawn answers are skipped, the sample is no longer random.


class Matched(NamedTuple):
    labels: list[Label]  # Those whose answer is in the run, each now with its repeat and hash.
    notes: list[str]  # On the other labels.
    outdated: set[str]  # The variants with a labelled answer that has changed, and has no new label.


class Rated(NamedTuple):
    """An answer, with the hashes by which a label names it. A table of scores has no texts, and so no hashes."""

    case_id: str
    variant: str
    repeat: int
    input: str | None = None
    output: str | None = None
    text: str | None = None  # All that is rated: a conversation's turns and the tool calls too.
    hash: str | None = None
    pair_hash: str | None = None  # For a label that compares the answer with the baseline's.

    def hash_on(self, scale: Scale) -> str | None:
        return self.pair_hash if scale.unit == "pair" else self.hash


def cases_of_examples(cases: pd.DataFrame, examples: list[dict[str, Any]]) -> list[str]:
    """The ids of those of these cases from which a judge has an example."""
    return [
        case_id
        for case_id, given, context in (tuples(cases, "case_id", "input", "context") if examples else ())
        if any(is_of_case(example, case_id, given, "\n\n".join(passages(context))) for example in examples)
    ]


def main_judge(data: RunData) -> str:
    """The score that labels are for, unless they name another."""
    return next(iter(judges(data) or data.scales))


def draw(data: RunData, scorer: str) -> pd.DataFrame:
    """The scored answers in the seeded order in which they are labelled, one repeat of each.

    A case's answers stay together, so that even a few labels hold whole pairs.
    """
    scores, seed = data["scores"], data.info.suite.run.get("seed", 0)
    judged, repeats = data.scales[scorer].judged(data.variants), dict[tuple[str, str], int]()
    for case, variant, repeat in tuples(scores[(scores["scorer"] == scorer) & scores["score"].notna()], *KEYS):
        if variant in judged:
            repeats.setdefault((case, variant), repeat)

    def shuffle_key(name: str) -> str:
        return hashlib.sha256(f"{seed}|{name}".encode()).hexdigest()[:16]

    rows = [
        (case, variant, repeat, shuffle_key(case) + shuffle_key(f"{case}|{variant}"))
        for (case, variant), repeat in repeats.items()
    ]
    return pd.DataFrame(sorted(rows, key=lambda row: row[-1]), columns=[*KEYS, "sort_key"])


def with_draw_marked(data: RunData, labels: list[Label]) -> list[Label]:
    """Mark a variant's labels as random if they are the first of the draw, or if they cover all its answers."""
    main, groups = main_judge(data), defaultdict(list)
    for label in labels:
        groups[label.scorer if label.scorer in data.scales else main, label.variant].append(label)
    draws = {scorer: draw(data, scorer) for scorer in {scorer for scorer, _ in groups}}
    marked: list[Label] = []
    for (scorer, variant), group in groups.items():
        order = draws[scorer].loc[lambda rows, name=variant: rows["variant"] == name, "case_id"]
        places = np.flatnonzero(order.isin({label.case_id for label in group if label.random is not False}))
        if order.isin({label.case_id for label in group}).all():
            group = [label._replace(random=True) for label in group]
        elif len(places) and len(places) >= _LEAST_LABELLED * (places[-1] + 1):
            group = [label._replace(random=label.random is not False) for label in group]
        marked += group
    return marked


def answers(data: RunData, case_ids: Iterable[str], variants: Iterable[str] = ()) -> dict[tuple[str, str, int], Rated]:
    """The answers to these cases, by case, variant and repeat. With `variants`, only theirs and the baseline's."""
    rows = data["scores" if data["outputs"].empty else "outputs"]
    rows = rows[rows["case_id"].isin(case_ids) & rows["variant"].isin([data.variants[0], *(variants or data.variants)])]
    if data["outputs"].empty:
        return {key: Rated(*key) for key in tuples(rows, *KEYS)}
    outputs = records(rows[rows["error"].isna()])
    inputs = dict(tuples(data["cases"], "case_id", "input"))
    texts = {(row["case_id"], row["variant"], row["repeat"]): _rated_text(row) for row in outputs}
    rated = {}
    for row, (key, text) in zip(outputs, texts.items(), strict=True):
        asked, baseline_text = inputs.get(row["case_id"]), texts.get((row["case_id"], data.variants[0], row["repeat"]))
        # The letter keeps a spreadsheet from reading a hash as a number.
        hashes = "h" + digest([asked, text])[:16], "p" + digest([asked, text, baseline_text])[:16]
        rated[key] = Rated(*key, asked, row["output"], text, *hashes)
    return rated


def _rated_text(output: dict[Any, Any]) -> str:
    """What a label's hash stands for. A conversation counts whole, as different ones often end in the same words."""
    text = output["output"] or ""
    if as_transcript(text) and output["transcript"]:  # A logged conversation is already whole.
        return text.lstrip()
    messages = (as_messages(output["transcript"]) or [])[len(as_messages(output["messages"]) or []) :]
    steps = [step for step in steps_of(messages) if not step.is_instruction]
    if len(steps) > 1:
        reply = Step("assistant", "", text)  # An application's transcript may leave it out.
        return as_script(steps if reply in steps or not text else [*steps, reply])
    calls = f"\n\nTool calls: {output['tool_calls']}" if output["tool_calls"] else ""
    return f"{text}{calls}".lstrip()


def _loose(name: str) -> str:
    """A name without what a spreadsheet changes: letter case, a quote before a formula, and zeros around a number."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", fold(name).removeprefix("'"))


def name_finder(known: Iterable[str]) -> Callable[[str], str]:
    """Gives the known name that a label's name stands for. One that fits none, or several, stays as it is."""
    names = set(known)
    by_loose_form = defaultdict(list)
    for name in names:
        by_loose_form[_loose(name)].append(name)

    def find(name: str) -> str:
        for form in (name, name.removeprefix("'"), name.removesuffix(".0")):
            if form in names:
                return form
        fitting = by_loose_form.get(_loose(name), [])
        return fitting[0] if len(fitting) == 1 else name

    return find


def _tokens(text: str | None) -> list[str]:
    return nfc(text or "").lstrip("'").split()


def _fitting_answers(label: Label, candidates: list[Rated]) -> list[Rated]:
    """Of the answers to the label's case by its variant, those that it may have rated."""
    fitting = candidates
    if candidates and candidates[0].text is not None:
        if label.output_hash is not None:
            fitting = [row for row in candidates if label.output_hash in (row.hash, row.pair_hash)]
        elif label.output is not None:  # It may be given without the calls and turns that came before it.
            rated = _tokens(label.output)
            fitting = [row for row in candidates if rated in map(_tokens, (row.text, row.output))]
    if label.repeat is None:
        return fitting
    same_repeat = [row for row in fitting if row.repeat == label.repeat]
    # A hash finds its answer even if that has moved to another repeat.
    return same_repeat or (fitting if label.output_hash else [])


def match_labels(data: RunData, labels: list[Label]) -> Matched:
    """A label that gives a hash or the output's text matches that exact output only."""
    variants, cases = data.variants, set(data["cases"]["case_id"].tolist())
    case_named, variant_named, scorer_named = map(name_finder, (cases, variants, data.scales))
    labels = [
        label._replace(
            case_id=case_named(label.case_id),
            variant=variant_named(label.variant),
            scorer=label.scorer and scorer_named(label.scorer),
        )
        for label in labels
    ]
    by_key = defaultdict(list)
    for row in answers(data, {label.case_id for label in labels}, {label.variant for label in labels}).values():
        by_key[row.case_id, row.variant].append(row)
    main_scale = data.scales[main_judge(data)]
    matched, left_out, guessed = [], defaultdict(list), 0
    for label in labels:
        candidates = by_key[label.case_id, label.variant]
        fitting = _fitting_answers(label, candidates)
        if label.variant not in variants:
            left_out[f"there is no variant '{label.variant}'. {suggest(label.variant, variants)}"].append(label)
        elif label.case_id not in cases:
            left_out["the run has no such case."].append(label)
        elif fitting:
            guessed += len({row.hash for row in fitting}) > 1
            scale = data.scales.get(label.scorer or "", main_scale)
            output_hash = label.output_hash or fitting[0].hash_on(scale)
            matched.append(label._replace(repeat=fitting[0].repeat, output_hash=output_hash, output=None))
        elif any(label.repeat in (None, row.repeat) for row in candidates):
            left_out["the answer that was rated is not this run's answer. Label the new one."].append(label)
        else:
            left_out["the run has no such answer."].append(label)
    notes, placed = [], {label._replace(variant="", repeat=None) for label in matched}
    for cause, group in list(left_out.items())[:10]:
        # A label that went with its answer to a variant of another name is not missed.
        if unmatched := [label for label in group if label._replace(variant="", repeat=None) not in placed]:
            first = f"{unmatched[0].place}, case '{unmatched[0].case_id}'"
            notes.append(f"{plural(len(unmatched), 'label')} left out (first at {first}): {cause}")
    if guessed:
        notes.append(
            f"{plural(guessed, 'label')} went to the first of several different answers to the case. "
            "If another was rated, add a 'repeat' column."
        )
    labelled = {(label.case_id, label.variant) for label in matched}
    lost = [label for label in labels if label.case_id in cases and (label.case_id, label.variant) not in labelled]
    return Matched(matched, notes, {label.variant for label in lost})


def with_newer(data: RunData, earlier: list[Label], newer: list[Label]) -> tuple[list[Label], list[Label]]:
    """Both lists as one, and the earlier labels that gave way to the same rater's newer label of the same answer."""
    main = main_judge(data)

    def subject(label: Label) -> tuple[str, str, int | None, str]:
        return label.case_id, label.variant, label.repeat, label.scorer or main

    renewed = {(subject(label), rater) for label in newer for rater in (label.rater, None)}
    kept = [label for label in earlier if (subject(label), label.rater) not in renewed]
    scores = {(subject(label), label.score) for label in (*kept, *newer)}
    return [*kept, *newer], [label for label in earlier if (subject(label), label.score) not in scores]
