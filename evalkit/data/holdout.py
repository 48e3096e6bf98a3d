"""Some of the cases: those that a user chooses, and those that are held out while a prompt is edited."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from evalkit.core.case import Case, matches
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.text import digest, fold, nfc, to_text
from evalkit.data.files import Cells

Selection = str | Iterable[str] | Mapping[str, Any]
Holdout = float | Cells  # A share of the cases, or the cells that mark them, as in {"split": "test"}.


def checked_holdout(holdout: Any) -> Holdout | None:
    """The `holdout` key as a user may write it: 0.3, "30%" or {column: value}."""
    if holdout is None or holdout is False:
        return None
    if isinstance(holdout, Mapping) and holdout:
        return {str(column): value for column, value in holdout.items()}
    text = str(holdout).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = None
    if share is None or not 0 <= share < 1:
        raise ValueError("give a share below 1, such as 0.3, or a column and its value, such as {split: test}")
    return share or None


def held_out_ids(
    cases: Sequence[Case], holdout: Holdout, cluster: str | None, given: Collection[str] | None
) -> frozenset[str]:
    """A share is drawn by a hash of each case's cluster or id, so adding cases moves no other.

    Cases that are the same in the `given` columns (None for all) are copies, and stay together.
    """
    copies: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        copies[_question(case, given, holdout)].append(case)
    if isinstance(holdout, dict):
        groups = [group for group in copies.values() if any(matches(case, holdout) for case in group)]
        if not groups:
            raise EvalkitError(f"no case matches {holdout}. Mark some cases so, or give a share such as 0.3.")
    else:
        groups = [group for group in copies.values() if _lot(group[0], cluster) < holdout]
    return frozenset(case["case_id"] for group in groups for case in group)


def _question(case: Case, given: Collection[str] | None, holdout: Holdout) -> str:
    """What a variant is asked, without spacing and letter case. A case that asks nothing is like no other."""
    marks = set(map(fold, holdout)) if isinstance(holdout, dict) else set()
    columns = given or [name for name, cell in case.items() if cell != case["case_id"] and fold(name) not in marks]
    cells = [case.get(name) for name in columns] + [case.get("files")]
    texts = [" ".join(nfc(to_text(cell)).casefold().split()) if cell is not None else "" for cell in cells]
    return digest(texts) if any(texts) else case["case_id"]


def _lot(case: Case, cluster: str | None) -> float:
    """A number from 0 to 1. Changing how it is made would move cases that users have tuned on into the holdout."""
    cell = case.get(cluster) if cluster else None
    label = "" if cell is None else nfc(to_text(cell)).strip().casefold()
    return int(digest(["holdout", label or case["case_id"]])[:12], 16) / 16**12


def choose(cases: Sequence[Case], only: Selection | None, limit: int | None = None) -> list[Case]:
    """The cases named by ids (`"a,b"` or a list) or by a column (`"column=value"` or a dict)."""
    ids = {case["case_id"] for case in cases}
    if isinstance(only, str):
        column, equals, value = only.partition("=")
        listed = [only] if only in ids else [name.strip() for name in only.split(",")]
        only = {column.strip(): value} if equals and not ids.issuperset(listed) else listed
    if isinstance(only, Mapping):
        cases = [case for case in cases if matches(case, only)]
    elif only is not None:
        wanted = {str(name) for name in only}
        if unknown := wanted - ids:
            name = min(unknown)
            raise EvalkitError(f"no case has the id '{name}'. {suggest(name, sorted(ids))}")
        cases = [case for case in cases if case["case_id"] in wanted]
    if limit is not None and limit < 1:
        raise EvalkitError("limit must be 1 or more.")
    if not cases:
        raise EvalkitError(f"no case matches {only}.")
    return list(cases[:limit])
