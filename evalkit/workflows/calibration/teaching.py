"""Teaches a judge from labels, and tests each lesson on labels that it was not made from."""

import math
import os
from collections import defaultdict
from pathlib import Path

import pandas as pd

from evalkit.analysis.calibration.analysis import Calibrated
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.frames import records
from evalkit.core.text import digest, plural, to_json, to_text
from evalkit.data import storage
from evalkit.models import Model
from evalkit.models.model import ModelLike
from evalkit.runner.rescore import stored_plan, stored_units
from evalkit.runner.session import Session, question
from evalkit.runner.stored import find_model, session_for
from evalkit.scorers.judge import Judge, case_blocks
from evalkit.scorers.scorer import Item
from evalkit.workflows.calibration.lesson import Labelled, amendment_question, taught
from evalkit.workflows.calibration.proposal import Gain, Proposal

FOLDS = 5
_FILES = ("examples.jsonl", "rubric.md")


def teach(
    calibrated: Calibrated,
    model: ModelLike | None,
    out: str | os.PathLike[str] | None,
    budget_usd: float | None,
    cache: bool | str | os.PathLike[str],
) -> Proposal:
    data = calibrated.data
    if not calibrated.teachable or data.folder is None:
        raise EvalkitError("only a scorer of `type: judge`, in a run folder, can be taught, and none has labels here.")
    if out is not None and (taken := [name for name in _FILES if Path(out, name).exists()]):
        raise EvalkitError(f"{Path(out, taken[0])} exists, and may be in use. Choose another folder.")
    scorer, *others = calibrated.teachable
    notes = [f"Only '{scorer}' was taught. For '{others[0]}', name it with --scorer."] if others else []
    judge, answers = _labelled_answers(calibrated, scorer)
    folds = _folds(answers)
    held_out = set(data.info.held_out)
    if any(answer.item.case["case_id"] in held_out for answer in answers):
        notes.append("Labels of held-out cases test the new judge, and are no part of what it is taught.")
    with session_for(data, budget_usd, cache) as session:
        # Each lesson leaves out a fold, and is tested on it. The last, from all the labels, is the one proposed.
        studied = [_to_study(folds, left_out, held_out) for left_out in [*folds, None]]
        rules = {} if model is None else _rules(judge, studied, find_model(data, model), session, notes)
        *tested, proposed = (taught(judge, each, rules.get(place, [])) for place, each in enumerate(studied))
        answers = [answer for fold in folds for answer in fold]
        pupils = [pupil for pupil, fold in zip(tested, folds, strict=True) for _ in fold]
        after = _scores(pupils, answers, session, "")
        before: list[float | Failure] = [answer.score for answer in answers]
        if not calibrated.random:
            # Answers that were picked for the judge's mistakes would look better on any second try.
            before = _scores([judge] * len(answers), answers, session, "again-")
        cost = session.client.spend.total
    if failures := [score for score in (*before, *after) if isinstance(score, Failure)]:
        cure = "Fix that and teach again: the other replies are cached."
        notes.append(f"{plural(len(failures), 'call')} gave no score, such as: {failures[0]}. {cure}")
    table = pd.DataFrame([(answer.label, answer.group) for answer in answers], columns=["label", "group"])
    for side, scores in (("before", before), ("after", after)):
        numbers = pd.Series([math.nan if isinstance(score, Failure) else score for score in scores])
        table[side] = calibrated.as_labels(scorer, numbers)
    files = _write(proposed, judge, data.folder / "proposed-judge" if out is None else Path(out))
    gain = Gain(table, calibrated.label_scale(scorer))
    return Proposal(scorer, data.scales[scorer].scorer, proposed, gain, files, cost, notes)


def _labelled_answers(calibrated: Calibrated, scorer: str) -> tuple[Judge, list[Labelled]]:
    """The judge as it was run, and the labelled answers that it was asked about."""
    data, scale = calibrated.data, calibrated.label_scale(scorer)
    settings = {key: value for key, value in data.settings_of(scorer).items() if key != "rubric_file"}
    plan = stored_plan(data, {scale.scorer: settings}, None)
    judge = plan.scorers[scale.scorer]
    assert isinstance(judge, Judge)
    units = {(unit.case["case_id"], unit.repeat): unit for unit in stored_units(data, plan)}
    clusters = calibrated.paired.independence.groups()
    group_of = {case_id: number for number, cluster in enumerate(clusters) for copies in cluster for case_id in copies}
    group_of_question: dict[str, int] = {}
    rows = records(calibrated.rated[scorer])
    items = []
    for row in rows:
        unit = units[row["case_id"], row["repeat"]]
        items.append(next(item for item in plan.items(unit.case, unit.answers) if item.variant == row["variant"]))
    stock_openings = _stock_openings(items)
    answers = []
    for row, item in zip(rows, items, strict=True):
        if judge.score_failure(item) is not None:
            continue
        blocks = case_blocks(item)
        group = group_of[row["case_id"]]
        is_stock = _opening(item) in stock_openings
        if not data.info.suite.cluster and blocks["input"]:  # One question under two ids is one case here.
            group = group_of_question.setdefault(_whole_question(item) if is_stock else _opening(item), group)
        if is_stock:  # With this input, the example would be kept from all those cases.
            del blocks["input"]
        is_acceptable = row["label"] >= scale.pass_at
        cells = {
            "case_id": row["case_id"],
            **{name.removeprefix("any-of-"): block for name, block in blocks.items()},
            "output": item.answer.for_judge(),
            "criterion": scorer.removeprefix(scale.scorer).removeprefix("."),
            "comment": row["comment"],
        }
        example = {key: to_text(cell) for key, cell in cells.items() if cell}
        label = ("pass" if is_acceptable else "fail") if scorer in calibrated.pass_or_fail else row["label"]
        gap = (row["judged"] - row["label"]) / scale.span
        if "output" in example:
            shown = example | {"score": label}
            answers.append(Labelled(item, row["repeat"], shown, row["label"], row["score"], gap, is_acceptable, group))
    return judge, answers


