"""Blind labelling: a reviewer scores a random sample of answers, and downloads the labels."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from evalkit.analysis.calibration.labels import answers, draw, hash_field
from evalkit.analysis.judges import KEYS, judges
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.frames import records
from evalkit.core.scale import Scale
from evalkit.core.templates import render
from evalkit.core.text import digest, fold, to_text
from evalkit.data.cases import from_record
from evalkit.data.storage import RunData
from evalkit.data.storage.answers import passages, stored_answer
from evalkit.report.sections.parts import Section, View, fill
from evalkit.report.thumbnails import thumbnails

_FEWEST_ANSWERS = 30  # However long they are.
_MOST_ANSWERS = 100
_MOST_BYTES = 400_000  # For the texts, and as much again for the pictures.
_LONGEST = 6000


class _Card(NamedTuple):
    """What the reviewer sees of one answer, or of one pair."""

    key: list[Any]  # The case's id, the variant, the repeat and the answer's hash.
    case: dict[str, str]
    answers: list[str]
    rubric: str
    mirrored: bool


def _cut(text: Any) -> str:
    if not isinstance(text, str):
        return ""
    more = len(text) - _LONGEST
    return text if more <= 0 else f"{text[:_LONGEST]}\n[{more:,} more characters are in the run folder]"


def _offered(data: RunData, scorer: str) -> Iterator[dict[Any, Any]]:
    """The drawn answers. Where those are too few, their further repeats follow, if they differ."""
    drawn = draw(data, scorer).head(2 * _MOST_ANSWERS)  # Some may have no text to show.
    rows = pd.DataFrame(answers(data, set(drawn["case_id"])), dtype=object)
    if rows.empty:
        return
    rows = rows.astype({"repeat": int})
    first = drawn.merge(rows, on=KEYS).head(_MOST_ANSWERS)
    yield from records(first)
    scores = data["scores"]
    if len(first) < _FEWEST_ANSWERS and scores["repeat"].any():
        scored = scores.loc[(scores["scorer"] == scorer) & scores["score"].notna(), KEYS]
        repeats = drawn.drop(columns="repeat").merge(rows.merge(scored)).sort_values("repeat", kind="stable")
        distinct = pd.concat([first, repeats]).drop_duplicates(["case_id", "variant", hash_field(data.scales[scorer])])
        yield from records(distinct.iloc[len(first) : _MOST_ANSWERS])


def _answer_columns(settings: dict[str, Any]) -> Iterator[str]:
    """The columns that hold variants' answers, also where one variant wraps another."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _answer_columns(value)
        elif key == "column":
            yield to_text(value)


def _question(cells: dict[Any, Any], data: RunData) -> dict[str, Any]:
    """The input. Without one, the case's other cells, except any such as `v2` or `v2 notes` that name a variant."""
    if cells["input"]:
        return {"Input": cells["input"]}
    names = [f"_{fold(name)}_" for name in (*data.variants, *_answer_columns(data.info.suite.variants))]
    return {
        column: cell
        for column, cell in cells.items()
        if column not in ("case_id", "context", "expected", "rubric")
        and not any(name in f"_{fold(column)}_" for name in names)
    }


def _rubric(cells: dict[Any, Any], data: RunData, scorer: str) -> str:
    """What the judge was told for this case."""
    case = Case(cells, context=from_record(cells["context"]), expected=from_record(cells["expected"]))
    name = data.scales[scorer].scorer
    settings = data.info.suite.scorers.get(name, {})
    settings = settings.get("strong") or settings  # Of a cascade's two judges, the one that has the last word.
    try:
        general = render(to_text(settings.get("rubric") or ""), case, "rubric")
    except EvalkitError:  # It uses a cell that the run does not keep as it was, such as an image.
        general = ""
    criterion = settings.get("criteria", {}).get(scorer.removeprefix(f"{name}."))
    case_rubric = to_text(case.get("rubric") or "")
    parts = [
        general,
        criterion and f"Score only this: {criterion}",
        case_rubric not in general and f"For this case, above all: {case_rubric}",
    ]
    return "\n\n".join(part for part in parts if part)


