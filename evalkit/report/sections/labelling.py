"""Blind labelling: a reviewer scores a random sample of answers, and downloads the labels."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from evalkit.analysis.calibration.labels import Rated, answers, draw
from evalkit.analysis.compare import Paired
from evalkit.analysis.judges import KEYS, judges, kind
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.frames import records, tuples
from evalkit.core.instructions import Edit
from evalkit.core.prompt_text import PromptText, prompt_in
from evalkit.core.rubrics import PAIRWISE_RUBRIC, general_rubric
from evalkit.core.scale import Scale
from evalkit.core.templates import render
from evalkit.core.text import digest, fold, to_text
from evalkit.core.transcript import as_messages, as_script, steps_of
from evalkit.data.cases import from_record
from evalkit.data.storage import RunData
from evalkit.data.storage.answers import passages, stored_answer
from evalkit.report.sections.parts import Section, asset, filled
from evalkit.report.thumbnails import thumbnails, without_base64

_FEWEST_ANSWERS, _MOST_ANSWERS = 30, 100
# No text is cut. Past the first size only the fewest answers are offered, and past the second no more at all.
_USUAL_BYTES, _MOST_BYTES = 400_000, 8_000_000
_QUESTIONS = {  # What the scorers that have no rubric look for.
    "grounded": "Do the sources back all that the answer claims?",
    "entails": "Does the answer say what the expected answer says?",
    "instructions": "Does the answer follow each of the prompt's instructions that applies to it?",
}


class _Card(NamedTuple):
    """What the reviewer sees of one answer, or of one pair. Each text is named by its place in the form's list."""

    key: list[Any]  # The case's id, the variant, the repeat and the answer's hash.
    case: list[tuple[str, int]]
    answers: list[int]
    rubric: int
    prompt: int
    mirrored: bool


class _Form:
    """The cards for each of a run's judged scores. A text that several of them show is stored once."""

    def __init__(self, data: RunData) -> None:
        self._data = data
        self._draws = {scorer: draw(data, scorer).head(2 * _MOST_ANSWERS) for scorer in judges(data)}
        case_ids = {case_id for drawn in self._draws.values() for case_id in drawn["case_id"]}
        cases, outputs = (records(data[name][data[name]["case_id"].isin(case_ids)]) for name in ("cases", "outputs"))
        self._cells = {row["case_id"]: row for row in cases}
        self._prompt_of = cache(lambda case_id: _prompt(self._cells[case_id], data))
        self._outputs = {(row["case_id"], row["variant"], row["repeat"]): row for row in outputs}
        self._answers = answers(data, case_ids)
        self._size = 0
        self.places: dict[str, int] = {}

    def sample(self, scorer: str) -> dict[str, Any]:
        scale, cards = self._data.scales[scorer], list[_Card]()
        for answer, sort_key in self._offered(scorer)[:_MOST_ANSWERS]:
            if self._size > (_USUAL_BYTES if len(cards) >= _FEWEST_ANSWERS else _MOST_BYTES):
                break
            cards.append(self._card(answer, sort_key, scorer))
        memory = "evalkit-labels-" + digest([scorer, scale.range_text, [card.key for card in cards]])[:16]
        items = [card._asdict() for card in cards]
        return {"scorer": scorer, "scale": scale.range_text, "items": items, "memory": memory}

    def _offered(self, scorer: str) -> list[tuple[Rated, str]]:
        """The drawn answers and their sort keys. Where those are too few, further repeats follow, if they differ."""
        drawn, scores = tuples(self._draws[scorer], *KEYS, "sort_key"), self._data["scores"]
        if len(drawn) < _FEWEST_ANSWERS and scores["repeat"].any():
            scored = scores.loc[(scores["scorer"] == scorer) & scores["score"].notna(), KEYS]
            repeats = self._draws[scorer].drop(columns="repeat").merge(scored).sort_values("repeat", kind="stable")
            drawn += tuples(repeats, *KEYS, "sort_key")
        distinct: dict[tuple[str, str, str | None], tuple[Rated, str]] = {}
        for case_id, variant, repeat, sort_key in drawn:
            if answer := self._answers.get((case_id, variant, repeat)):
                distinct.setdefault((case_id, variant, answer.hash_on(self._data.scales[scorer])), (answer, sort_key))
        return list(distinct.values())

    def _card(self, answer: Rated, sort_key: str, scorer: str) -> _Card:
        data, scale = self._data, self._data.scales[scorer]
        case_id, variant, repeat = key = answer[:3]
        cells = self._cells[case_id]
        sources = {"Context": self._outputs[key]["context"] or cells["context"], "Expected": cells["expected"]}
        fields = _question(cells, data) | {name: "\n\n".join(passages(cell)) for name, cell in sources.items()}
        if _settings(data, scorer).get("knowledge"):
            fields["Quoted from the sources"] = _quotes(data, case_id, scorer)
        variants = [variant, data.variants[0]] if scale.unit == "pair" else [variant]
        # Half of the pairs show the baseline first, so that the position does not give the variant away.
        mirrored = len(variants) == 2 and int(sort_key, 16) % 2 == 1
        if mirrored:
            variants.reverse()
        sees_prompt = _settings(data, scorer).get("sees_prompt", True)
        return _Card(
            key=[*key, answer.hash_on(scale)],
            case=[(title, self._place(_readable(text))) for title, text in fields.items() if text],
            answers=[self._place(_answer(self._outputs[case_id, name, repeat])) for name in variants],
            rubric=self._place(_rubric(cells, data, scorer)),
            prompt=self._place(self._prompt_of(case_id) if sees_prompt else ""),
            mirrored=mirrored,
        )

    def _place(self, text: str) -> int:
        if text not in self.places:
            self.places[text] = len(self.places)
            self._size += len(json.dumps(text))
        return self.places[text]


