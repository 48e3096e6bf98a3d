"""HTML for a notebook cell. It has no script, so it also shows in a saved or untrusted notebook."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.frames import records
from evalkit.core.text import clean, printable
from evalkit.core.transcript import Step
from evalkit.data.storage.answers import passages
from evalkit.report import chats
from evalkit.report.cases import turns
from evalkit.report.diff import edits
from evalkit.report.portable import portable
from evalkit.report.sections import instructions
from evalkit.report.sections.parts import fill
from evalkit.report.summary import summarise
from evalkit.report.thumbnails import case_thumbnails, without_base64


def card(template: str, **values: Any) -> str:
    return clean(portable(fill(template, **values)))


def report_link(folder: Path | None, start: Path) -> str | None:
    """The address of a run's report, as seen from the folder `start`. None if there is no such file."""
    if folder is None or not (folder / "report.html").exists():
        return None
    try:
        return quote(Path(os.path.relpath(folder / "report.html", start)).as_posix())
    except ValueError:  # It lies on another drive.
        return (folder / "report.html").resolve().as_uri()


def render_card(paired: Paired, also: Sequence[str] = ()) -> str:
    """The decision, `also` any further sentences, the scoreboard, the edit and the largest falls."""
    summary = summarise(paired)
    return card(
        "notebook/verdict",
        summary=summary._replace(notes=[*also, *summary.notes]),
        edits=[edit for edit in edits(paired) if paired.variants and edit.variant == summary.leader.variant],
        scorecard=instructions.as_html(paired),
        report=report_link(paired.data.folder, Path()),
    )


def _score_cells(row: dict[str, Any]) -> tuple[str, str, str]:
    """A row of the scores table as its scorer, its score, and its error or reason."""
    score = "not scored" if row["score"] is None else f"{row['score']:.3g}"
    return row["scorer"], score, row["error"] or row["reason"] or ""


@dataclass
class _Shown:
    """One answer in a case's card. A conversation is shown as a chat, which holds its prompt and text."""

    text: str
    scores: list[tuple[str, str, str]]
    sent: list[tuple[str, str]]
    chat: list[Step]
    marks: dict[int, str] = field(default_factory=dict)


def _side(answer: dict[str, Any], scores: pd.DataFrame) -> _Shown:
    cells = [_score_cells(row) for row in records(scores) if row["status"] != "not_applicable"]
    if chat := chats.answer_chat(answer.get("transcript"), answer.get("output")):
        return _Shown(answer.get("error") or "", cells, [], chat)
    text = "\n\n".join(answer[part] for part in ("output", "tool_calls", "error") if answer.get(part))
    return _Shown(text, cells, turns(answer.get("messages")), [])


class CaseView:
    """One case, side by side. It shows itself in Jupyter and prints as text."""

    def __init__(self, paired: Paired, case_id: str) -> None:
        data = paired.data
        tables = (data[name] for name in ("cases", "outputs", "scores"))
        cases, outputs, scores = (table[table["case_id"] == case_id] for table in tables)
        if cases.empty:
            raise EvalkitError(f"no case has the id '{case_id}'. {suggest(case_id, data['cases']['case_id'])}")
        case = records(cases)[0]
        case["context"] = "\n\n".join(passages(case.get("context")))
        self._id = case_id
        self._files = case_thumbnails(data, case_id)
        self._given = {
            name: without_base64(str(case[name])) for name in ("input", "context", "expected") if case.get(name)
        }
        self._sides: dict[str, list[_Shown]] = {name: [] for name in paired.all_variants}
        answers: dict[Any, Any] = {(row["variant"], row["repeat"]): row for row in records(outputs)}
        compared = scores[scores["variant"].isin(self._sides)]
        for (variant, repeat), answer_scores in compared.groupby(["variant", "repeat"]):
            self._sides[str(variant)].append(_side(answers.get((variant, repeat), {}), answer_scores))
        self._input_chat = chats.input_chat(case.get("input"))
        if self._input_chat:
            del self._given["input"]
        if all(answer.chat for repeats in self._sides.values() for answer in repeats):
            self._input_chat = []  # Each answer starts with it.
        self._mark_differences()

    def _mark_differences(self) -> None:
        """Each chat is compared with the baseline's of the same repeat, and that one with the first variant's."""
        baseline, *others = self._sides.values()
        comparisons = [(side, baseline) for side in others]
        if others:
            comparisons.append((baseline, others[0]))
        for ours, theirs in comparisons:
            for answer, other in zip(ours, theirs, strict=False):
                if answer.chat and other.chat:
                    answer.marks = chats.difference_marks(answer.chat, other.chat)

    def __repr__(self) -> str:
        lines = [self._id, *(f"{name}: {text}" for name, text in self._given.items())]
        lines += chats.as_lines(self._input_chat, {})
        lines += [f"file: {name}" for name, _ in self._files]
        for variant, repeats in self._sides.items():
            for answer in repeats:
                lines += ["", f"{variant}: {answer.text}", *chats.as_lines(answer.chat, answer.marks)]
                lines += [f"  {' '.join(mark)}" for mark in answer.scores]
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        return card(
            "notebook/case",
            case_id=self._id,
            given=self._given,
            input_chat=self._input_chat,
            files=self._files,
            sides=self._sides,
        )
