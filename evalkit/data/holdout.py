"""Which cases are held out: set aside while a prompt is edited, to test the edit on cases that it has not seen."""

from collections.abc import Mapping, Sequence
from typing import Any

from evalkit.core.case import Case, matches
from evalkit.core.errors import EvalkitError
from evalkit.core.text import digest, nfc, to_text

Holdout = float | dict[str, Any]  # A share of the cases, or the cells that mark them, as in {"split": "test"}.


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


def held_out_ids(cases: Sequence[Case], holdout: Holdout | None, cluster: str | None) -> frozenset[str]:
    """A share is drawn by a hash of each case's cluster or id, so adding or removing cases moves no other."""
    if holdout is None:
        return frozenset()
    if not isinstance(holdout, dict):
        return frozenset(case["case_id"] for case in cases if _lot(case, cluster) < holdout)
    marked = frozenset(case["case_id"] for case in cases if matches(case, holdout))
    if not marked:
        raise EvalkitError(f"no case matches {holdout}. Mark some cases so, or give a share such as 0.3.")
    return marked


def _lot(case: Case, cluster: str | None) -> float:
    """A number from 0 to 1. Changing how it is made would move cases that users have tuned on into the holdout."""
    cell = case.get(cluster) if cluster else None
    label = "" if cell is None else nfc(to_text(cell)).strip().casefold()
    return int(digest(["holdout", label or case["case_id"]])[:12], 16) / 16**12
