"""Single cases whose score moved, with the answers that show it, and whether each move is more than noise."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.core.frames import records, text_dtype, tuples
from evalkit.core.transcript import as_messages, as_transcript, steps_of

_ONE_SIDED_95 = 1.645


class Moved(NamedTuple):
    case_id: str
    variant: str
    scorer: str
    baseline_score: float
    score: float
    diff: float


class Side(NamedTuple):
    """A case under one variant. Of several repeats, it shows the one that tells the move best."""

    variant: str
    mean: float
    score: float  # Of the repeat that is shown.
    answer: str | None
    reason: str | None
    transcript: str | None

    @property
    def tools(self) -> str:
        """Those that a conversation called, in order."""
        steps = steps_of(as_messages(self.transcript) or as_transcript(self.answer) or [])
        return ", ".join(step.tool for step in steps if step.kind == "call")


class Move(NamedTuple):
    case_id: str
    scorer: str
    diff: float
    input: str | None
    before: Side
    after: Side
    recheck: str = ""  # What fresh samples made of a break, such as "confirmed".


def changed(paired: Paired, sign: int, scorer: str) -> Iterator[Moved]:
    """The cases that fell (-1) or rose (1), the largest change first. Of a million, take only those that you need."""
    means, tables = paired.means[scorer], []
    for variant in paired.variants:
        change = paired.differences(scorer, variant)
        pairs = means.dropna(subset=[paired.baseline, variant])
        table = pd.DataFrame({"before": pairs[paired.baseline], "after": pairs[variant], "diff": change})
        tables.append(table[change * sign > 0].assign(variant=variant))
    if tables:
        moved = pd.concat(tables).sort_index(kind="stable").sort_values("diff", ascending=sign < 0, kind="stable")
        for case_id, before, after, diff, variant in moved.itertuples(name=None):
            yield Moved(case_id, variant, scorer, before, after, diff)


def with_answers(paired: Paired, moved: list[Moved]) -> list[Move]:
    if not moved:
        return []
    case_ids = {each.case_id for each in moved}
    tables = (paired.data[name] for name in ("cases", "outputs", "scores"))
    cases, outputs, scores = (table[table["case_id"].isin(case_ids)] for table in tables)
    inputs = dict(tuples(cases, "case_id", "input"))
    answers = {row[:3]: row[3:] for row in tuples(outputs, "case_id", "variant", "repeat", "output", "transcript")}
    repeats: dict[tuple[str, str, str], list[dict[str, Any]]] = defaultdict(list)
    for row in records(scores.dropna(subset="score")):
        repeats[row["case_id"], row["scorer"], row["variant"]].append(row)

    def side(each: Moved, variant: str, mean: float, is_lower: bool) -> Side:
        shown = (min if is_lower else max)(repeats[each.case_id, each.scorer, variant], key=lambda row: row["score"])
        answer, transcript = answers.get((each.case_id, variant, shown["repeat"]), (None, None))
        return Side(variant, mean, shown["score"], answer, shown["reason"], transcript)

    moves = []
    for each in moved:
        before = side(each, paired.baseline, each.baseline_score, is_lower=each.diff > 0)
        after = side(each, each.variant, each.score, is_lower=each.diff < 0)
        moves.append(Move(each.case_id, each.scorer, each.diff, inputs.get(each.case_id), before, after))
    return moves


def beyond_noise(paired: Paired, scorer: str, variant: str) -> "pd.Series[bool]":
    """Whether each paired case changed by more than noise. It is null where no repeats show the noise.

    A case's variance is the larger of its own and the average over all cases. A few repeats that happen to
    agree prove little, and an erratic case must not look steady because the others are.
    """
    change = paired.differences(scorer, variant)
    variance = pd.Series(0.0, index=change.index)
    for side in (paired.baseline, variant):
        repeats = (
            paired.score_rows(scorer, side).groupby("case_id")["score"].agg(["var", "count"]).reindex(change.index)
        )
        variance += np.fmax(repeats["var"], repeats["var"].mean()) / repeats["count"]
    return (change.abs() > _ONE_SIDED_95 * variance**0.5).astype("boolean").mask(variance.isna())


def moved_cases(paired: Paired, sign: int, scorer: str) -> pd.DataFrame:
    """`changed` as a table, with `beyond_noise`, the input, and both sides' output and reason."""
    moved = list(changed(paired, sign, scorer))
    table = pd.DataFrame(moved, columns=Moved._fields).astype({"baseline_score": float, "score": float, "diff": float})
    if paired.variants and paired.data["scores"]["repeat"].any():
        real = pd.concat({variant: beyond_noise(paired, scorer, variant) for variant in paired.variants})
        table = table.join(real.rename("beyond_noise"), on=["variant", "case_id"])
    if paired.data["outputs"].empty or table.empty:
        return table
    moves = with_answers(paired, moved)
    texts = [
        (move.input, move.before.answer, move.before.reason, move.after.answer, move.after.reason) for move in moves
    ]
    columns = ["input", "baseline_output", "baseline_reason", "output", "reason"]
    return table.join(pd.DataFrame(texts, columns=columns).astype(text_dtype()))