def _readable(text: str) -> str:
    """A conversation is shown step by step, and not as its JSON."""
    messages = as_messages(text)
    return without_base64(as_script(steps_of(messages)) if messages else text)


def _answer(output: dict[str, Any]) -> str:
    cut_off = "\n[Cut off at the token limit.]" if output["finish_reason"] == "length" else ""
    return _readable(stored_answer(output).for_judge()) + cut_off


def _quotes(data: RunData, case_id: str, scorer: str) -> str:
    """What the verifier quoted for any answer to the case. Each answer shows all, so that no verdict is given away."""
    claims = data["claims"].loc[lambda rows: (rows["case_id"] == case_id) & (rows["scorer"] == scorer)]
    quotes = {f"{source}: {quote}" for source, quote in tuples(claims, "source", "evidence") if quote}
    return "\n\n".join(sorted(quotes)) or "The verifier found nothing to quote."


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


def _case(cells: dict[str, Any]) -> Case:
    return Case(cells, context=from_record(cells["context"]), expected=from_record(cells["expected"]))


def _settings(data: RunData, scorer: str) -> dict[str, Any]:
    """Of a cascade's two judges, those of the one that has the last word."""
    settings = data.info.suite.scorers.get(data.scales[scorer].scorer, {})
    return dict(settings.get("strong") or settings)


def _prompt(cells: dict[str, Any], data: RunData) -> str:
    """The baseline's prompt and the edits' new sentences. Every answer has them all, so that none is given away."""
    before, *edited = (prompt_in(variant) or PromptText() for variant in data.info.suite.variants.values())
    try:
        parts = list(Edit(before, before).background(_case(cells)))
        new = {line for after in edited for line in Edit(before, after).new_text(_case(cells)).splitlines()}
    except EvalkitError:  # It uses a cell that the run does not keep as it was, such as an image.
        return before.system
    if new:
        parts.append("\n".join(["For some answers it was also told:", *sorted(new)]))
    return "\n\n".join(filter(None, parts))


def _rubric(cells: dict[str, Any], data: RunData, scorer: str) -> str:
    """What the judge was told for this case."""
    case, scale, settings = _case(cells), data.scales[scorer], _settings(data, scorer)
    general = settings.get("rubric") or _QUESTIONS.get(kind(data, scorer), "")
    if scale.unit == "pair":
        general = general or PAIRWISE_RUBRIC
    elif kind(data, scorer) in ("judge", "cascade"):
        general = general_rubric(settings.get("rubric"), settings.get("preset"), (scale.low, scale.high))
    with suppress(EvalkitError):  # As for the prompt. The template then stands as it was written.
        general = render(general, case, "rubric")
    criterion = settings.get("criteria", {}).get(scorer.removeprefix(f"{scale.scorer}."))
    case_rubric = to_text(case.get("rubric") or "")
    parts = [
        criterion and f"Score only this: {criterion}",
        general,
        case_rubric not in general and f"For this case, above all: {case_rubric}",
    ]
    return "\n\n".join(part for part in parts if part)


def _choices(scale: Scale) -> list[tuple[float, str]]:
    """The buttons. A scale with too many points, or with no whole ones, gets a field for a number."""
    if scale.unit == "pair":
        return [(1, "A is better"), (0.5, "Tie"), (0, "B is better")]
    if (scale.low, scale.high) == (0, 1):
        return [(1, "Pass"), (0, "Fail")]
    if scale.low % 1 or scale.high % 1 or scale.high - scale.low > 10:
        return []
    return [(point, str(point)) for point in range(int(scale.low), int(scale.high) + 1)]


def section(paired: Paired) -> Section | None:
    data = paired.data
    # Labels are kept with one run, so a page that joins several has nowhere to send them.
    if data.info.sources or not data.has_answers or not judges(data):
        return None
    form = _Form(data)
    samples = [sample for scorer in judges(data) if (sample := form.sample(scorer))["items"]]
    if not samples:
        return None
    case_ids = dict.fromkeys(item["key"][0] for sample in samples for item in sample["items"])
    return filled(
        "labelling",
        "Check the judge yourself",
        form={"samples": samples, "texts": list(form.places), "files": thumbnails(data, case_ids, _USUAL_BYTES)},
        scales=data.scales,
        choices=_choices,
        task=data.info.suite.task,
        script=asset("labelling.js"),
    )
