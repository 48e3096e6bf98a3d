"""A model names the patterns from a sample of the reasons, then sorts every reason into them."""

from itertools import chain, zip_longest
from typing import Any

import pandas as pd

from evalkit.analysis.patterns.by_words import LONGEST_NAME, Group
from evalkit.analysis.patterns.problems import OTHER
from evalkit.core.errors import Failure, Unreadable
from evalkit.core.text import plural, shorten, to_json
from evalkit.models import Model
from evalkit.models.json_reply import object_schema
from evalkit.runner.engine import Job
from evalkit.runner.session import Session
from evalkit.workflows.asking import TEXT, ListForm

NOT_SORTED = "not sorted"
_MOST_NAMES = 8
_SHOWN_FOR_NAMING = 60
_SORTED_AT_ONCE = 20
_LONGEST_REASON = 400
_NAMING = f"""\
A scorer gave these reasons for marking answers down. Name the problems that recur in them, at most {_MOST_NAMES}. \
A name says in under ten words what the answer did wrong, not what its topic was. Names must not overlap."""
_NAMES = ListForm("patterns", '["<name>", "<name>"]', TEXT)
_SORTING = f"""\
A scorer gave these reasons for marking answers down. For each reason, give the one pattern that describes it, \
spelt as in the list, or "{OTHER}" if none does. Give every id once."""


def group_by_model(
    rows: pd.DataFrame, by_words: list[Group], model: Model, session: Session
) -> tuple[list[Group] | None, str | None]:
    """The groups among one score's `problems`, or None if the model gave nothing usable; and what went wrong."""
    reasons = sorted({reason for reason in rows["reason"] if reason.strip()})
    if not reasons:
        return None, None
    shown = to_json([shorten(reason, _LONGEST_REASON) for reason in _varied(reasons, by_words)], 0)
    naming = _NAMES.question(model, _NAMING, {"reasons": shown}, _read_names, "patterns")
    [names] = session.ask([naming], model, "patterns")
    if isinstance(names, Failure):
        return None, f"the model named no patterns ({names}), so these are grouped by their words."

    batches = [reasons[start : start + _SORTED_AT_ONCE] for start in range(0, len(reasons), _SORTED_AT_ONCE)]
    replies = session.ask([_sorting_question(batch, names, model) for batch in batches], model, "patterns")
    failures = [reply for reply in replies if isinstance(reply, Failure)]
    if len(failures) == len(replies):
        return None, f"the model sorted no reasons ({failures[0]}), so these are grouped by their words."
    members: dict[str, list[str]] = {name: [] for name in (*names, OTHER, NOT_SORTED)}
    for batch, reply in zip(batches, replies, strict=True):
        for place, reason in enumerate(batch):
            members[NOT_SORTED if isinstance(reply, Failure) else reply[place]].append(reason)
    groups = [Group(name, texts) for name, texts in members.items() if texts and name != OTHER]
    if not failures:
        return groups, None
    unsorted = plural(len(members[NOT_SORTED]), "reason")
    return groups, f"the model did not sort {unsorted} ({failures[0]}). Asking again pays only for those."


def _varied(reasons: list[str], by_words: list[Group]) -> list[str]:
    """Reasons taken in turn from each group of like words, so that the model sees the rare problems too."""
    grouped = {reason for group in by_words for reason in group.reasons}
    lists = [*(group.reasons for group in by_words), [reason for reason in reasons if reason not in grouped]]
    return list(filter(None, chain.from_iterable(zip_longest(*lists))))[:_SHOWN_FOR_NAMING]


def _read_names(written: Any) -> list[str]:
    listed = written if isinstance(written, list) else []
    tidy = [shorten(" ".join(name.split()), LONGEST_NAME) for name in listed if isinstance(name, str)]
    names = {name.casefold(): name for name in tidy if name.casefold() not in ("", OTHER, NOT_SORTED)}
    if not names:
        raise Unreadable("judge_invalid", "'patterns' must be a list of names")
    return list(names.values())[:_MOST_NAMES]


def _sorting_question(reasons: list[str], names: list[str], model: Model) -> Job[list[str]]:
    """Reasons go by number, as models copy a short number more surely than a case's id."""
    choices = [*names, OTHER]
    entry = object_schema(id={"type": "integer"}, pattern={"type": "string", "enum": choices})
    numbered = [{"id": number, "reason": shorten(text, _LONGEST_REASON)} for number, text in enumerate(reasons, 1)]
    form = ListForm("reasons", '[{"id": <id>, "pattern": "<name>"}]', entry)
    spelling = {choice.casefold(): choice for choice in choices}
    ids = [str(number) for number in range(1, len(reasons) + 1)]

    def read(written: Any) -> list[str]:
        """The pattern of each reason. A reply that invents, repeats or drops an id is not believed in any part."""
        listed = written if isinstance(written, list) else []
        rows = [row for row in listed if isinstance(row, dict)]
        given = {str(row.get("id")): str(row.get("pattern")).strip().casefold() for row in rows}
        if len(listed) != len(ids) or given.keys() != set(ids):
            raise Unreadable("judge_invalid", f"'reasons' must give each id from 1 to {len(ids)} once, and no other")
        if not set(given.values()) <= spelling.keys():
            raise Unreadable("judge_invalid", f"each pattern must be one of the list, or '{OTHER}'")
        return [spelling[given[number]] for number in ids]

    return form.question(model, _SORTING, {"patterns": names, "reasons": numbered}, read, "patterns")
