"""Single cases whose score moved, with the answers that show it."""

from typing import Any, NamedTuple

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decision import Decision
from evalkit.core.frames import records
from evalkit.report.chats import answer_chat

_MOST_FALLS = 25


class Side(NamedTuple):
    """A case under one variant. Of several repeats, it shows the one that tells the move best."""

    variant: str
    mean: float
    score: float  # Of the repeat that is shown.
    answer: str
    reason: str
    tools: str  # Those that a conversation called, in order.


class Move(NamedTuple):
    case_id: str
    scorer: str
    input: str
    before: Side
    after: Side
    recheck: str  # What fresh samples made of a break, such as "confirmed". Empty if it is no break.

    @property
    def diff(self) -> float:
        return self.after.mean - self.before.mean


def falls(paired: Paired, decision: Decision, scorer: str) -> tuple[list[Move], int]:
    """Confirmed breaks on any score, then the worst other falls on this one; and how many there are in all."""
    broken = [case.suspect.scorer for case in decision.rechecked if case.state == "confirmed"]
    fallen = pd.concat([changed(paired, decision, -1, name) for name in dict.fromkeys([scorer, *broken])])
    is_broken = fallen["recheck"] == "confirmed"
    fallen = pd.concat([fallen[is_broken], fallen[~is_broken & (fallen["scorer"] == scorer)]])
    return with_answers(paired, fallen.head(_MOST_FALLS)), len(fallen)


def changed(paired: Paired, decision: Decision, sign: int, scorer: str) -> pd.DataFrame:
    """`Paired.changed`, with the `recheck` of each break."""
    states = {
        (case.suspect.case_id, case.suspect.variant): case.state
        for case in decision.rechecked
        if case.suspect.rule == "break" and case.suspect.scorer == scorer
    }
    rows = paired.changed(sign, scorer)
    return rows.assign(recheck=[states.get(key, "") for key in zip(rows["case_id"], rows["variant"], strict=True)])


def with_answers(paired: Paired, rows: pd.DataFrame) -> list[Move]:
    """Rows of `changed`, as moves."""
    if rows.empty:
        return []
    tables = (paired.data[name] for name in ("cases", "outputs", "scores"))
    cases, outputs, scores = (records(table[table["case_id"].isin(rows["case_id"])]) for table in tables)
    inputs = {case["case_id"]: case["input"] or "" for case in cases}
    answers = {(row["case_id"], row["variant"], row["repeat"]): row for row in outputs}
    repeats: dict[tuple[str, str, str], list[dict[str, Any]]] = {}
    for row in scores:
        if row["score"] is not None:
            repeats.setdefault((row["case_id"], row["scorer"], row["variant"]), []).append(row)

    def side(case_id: str, scorer: str, variant: str, mean: float, is_lower: bool) -> Side:
        shown = (min if is_lower else max)(repeats[case_id, scorer, variant], key=lambda row: row["score"])
        answer = answers.get((case_id, variant, shown["repeat"]), {})
        chat = answer_chat(answer.get("transcript"), answer.get("output"))
        tools = ", ".join(step.tool for step in chat if step.kind == "call")
        return Side(variant, mean, shown["score"], answer.get("output") or "", shown["reason"] or "", tools)

    moves = []
    for row in records(rows):
        case_id, scorer, fell = row["case_id"], row["scorer"], row["diff"] < 0
        before = side(case_id, scorer, paired.baseline, row["baseline_score"], is_lower=not fell)
        after = side(case_id, scorer, row["variant"], row["score"], is_lower=fell)
        moves.append(Move(case_id, scorer, inputs.get(case_id, ""), before, after, row["recheck"]))
    return moves
