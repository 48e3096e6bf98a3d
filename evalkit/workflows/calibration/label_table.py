"""Labels from a table as people fill it in: a row for each answer, or a row for each case as `export` writes it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from evalkit.analysis.calibration.labels import Label, main_judge, name_finder
from evalkit.analysis.judges import judges
from evalkit.core.errors import EvalkitError
from evalkit.core.text import fold, plural, shorten, some
from evalkit.data.files import Source
from evalkit.data.files.columns import read_table
from evalkit.data.score_values import as_labels, as_names, as_text, is_scores
from evalkit.data.storage import RunData
from evalkit.data.storage.score_table import HEADERS, matching_headers
from evalkit.scorers.judge_examples import COMMENT_HEADERS, VERDICT_HEADERS, plain_header, with_verdicts

# In a table that holds both, `score` is the judge's and not the label.
_HEADERS = HEADERS | {
    "score": (
        "human_score human_label human_rating human_grade human reviewer_score my_score my_label",
        "score",
        "label rating grade",
        VERDICT_HEADERS,
    ),
    "comment": tuple(COMMENT_HEADERS),
    "output": ("output", "response"),
    "scale": ("scale",),
    "output_hash": ("output_hash",),
}
_KNOWN = {header for groups in _HEADERS.values() for header in " ".join(groups).split()}
_WAS_CUT = "[cut to fit a cell"
Columns = dict[str, str]  # For each of a Label's fields, the header of the column that holds it.


class _Source(NamedTuple):
    """One column of labels. `fixed` has the fields that its header gives, for all its rows."""

    columns: Columns
    fixed: dict[str, str]
    is_judges: bool = False  # `export` filled it with the judge's scores, which were then typed over.


def read_labels(source: Source, data: RunData) -> tuple[list[Label], list[str]]:
    """The labels, and notes on how they were read. An empty cell is an answer that was not labelled."""
    return _LabelTable(source, data).read()


class _LabelTable:
    def __init__(self, source: Source, data: RunData) -> None:
        self._data = data
        self._frame, self._place = read_table(source, _KNOWN)
        self._headers = {plain_header(name): name for name in self._frame.columns}
        self._notes: list[str] = []

    def read(self) -> tuple[list[Label], list[str]]:
        sources = self._sources()
        labels = [label for source in sources for label in self._labels(source)]
        if not labels:
            raise EvalkitError("the labels hold no score. Fill in the 'score' column.")
        if unused := self._unused(sources):
            self._notes.append(
                f"These columns are not used: {some(unused)}. To have one read, name it 'human_score' or 'comment', "
                "after its variant's name if there is no column 'variant'."
            )
        return labels, self._notes

    def _unused(self, sources: list[_Source]) -> list[str]:
        """The columns that someone has filled in, that are not read, and that did not come from the run."""
        data = self._data
        from_run = {name for table in ("cases", "outputs", "scores") for name in data[table].columns}
        from_run |= {"gap", "column_1"}  # That of `disagreements`, and the index that pandas writes.
        per_variant = [f"{scorer} {part}" for scorer in data.scales for part in ("", "change", "reason", "error")]
        per_variant += list(data["outputs"].columns)
        from_run |= {f"{variant} {rest}" for variant in data.variants for rest in per_variant}
        used = {header for source in sources for header in source.columns.values()}
        expected = set(map(plain_header, from_run | used))
        return [header for name, header in self._headers.items() if name not in expected and self._is_filled(header)]

    def _is_filled(self, header: str) -> bool:
        return bool(as_names(self._frame[header]).notna().any())

    def _refuse(self, problem: str) -> EvalkitError:
        where = self._place(self._frame.index[0]).rpartition(", ")[0] or "the table"
        return EvalkitError(f"{where}: {problem} Found: {shorten(', '.join(self._headers.values()), 300)}.")

    def _roles(self, headers: dict[str, str], roles: list[str]) -> Columns:
        columns = {}
        for role in roles:
            matches = [headers[name] for name in matching_headers(_HEADERS[role], headers)]
            if len(matches) > 1:
                raise self._refuse(f"both '{matches[0]}' and '{matches[1]}' could be the {role}. Rename one '{role}'.")
            if matches:
                columns[role] = matches[0]
        return columns

    def _headers_of(self, variant: str) -> dict[str, str]:
        """The headers that hold the variant's name, by what is left of them."""
        name = f"_{plain_header(variant)}_"
        rests = {folded: f"_{folded}_".replace(name, "_", 1).strip("_") for folded in self._headers}
        return {rest: self._headers[folded] for folded, rest in rests.items() if rest != folded}

    def _sources(self) -> list[_Source]:
        data, headers = self._data, self._headers
        case_id = self._roles(headers, ["case_id"])
        if not case_id:
            raise self._refuse("the column 'case_id' is missing. Labels have case_id, variant and score.")
        is_export = "variant" not in headers and any("output" in self._headers_of(name) for name in data.variants)
        # The dataset's own columns, such as `label` or `notes`, are not the reviewer's.
        dataset = {fold(name) for name in data["cases"].columns}
        reviewers = {folded: name for folded, name in headers.items() if fold(name) not in dataset}
        headers = dict(reviewers if is_export else headers)
        could_be_the_judges = "score" in headers and self._has_other_labels(reviewers)
        if could_be_the_judges and self._is_copy(headers["score"], case_id["case_id"]):
            del headers["score"]
        columns = self._roles(headers, list(_HEADERS)) | case_id
        judged = data.scales[main_judge(data)].judged(data.variants)
        if "variant" in columns and len(judged) == 1 and self._is_about_something_else(columns["variant"]):
            del columns["variant"]
        if "variant" in columns and "score" in columns:
            return [_Source(columns, {})]
        if by_variant := list(self._by_variant(columns)):
            return by_variant
        if "score" in columns and len(judged) == 1:
            return [_Source(columns | self._output_of(judged[0]), {"variant": judged[0]})]
        if "score" in columns:
            raise self._refuse(
                f"which variant do the labels rate? Add the column 'variant', or rename '{columns['score']}' "
                f"to '{judged[-1]} label'."
            )
        if typed_over := self._typed_over(columns):
            return typed_over
        if is_export:
            raise self._refuse(f"no label has been typed in. Add a column such as '{judged[-1]} label', and fill it.")
        raise self._refuse("the column 'score' is missing. Give that name to the column that holds the labels.")

    def _has_other_labels(self, headers: dict[str, str]) -> bool:
        """Whether a column such as `label` or `verdict` is filled with labels."""
        others = {folded: name for folded, name in headers.items() if folded != "score"}
        candidates = [others[folded] for folded in matching_headers(_HEADERS["score"], others)]
        return any(self._is_filled(header) and is_scores(self._frame[header]) for header in candidates)

    def _is_copy(self, header: str, id_header: str) -> bool:
        """Whether the column holds nothing but scores that the run gave to those cases."""
        scores = self._data["scores"]
        in_run = set(zip(scores["case_id"], scores["score"].round(6), strict=True))
        cells = as_names(self._frame[header]).dropna()
        numbers = pd.to_numeric(cells.astype(object), errors="coerce").round(6)
        case_ids = map(name_finder(scores["case_id"]), as_names(self._frame[id_header]).fillna("")[cells.index])
        return in_run.issuperset(zip(case_ids, numbers, strict=True))

    def _is_about_something_else(self, header: str) -> bool:
        """A column such as `prompt` or `model` stands for the variant only if it names one."""
        names = as_names(self._frame[header]).dropna()
        variants = self._data.variants
        return fold(header) != "variant" and set(map(name_finder(variants), names.unique())).isdisjoint(variants)

    def _output_of(self, variant: str) -> Columns:
        """With repeats, `export` joins several answers in one cell, which then names none of them."""
        headers = self._headers_of(variant)
        is_one_answer = not self._data["scores"]["repeat"].any()
        return {"output": headers["output"]} if "output" in headers and is_one_answer else {}

    def _variant_columns(self, variant: str, shared: Columns) -> Columns:
        kept = {role: header for role, header in shared.items() if role not in ("score", "variant", "output")}
        return kept | self._roles(self._headers_of(variant), ["comment"]) | self._output_of(variant)

    def _by_variant(self, shared: Columns) -> Iterator[_Source]:
        """Columns such as `v2 label`, `Human score (v2)`, or just `v2`."""
        scores = {fold(name) for name in self._data.scales}  # A scorer may be called `score` or `grade`.
        for variant in self._data.variants:
            headers = self._headers_of(variant)
            if "output" in headers:
                headers = {rest: header for rest, header in headers.items() if rest not in scores}
            bare = {"score": headers[""]} if "" in headers and "score" not in shared else {}
            if labels := self._roles(headers, ["score"]) or bare:
                yield _Source(self._variant_columns(variant, shared) | labels, {"variant": variant})

    def _typed_over(self, shared: Columns) -> list[_Source]:
        """The columns of each judge in which at least one score has been changed."""
        sources = []
        for scorer in judges(self._data) or self._data.scales:
            titles = {variant: fold(f"{variant} {scorer}") for variant in self._data.variants}
            headers = {fold(name): name for name in self._frame.columns}
            candidates = [
                _Source(
                    self._variant_columns(variant, shared) | {"score": headers[title]},
                    {"variant": variant, "scorer": scorer},
                    is_judges=True,
                )
                for variant, title in titles.items()
                if title in headers
            ]
            sources += [source for source in candidates if not self._is_untouched(source)]
        return sources

    def _judges_scores(self, source: _Source) -> dict[str, float]:
        scores = self._data["scores"]
        rows = scores[(scores["variant"] == source.fixed["variant"]) & (scores["scorer"] == source.fixed["scorer"])]
        return {str(case_id): mean for case_id, mean in rows.groupby("case_id")["score"].mean().dropna().items()}

    def _unchanged(self, source: _Source, labels: list[Label]) -> list[bool]:
        scores = self._judges_scores(source)
        case_named = name_finder(scores)
        before = [scores.get(case_named(label.case_id)) for label in labels]
        return [
            label.passed is None and score is not None and abs(label.score - score) < 1e-6
            for label, score in zip(labels, before, strict=True)
        ]

    def _is_untouched(self, source: _Source) -> bool:
        labels = self._filled_cells(source)
        return all(self._unchanged(source, labels)) and len(labels) in (0, len(self._judges_scores(source)))

    def _labels(self, source: _Source) -> list[Label]:
        labels, header = self._filled_cells(source), source.columns["score"]
        if comment_header := source.columns.get("comment"):
            reasons = set(self._data["scores"]["reason"].dropna().tolist())  # The judge's own are no comments.
            labels = [label._replace(comment=None) if label.comment in reasons else label for label in labels]
            comments = as_names(self._frame[comment_header])
            unused = comments.notna() & ~comments.isin(list(reasons)) & as_names(self._frame[header]).isna()
            if unused.any():
                self._notes.append(
                    f"Left out for having no label in '{header}': {plural(int(unused.sum()), 'comment')}."
                )
        if not source.is_judges:
            return labels
        unchanged = self._unchanged(source, labels)
        if any(label.passed is not None for label in labels):
            return [label for label, is_judges in zip(labels, unchanged, strict=True) if not is_judges]
        if any(unchanged):
            self._notes.append(
                f"{sum(unchanged):,} of the {len(labels):,} cells in '{header}' equal the judge's score, and count as "
                "agreeing with it. Empty any that nobody checked."
            )
        return labels

    def _filled_cells(self, source: _Source) -> list[Label]:
        frame, header = self._frame, source.columns["score"]
        texts = {
            role: (as_text if role in ("output", "comment") else as_names)(frame[name]).tolist()
            for role, name in source.columns.items()
        }
        values = with_verdicts(as_labels(frame[header], self._place), header)
        labels = []
        for number, (index, value) in enumerate(zip(frame.index, values, strict=True)):
            if value is None:
                continue
            cells = {role: column[number] for role, column in texts.items()}
            fields: dict[str, Any] = {role: cell.strip() for role, cell in cells.items() if not pd.isna(cell)}
            fields = {role: text for role, text in fields.items() if text} | source.fixed
            if _WAS_CUT in fields.get("output", ""):
                del fields["output"]
            fields |= {"score": float(value), "passed": value if isinstance(value, bool) else None}
            labels.append(_label(fields, self._place(index)))
        return labels


def _label(fields: dict[str, Any], place: str) -> Label:
    for role in ("case_id", "variant"):
        if role not in fields:
            raise EvalkitError(f"{place}: '{role}' is empty. Fill it in, or remove the row.")
    repeat = fields.pop("repeat", "").removesuffix(".0")
    if repeat and not (repeat.isdecimal() and len(repeat) < 10):
        raise EvalkitError(f"{place}: the repeat '{repeat}' is not a whole number from 0 up.")
    if "comment" in fields:  # The quote that keeps a spreadsheet from running it.
        fields["comment"] = re.sub(r"^'(?=[=+\-@])", "", fields["comment"])
    return Label(**fields, repeat=int(repeat) if repeat else None, place=place)
