"""Asks a model for small edits of a prompt, and refuses those that would only fit the cases."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from evalkit.core.errors import EvalkitError, Failure, Unreadable
from evalkit.core.text import shorten, to_text
from evalkit.models import Model
from evalkit.models.json_reply import object_schema
from evalkit.runner.plan import Plan
from evalkit.runner.probe import CutShort
from evalkit.runner.session import Session
from evalkit.variants.prompt import Prompt
from evalkit.workflows.asking import TEXT, ListForm

EDITS = 4  # In one reply.
_MOST_ADDED = 600  # Characters by which one edit may lengthen the prompt.
_COPIED_WORDS = 6  # So many words in a row from a case are a copy of it.
_EDIT = object_schema(reason=TEXT, passage=TEXT, replacement=TEXT)
_FORM = ListForm("edits", '[{"reason": "...", "passage": "...", "replacement": "..."}, ...]', _EDIT)
_INSTRUCTIONS = f"""\
You fix an assistant's prompt. You are given the prompt, what goes wrong, and some answers that failed.
Write {EDITS} different edits. Each is tested alone, so each should fix as many failures as it can, in its own way.

Each edit has:
- reason: one short sentence on why it helps.
- passage: the words of the prompt to replace, copied exactly. Leave it empty to add a line at the end.
- replacement: the new words, addressed to the assistant. Three sentences at most.

State general rules, which also hold for inputs that you have not seen. Never quote an input.
If you are shown a recent change, it caused the failures. Keep what its author wanted, and reword it so that it does \
no harm. Do not just undo it.
If you are shown edits that did not help, write others."""


class Candidate(NamedTuple):
    prompt: Prompt
    reason: str


class Edit(NamedTuple):
    reason: str
    passage: str
    replacement: str


def write_edits(session: Session, model: Model, prompt: Prompt, evidence: Mapping[str, str]) -> list[Edit]:
    """`evidence` is what the model is shown beside the prompt, by name."""
    material = {"prompt": prompt.system or "(empty)", "user-template": prompt.user, **evidence}
    [edits] = session.ask([_FORM.question(model, _INSTRUCTIONS, material, _edits, "propose")], model, "propose")
    if isinstance(edits, Failure):
        raise CutShort(f"{model.model} wrote no edits ({edits})")
    return edits[:EDITS]


def candidates_from(edits: list[Edit], prompt: Prompt, plan: Plan) -> Iterator[Candidate]:
    """`plan` must hold no held-out case."""
    for edit in edits:
        edited = _applied(prompt, edit)
        if edited and not _copies_a_case(edit.replacement, prompt, plan) and _is_same_template(edited, prompt, plan):
            yield Candidate(edited, shorten(" ".join(edit.reason.split()), 300))


def _edits(listed: Any) -> list[Edit]:
    if not isinstance(listed, list) or not all(isinstance(edit, dict) and "replacement" in edit for edit in listed):
        raise Unreadable("judge_invalid", "'edits' must be a list of objects, each with a passage and a replacement")
    return [Edit(*(to_text(edit.get(key) or "").strip() for key in Edit._fields)) for edit in listed]


def _applied(prompt: Prompt, edit: Edit) -> Prompt | None:
    """None for an edit that is not small, or whose passage is not in the prompt."""
    if len(edit.replacement) - len(edit.passage) > _MOST_ADDED:
        return None
    if not edit.passage:
        system = prompt.system or ""
        longer = f"{system.rstrip()}\n{edit.replacement}".strip() + ("\n" if system.endswith("\n") else "")
        return prompt.model_copy(update={"system": longer})
    passage = r"\s+".join(map(re.escape, edit.passage.split()))  # A model seldom copies line breaks exactly.
    for key, text in (("system", prompt.system), ("user", prompt.user)):
        if text and (found := re.search(passage, text)):
            return prompt.model_copy(update={key: text[: found.start()] + edit.replacement + text[found.end() :]})
    return None


def _words(text: Any) -> str:
    return " ".join(["", *re.findall(r"\w+", to_text(text or "").casefold()), ""])


def _copies_a_case(replacement: str, prompt: Prompt, plan: Plan) -> bool:
    """Whether it holds a case's whole input, or a long stretch of an input or expected answer, that is new to it."""
    new, old = _words(replacement), _words(" ".join(prompt.templates()))
    words = new.split()
    stretches = {_words(" ".join(words[at : at + _COPIED_WORDS])) for at in range(len(words) - _COPIED_WORDS + 1)}
    new_stretches = [stretch for stretch in stretches if stretch not in old]
    for case in plan.cases:
        asked, expected = _words(case["input"]), _words(case["expected"])
        is_quoted = len(asked.split()) > 1 and asked in new and asked not in old
        if is_quoted or any(stretch in asked or stretch in expected for stretch in new_stretches):
            return True
    return False


def _is_same_template(edited: Prompt, prompt: Prompt, plan: Plan) -> bool:
    """A new variable could print the expected answer into the prompt."""
    try:
        return edited.variables() == prompt.variables() and all(plan.host.preview(edited, case) for case in plan.cases)
    except EvalkitError:
        return False
