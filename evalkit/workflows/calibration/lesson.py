"""What a judge is taught from some labels: examples, and rules to add to its rubric."""

import re
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from evalkit.core.errors import Unreadable
from evalkit.core.text import shorten
from evalkit.models import Model
from evalkit.runner.engine import Job
from evalkit.scorers.judge import Judge
from evalkit.scorers.judge_examples import MOST_EXAMPLES, Example, answer_text, label_text
from evalkit.scorers.scorer import Item
from evalkit.workflows.asking import TEXT, ListForm

_MOST_MISTAKES = 6
_AGREED = 2  # Examples that the judge had right, so that it does not merely shift all its scores.
_MOST_COMMENTS = 30
_MOST_RULES = 5
_AMEND = f"""\
A judge scores answers by a rubric. People labelled some of the same answers, and commented on them. Write at most \
{_MOST_RULES} short rules to add to the rubric, so that the judge scores as the people do. Each rule must be general: \
it must not quote an answer or refer to a case."""
_RULES = ListForm("rules", '["<rule>", "<rule>"]', TEXT)


class Labelled(NamedTuple):
    """One labelled answer. `label` is on the labels' scale."""

    item: Item
    repeat: int
    example: Example
    label: float
    score: float  # The judge's, as it stands.
    gap: float  # The judge minus the label, as a share of the scale.
    is_acceptable: bool  # By the label.
    group: int  # Answers that are not independent share a group, and so a fold.


def _in_turn(*lists: list[Labelled]) -> list[Labelled]:
    """One from each list in turn, and at most one answer to a case."""
    by_case: dict[str, Labelled] = {}
    for answer in chain.from_iterable(zip_longest(*lists)):
        if answer is not None:
            by_case.setdefault(answer.item.case["case_id"], answer)
    return list(by_case.values())


def _choose_examples(answers: list[Labelled]) -> list[Example]:
    """The judge's worst mistakes in both directions, those with a comment first, and a few that it had right."""
    ranked = sorted(answers, key=lambda answer: -abs(answer.gap) * (2 if "comment" in answer.example else 1))
    too_high, too_low = [each for each in ranked if each.gap > 0], [each for each in ranked if each.gap < 0]
    mistakes = _in_turn(too_high, too_low)[:_MOST_MISTAKES]
    if not mistakes:
        return []
    taken = {answer.item.case["case_id"] for answer in mistakes}
    others = [answer for answer in reversed(ranked) if answer.item.case["case_id"] not in taken]
    is_mostly_acceptable = 2 * sum(answer.is_acceptable for answer in mistakes) > len(mistakes)
    others.sort(key=lambda answer: answer.is_acceptable == is_mostly_acceptable)
    return [answer.example for answer in _in_turn(mistakes, _in_turn(others)[:_AGREED])]


def amendment_question(judge: Judge, answers: list[Labelled], model: Model) -> Job[list[str]] | None:
    """None where no label has a comment."""
    commented = sorted((each for each in answers if "comment" in each.example), key=lambda each: -abs(each.gap))
    if not commented:
        return None
    pass_at = judge.scale_for("", judge.scale).pass_at
    blocks = {"rubric": judge.general_rubric(), "criteria": judge.criteria}
    for number, answer in enumerate(commented[:_MOST_COMMENTS], 1):
        brief = {key: shorten(text, 600) for key, text in answer.example.items() if key in ("input", "output")}
        blocks[f"example-{number}"] = answer_text(brief)
        blocks[f"label-{number}"] = f"The judge gave {answer.score:g}.\n{label_text(answer.example, pass_at)}"
    return _RULES.question(model, _AMEND, blocks, _rules, "rubric")


def _rules(listed: Any) -> list[str]:
    if not isinstance(listed, list) or not all(isinstance(rule, str) for rule in listed):
        raise Unreadable("judge_invalid", "'rules' must be a list of sentences")
    # A rubric is a template, and a model's words must stay text in it.
    rules = [re.sub(r"\{(?=[{%#])", "{ ", shorten(" ".join(rule.split()), 400)) for rule in listed if rule.strip()]
    return rules[:_MOST_RULES]


def taught(judge: Judge, answers: list[Labelled], rules: list[str]) -> Judge:
    """The judge with examples from these answers after those that it has, and these rules after its rubric."""
    examples = _choose_examples(answers)
    held = judge.examples if isinstance(judge.examples, list) else []
    new_outputs = {example["output"] for example in examples}
    kept = [example for example in held if example["output"] not in new_outputs]
    changes: dict[str, object] = {"examples": [*kept, *examples][-MOST_EXAMPLES:] or None}
    if rules:
        own = (judge.rubric or "") if judge.preset else judge.general_rubric()  # A preset stays by itself.
        changes["rubric"] = "\n".join([own.rstrip(), "", "Also:", *(f"- {rule}" for rule in rules)]).lstrip("\n")
    return judge.model_copy(update=changes)