def _cards(data: RunData, scorer: str) -> Iterator[_Card]:
    scale, offered = data.scales[scorer], list(_offered(data, scorer))
    if not offered:
        return
    case_ids = {row["case_id"] for row in offered}
    case_rows, output_rows = (data[name][data[name]["case_id"].isin(case_ids)] for name in ("cases", "outputs"))
    cells = {row["case_id"]: row for row in records(case_rows)}
    outputs = {tuple(row[key] for key in KEYS): row for row in records(output_rows)}
    for row in offered:
        case_id, variant, repeat = (row[key] for key in KEYS)
        sources = {"Context": row["context"] or cells[case_id]["context"], "Expected": cells[case_id]["expected"]}
        fields = _question(cells[case_id], data) | {name: "\n\n".join(passages(cell)) for name, cell in sources.items()}
        variants = [variant, data.variants[0]] if scale.unit == "pair" else [variant]
        # Half of the pairs show the baseline first, so that the position does not give the variant away.
        mirrored = len(variants) == 2 and int(row["sort_key"], 16) % 2 == 1
        if mirrored:
            variants.reverse()
        yield _Card(
            key=[case_id, variant, repeat, row[hash_field(scale)]],
            case={name: text for name, cell in fields.items() if (text := _cut(cell))},
            answers=[_cut(stored_answer(outputs[case_id, name, repeat]).for_judge()) for name in variants],
            rubric=_cut(_rubric(cells[case_id], data, scorer)),
            mirrored=mirrored,
        )


def _sample(data: RunData, scorer: str) -> dict[str, Any]:
    """The cards that fit in the page. They name each text by its place in one list, so a shared one is there once."""
    places: dict[str, int] = {}
    items: list[dict[str, Any]] = []
    size = 0
    for card in _cards(data, scorer):
        new_texts = [text for text in (*card.case.values(), *card.answers, card.rubric) if text not in places]
        size += len(json.dumps(new_texts))
        if size > _MOST_BYTES and len(items) >= _FEWEST_ANSWERS:
            break
        for text in new_texts:
            places.setdefault(text, len(places))
        by_place = {
            "case": [(title, places[text]) for title, text in card.case.items()],
            "answers": [places[text] for text in card.answers],
            "rubric": places[card.rubric],
        }
        items.append(card._asdict() | by_place)
    return {"scorer": scorer, "scale": data.scales[scorer].range_text, "items": items, "texts": list(places)}


def _choices(scale: Scale) -> list[tuple[float, str]]:
    """The buttons. A scale with too many points, or with no whole ones, gets a field for a number."""
    if scale.unit == "pair":
        return [(1, "A is better"), (0.5, "Tie"), (0, "B is better")]
    if (scale.low, scale.high) == (0, 1):
        return [(1, "Pass"), (0, "Fail")]
    if scale.low % 1 or scale.high % 1 or scale.high - scale.low > 10:
        return []
    return [(point, str(point)) for point in range(int(scale.low), int(scale.high) + 1)]


def section(view: View) -> Section | None:
    data = view.paired.data
    # Labels are kept with one run, so a page that joins several has nowhere to send them.
    if data.info.sources or not data.has_answers or not judges(data):
        return None
    scorer = judges(data)[0]
    sample = _sample(data, scorer)
    if not sample["items"]:
        return None
    files = thumbnails(data, dict.fromkeys(item["key"][0] for item in sample["items"]), _MOST_BYTES)
    html = fill(
        "sections/labelling",
        sample=sample | {"memory": "evalkit-labels-" + digest(sample)[:16], "files": files},
        scale=data.scales[scorer],
        choices=_choices(data.scales[scorer]),
        task=_cut(data.info.suite.task),
    )
    return Section(76, "labelling", "Check the judge yourself", html)
