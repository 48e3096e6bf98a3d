"""Answers that people have labelled, as examples in a judge's prompt."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from evalkit.core.case import is_of_case
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.templates import fence
from evalkit.core.text import notify, plural, shorten, to_text
from evalkit.data.files import Cells, Row, Source, read_rows
from evalkit.data.headers import EXAMPLES, VERDICTS, matching_headers, names_in, plain_header

# Its keys are those of EXAMPLES. `score` is a number, "pass" or "fail". It is plain data, as run.json keeps it.
Example = Cells
MOST_EXAMPLES = 200
_LONGEST_TEXT = 4000
_MANY_SHARING = 3  # Examples of this many cases with one input are worth a note.
_INTRODUCTION = (
    "People labelled these answers to other cases. Judge by the same standard: their comments say what matters to "
    "them. Do not score the examples."
)


def with_verdicts(labels: list[float | bool | None], header: str) -> list[float | bool | None]:
    """Under a header such as `passed`, a column of 1 and 0 means pass and fail."""
    means_verdict = any(f"_{plain_header(header)}".endswith(f"_{name}") for name in VERDICTS.split())
    if means_verdict and set(labels) <= {0, 1, None}:
        return [None if label is None else bool(label) for label in labels]
    return labels


def read_examples(source: Source, scale: tuple[float, float], criteria: list[str]) -> list[Example]:
    import pandas as pd  # A suite without examples is estimated without it.

    from evalkit.data.score_values import as_labels

    rows = read_rows(source, names_in(EXAMPLES))
    examples = [_by_key(row) for row in rows]
    cells = pd.Series([example.get("score") for example in examples], dtype=object)
    labels = with_verdicts(as_labels(cells, lambda index: rows[index].place), _header_of("score", rows[0]) or "")
    labelled = []
    for row, example, label in zip(rows, examples, labels, strict=True):
        if label is not None:
            score = ("pass" if label else "fail") if isinstance(label, bool) else label
            labelled.append(_checked(example | {"score": score}, row.place, scale, criteria))
    if not labelled:
        raise EvalkitError(f"{rows[0].place}: no example has a 'score'. Give a number, pass or fail.")
    if len(labelled) > MOST_EXAMPLES:
        raise EvalkitError(
            f"there are {len(labelled):,}, and every call carries them all. Keep {MOST_EXAMPLES} at most."
        )
    if len(labelled) < len(rows):
        notify(f"Note: left out for having no score: {plural(len(rows) - len(labelled), 'example')} of the judge's.")
    if cut := sum(any(len(str(text)) > _LONGEST_TEXT for text in example.values()) for example in labelled):
        notify(
            f"Note: the judge sees only the first {_LONGEST_TEXT:,} characters of a text in {plural(cut, 'example')}."
        )
    _note_shared_input(labelled)
    return labelled


def _note_shared_input(examples: list[Example]) -> None:
    """Different cases may open with the same words, and then all lose these examples."""
    case_ids = defaultdict(set)
    for example in examples:
        if example.keys() >= {"input", "case_id"}:
            case_ids[example["input"], example.get("context")].add(example["case_id"])
    for (text, _), sharing in case_ids.items():
        if len(sharing) >= _MANY_SHARING:
            notify(
                f"Note: the judge's examples from {len(sharing)} cases have the input '{shorten(text, 60)}', so no "
                "case with that input is shown them. If those cases differ in other ways, leave their 'input' out."
            )
            return


def _header_of(key: str, row: Row) -> str | None:
    return next(iter(matching_headers(EXAMPLES[key], row.cells)), None)


def _by_key(row: Row) -> Example:
    cells = {key: row.cells[header] for key in EXAMPLES if (header := _header_of(key, row))}
    return {key: to_text(cell) for key, cell in cells.items() if cell is not None and to_text(cell).strip()}


def _checked(example: Example, place: str, scale: tuple[float, float], criteria: list[str]) -> Example:
    if "output" not in example:
        raise EvalkitError(f"{place}: an example needs the answer that was labelled, in a column 'output'.")
    if not example.keys() & {"case_id", "input"}:
        raise EvalkitError(f"{place}: give the example's 'input' or 'case_id', so that its own case is never shown it.")
    low, high = scale
    if not isinstance(example["score"], str) and not low <= example["score"] <= high:
        raise EvalkitError(f"{place}: the score {example['score']:g} is off the judge's scale, {low:g} to {high:g}.")
    named = example.pop("criterion", None)
    if named is None or not criteria:
        return example
    criterion = named if named in criteria else named.partition(".")[2]  # A label names it as `quality.tone`.
    if criterion not in criteria:
        raise EvalkitError(f"{place}: the judge has no criterion '{named}'. {suggest(named, criteria)}")
    return example | {"criterion": criterion}


def label_text(example: Example, pass_at: float) -> str:
    score = example["score"]
    meanings = {"pass": f"pass, so a score of {pass_at:g} or more", "fail": f"fail, so a score below {pass_at:g}"}
    label = meanings[score] if isinstance(score, str) else f"a score of {score:g}"
    criterion = f" for {example['criterion']}" if "criterion" in example else ""
    comment = f"\nComment: {shorten(example['comment'], _LONGEST_TEXT)}" if "comment" in example else ""
    return f"Label{criterion}: {label}{comment}"


def answer_text(example: Example) -> str:
    titles = {"input": "Input", "context": "Context", "expected": "Expected", "output": "Answer"}
    return "\n".join(
        f"{title}: {shorten(example[key], _LONGEST_TEXT)}" for key, title in titles.items() if key in example
    )


def examples_text(examples: list[Example], case_id: str, case: Mapping[str, Any], pass_at: float) -> str:
    """The part of the judge's prompt for one case, whose `input` and `context` are as the judge sees them."""
    others = [example for example in examples if not is_of_case(example, case_id, case["input"], case["context"])]
    blocks = {}
    for number, example in enumerate(others, 1):
        blocks[f"example-{number}"] = answer_text(example)
        blocks[f"label-{number}"] = label_text(example, pass_at)
    return f"{_INTRODUCTION}\n\n{fence(blocks)}" if blocks else ""