def _opening(item: Item) -> str:
    return digest([case_blocks(item)["input"], item.case["context"]])


def _whole_question(item: Item) -> str:
    """The opening, with all else in the case that shapes the answer."""
    columns = (*item.variables, "turns", "tool_results", "files")
    return digest([_opening(item), *map(item.case.get, columns)])


def _stock_openings(items: list[Item]) -> set[str]:
    """The inputs, such as "Hello" or "Describe this picture", that open more than a fold's worth of different cases."""
    questions = defaultdict(set)
    for item in items:
        questions[_opening(item)].add(_whole_question(item))
    most = max(sum(map(len, questions.values())) / FOLDS, 1)
    return {opening for opening, distinct in questions.items() if len(distinct) > most}


def _to_study(folds: list[list[Labelled]], left_out: list[Labelled] | None, held_out: set[str]) -> list[Labelled]:
    answers = [answer for fold in folds if fold is not left_out for answer in fold]
    return [answer for answer in answers if answer.item.case["case_id"] not in held_out]


def _folds(answers: list[Labelled]) -> list[list[Labelled]]:
    """The answers in folds of whole cases, or whole clusters, in an order that does not depend on the labels' file."""
    answers = sorted(answers, key=lambda each: digest([each.item.case["case_id"], each.item.variant, each.repeat]))
    groups = list(dict.fromkeys(answer.group for answer in answers))
    if len(groups) < FOLDS:
        raise EvalkitError(
            f"teaching needs labels on at least {FOLDS} independent cases, and these have {len(groups)}. "
            "To prove a gain takes about 60."
        )
    if not any(answer.gap for answer in answers):
        raise EvalkitError("the judge agrees with every label, so there is nothing to teach it.")
    fold_of = {group: place % FOLDS for place, group in enumerate(groups)}
    return [[answer for answer in answers if fold_of[answer.group] == fold] for fold in range(FOLDS)]


def _rules(
    judge: Judge, studied: list[list[Labelled]], writer: Model, session: Session, notes: list[str]
) -> dict[int, list[str]]:
    """By the place of each list of answers, the rules that are written from those alone."""
    asked = {place: job for place, each in enumerate(studied) if (job := amendment_question(judge, each, writer))}
    if not asked:
        notes.append("No label has a comment, so the rubric was not amended.")
    replies = session.ask(list(asked.values()), writer, "rubric")
    rules = {}
    for place, reply in zip(asked, replies, strict=True):
        if isinstance(reply, Failure):  # What is proposed must be what was tested, so every rubric stays as it is.
            notes.append(f"The rubric was not amended, as the model failed: {reply}")
            return {}
        rules[place] = reply
    return rules


def _scores(judges: list[Judge], answers: list[Labelled], session: Session, salt: str) -> list[float | Failure]:
    questions = [
        question(*judge.question(answer.item), "judge", f"{salt}{answer.repeat}")
        for judge, answer in zip(judges, answers, strict=True)
    ]
    scores: list[float | Failure] = []
    for answer, reply in zip(answers, session.ask(questions, judges[0].model, "judge"), strict=True):
        verdict = reply[answer.example["criterion"]] if isinstance(reply, dict) else reply
        scores.append(verdict if isinstance(verdict, Failure) else float(verdict.value))
    return scores


def _write(proposed: Judge, judge: Judge, folder: Path) -> dict[str, Path]:
    """The files, by the suite key that takes each."""
    examples_file, rubric_file = (folder / name for name in _FILES)
    examples = proposed.examples if isinstance(proposed.examples, list) else []
    files = {"examples": storage.write_file(examples_file, "".join(to_json(example) + "\n" for example in examples))}
    if proposed.rubric != judge.rubric:
        files["rubric_file"] = storage.write_file(rubric_file, f"{proposed.rubric}\n")
    else:
        rubric_file.unlink(missing_ok=True)  # That of an earlier proposal.
    return files
