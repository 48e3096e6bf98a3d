"""calibration.json: the labels that people gave to a run's answers."""

import json
from pathlib import Path
from typing import NamedTuple

from evalkit.core.errors import EvalkitError
from evalkit.core.text import to_json

LABELS_FILE = "calibration.json"
# These keys are the stored format, and must outlive any renamed field.
_STORED_KEYS = (
    *("case_id", "variant", "score", "repeat", "scorer", "scale", "output_hash"),
    *("passed", "comment", "rater", "random", "drawn_from"),
)


class Label(NamedTuple):
    """One person's score of one answer."""

    case_id: str
    variant: str
    score: float  # 1 for a pass and 0 for a fail.
    repeat: int | None = None
    scorer: str | None = None
    scale: str | None = None
    output_hash: str | None = None
    output: str | None = None
    passed: bool | None = None  # Set where the label is pass or fail, and not a score on the scale.
    comment: str | None = None
    rater: str | None = None  # Labels that earlier releases stored have none.
    random: bool | None = None  # Whether the answer was drawn at random, where that is known.
    drawn_from: int | None = None  # How many cases the run had when the label was given.
    place: str = LABELS_FILE


def read_labels(folder: Path) -> list[Label]:
    path = folder / LABELS_FILE
    if not path.exists():
        return []
    try:
        stored = json.loads(path.read_bytes())
        labels = [Label(**{key: row[key] for key in _STORED_KEYS if key in row}) for row in stored["labels"]]
        # Earlier releases kept `random` once, for all the labels.
        return [each._replace(score=float(each.score), random=stored.get("random", each.random)) for each in labels]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise EvalkitError(
            f"{LABELS_FILE} is damaged ({type(error).__name__}). Run `evalkit calibrate --replace` with the labels."
        ) from None


def labels_text(labels: list[Label]) -> str:
    rows = [{key: value for key in _STORED_KEYS if (value := getattr(label, key)) is not None} for label in labels]
    return to_json({"labels": rows}, 1) + "\n"
