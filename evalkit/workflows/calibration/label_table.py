"""Labels from a sheet as people fill it in: one column of them, or one for each variant, criterion or rater."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from evalkit.analysis.calibration.labels import main_judge, name_finder
from evalkit.core.errors import EvalkitError, located
from evalkit.core.text import plural, shorten, some
from evalkit.data.files import Source
from evalkit.data.files.columns import read_table
from evalkit.data.headers import LABELS, find_columns, names_in, plain_header
from evalkit.data.score_values import as_labels, as_names, as_text, is_scores
from evalkit.data.storage import RunData
from evalkit.data.storage.label_file import Label
from evalkit.scorers.judge_examples import with_verdicts

_ROLES = [role for role in LABELS if role != "score"]
_LABEL_WORDS = [word for group in LABELS["score"][1:] for word in group.split()]  # Of two columns, the earlier wins.
_PERSON = re.compile(r"(human|my|rater|annotator|reviewer|labell?er)(_?\d+|_[a-z])?")
_MACHINE = re.compile(r"(judge|llm|model|ai|auto)(_.*)?")
_PEOPLES, _PLAIN, _JUDGES, _GUESSED = range(4)  # As in `human_score`, `tone`, an export's `v2 tone`, and `Ana`.
_WAS_CUT = "[cut to fit a cell"


class _Column(NamedTuple):
    """A header such as `v2 tone label (Ana)`, taken apart. A part that it lacks is empty."""

    header: str
    variant: str
    scorer: str
    word: str  # One of _LABEL_WORDS.
    rest: str
    is_judges: bool = False  # It was exported with the judge's scores, and some may have been typed over.

    @property
    def rank(self) -> tuple[int, int]:
        """How surely it holds people's labels, the surest lowest."""
        by_word = ["", *_LABEL_WORDS].index(self.word)
        if self.rest:
            return (_PEOPLES, by_word) if _PERSON.fullmatch(self.rest) else (_GUESSED, 0)
        return _JUDGES if self.is_judges else _PLAIN, by_word

    @property
    def kind(self) -> int:
        return self.rank[0]


def read_sheet(source: Source, data: RunData, random: bool | None) -> tuple[list[Label], list[str]]:
    """The labels, and notes on how they were read. An empty cell is an answer that was not labelled."""
    sheet = _Sheet(source, data)
    return sheet.labels(random), sheet.notes


def _take(text: str, names: Mapping[str, str]) -> tuple[str, str]:
    """What the longest of the names in a plain header stands for, and the header without it."""
    for name in sorted(names, key=len, reverse=True):
        if f"_{name}_" in f"_{text}_":
            return names[name], f"_{text}_".replace(f"_{name}_", "_", 1).strip("_")
    return "", text


class _Sheet:
    def __init__(self, source: Source, data: RunData) -> None:
        self.notes: list[str] = []
        self._data = data
        self._comments: set[str] = set()
        self._frame, self._place = read_table(source, names_in(LABELS))
        self._name = self._place(self._frame.index[0]).rpartition(", ")[0] or "the table"
        self._variants = {plain_header(name): name for name in data.variants}
        criteria = {name.removeprefix(f"{scale.scorer}."): name for name, scale in reversed(data.scales.items())}
        self._scorers = {plain_header(short): name for short, name in criteria.items()}
        self._scorers |= {plain_header(name): name for name in data.scales}
        headers = {plain_header(name): name for name in self._frame.columns}
        case_id = self._roles(headers, "case_id")
        if not case_id:
            raise self._refuse("the column 'case_id' is missing. Labels have case_id, variant and score.")
        self._is_export = "variant" not in headers and any(f"{name}_output" in headers for name in self._variants)
        # In an export, the dataset's own columns, such as `label` or `notes`, are not the reviewer's.
        dataset = set(map(plain_header, data["cases"].columns)) if self._is_export else set()
        self._headers = {name: header for name, header in headers.items() if name not in dataset}
        self._shared = self._roles(self._headers, *_ROLES) | case_id
        if "variant" in self._shared and "variant" not in headers:
            # A column such as `prompt` or `model` stands for the variant only if it names one.
            names = as_names(self._frame[self._shared["variant"]]).dropna().unique()
            if set(map(name_finder(data.variants), names)).isdisjoint(data.variants):
                del self._shared["variant"]
        self._used = set(self._shared.values())

    def labels(self, random: bool | None) -> list[Label]:
        columns = self._label_columns()
        per_subject = Counter((column.variant, column.scorer) for column in columns)
        labels = []
        for column in columns:
            is_named = column.kind == _GUESSED or (column.rest and per_subject[column.variant, column.scorer] > 1)
            read = list(self._read(column, column.rest if is_named else None, random))
            labels += self._typed_over(read, column) if column.is_judges else read
        if not labels and self._is_export:
            cure = f"Add a column such as '{self._data.variants[-1]} label', and fill it."
            raise self._refuse(f"no label has been typed in. {cure}")
        if not labels:
            raise self._refuse("the labels hold no score. Fill in a column called 'human_score'.")
        if guessed := [column.header for column in columns if column.kind == _GUESSED]:
            self.notes.append(f"Each of these columns is read as one rater's labels: {some(guessed)}.")
        self._note_unused(labels)
        return labels

    def _refuse(self, problem: str) -> EvalkitError:
        return EvalkitError(f"{self._name}: {problem} Found: {shorten(', '.join(self._frame.columns), 300)}.")

    def _roles(self, headers: Mapping[str, str], *roles: str) -> dict[str, str]:
        with located(self._name):
            return {role: headers[name] for role, name in find_columns(LABELS, headers, roles).items()}

    def _is_filled(self, header: str) -> bool:
        return bool(as_names(self._frame[header]).notna().any())

    @cached_property
    def _from_run(self) -> set[str]:
        """The plain headers of the run's own tables and of its export."""
        data = self._data
        names = {name for table in ("cases", "outputs", "scores") for name in data[table].columns}
        names |= {"gap", "column_1"}  # That of `disagreements`, and the index that pandas writes.
        per_variant = [f"{scorer} {part}" for scorer in data.scales for part in ("", "change", "reason", "error")]
        names |= {f"{variant} {rest}" for variant in data.variants for rest in (*per_variant, *data["outputs"].columns)}
        return set(map(plain_header, names))

    def _parse(self, name: str, header: str) -> _Column | None:
        """None for a column that holds no labels."""
        variant, rest = ("", name) if "variant" in self._shared else _take(name, self._variants)
        is_exported = bool(variant) and name in self._from_run
        is_word = rest in _LABEL_WORDS and not (is_exported and self._is_export)  # A scorer may be called `grade`.
        scorer, rest = ("", rest) if is_word else _take(rest, self._scorers)
        word, rest = _take(rest, {word: word for word in _LABEL_WORDS})
        if (rest and name in self._from_run) or _MACHINE.fullmatch(rest) or not self._is_filled(header):
            return None
        is_scores_table = name == "score" and self._headers.keys() >= {"status", "detail"}
        column = _Column(header, variant, scorer, word, rest, is_scores_table or (is_exported and bool(scorer)))
        is_called_a_label = column.kind == _PEOPLES or (word and not rest)
        return column if is_called_a_label or is_scores(self._frame[header]) else None

    def _label_columns(self) -> list[_Column]:
        """For each variant and scorer, the columns that most surely hold people's labels."""
        parsed = (self._parse(name, header) for name, header in self._headers.items() if header not in self._used)
        columns = [column for column in parsed if column]
        guesses = [column for column in columns if column.kind == _GUESSED]
        if len(guesses) == 1 and not guesses[0].word:  # One column of numbers could be anything.
            columns.remove(guesses[0])
        copies = [column for column in columns if column.word == "score" and not column.rest and self._is_copy(column)]
        if any(column not in copies and not column.is_judges for column in columns):
            columns = [column for column in columns if column not in copies]
        sure = [column for column in columns if column.kind in (_PEOPLES, _PLAIN)]
        columns = sure or [column for column in columns if column.rest] or columns
        if any(column.variant for column in columns):
            columns = [column for column in columns if column.variant]
        main = main_judge(self._data)
        best: dict[tuple[str, str], tuple[int, int]] = {}
        for column in sorted(columns, key=lambda column: column.rank):
            best.setdefault((column.variant, column.scorer or main), column.rank)
        return [column for column in columns if column.rank == best[column.variant, column.scorer or main]]

    @cached_property
    def _judges_scores(self) -> dict[tuple[str, str, str, int | None], float]:
        """By case, variant, scorer and repeat. With no repeat, the mean, as `export` writes it."""
        scores, keys = self._data["scores"], ["case_id", "variant", "scorer"]
        means = scores.groupby(keys, as_index=False)[["score"]].mean().assign(repeat=None)
        rows = pd.concat([scores, means])[[*keys, "repeat", "score"]].itertuples(index=False, name=None)
        return {(case, variant, scorer, repeat): round(score, 6) for case, variant, scorer, repeat, score in rows}

    def _is_copy(self, column: _Column) -> bool:
        """Whether the column holds nothing but scores that the run gave to those cases."""
        in_run = {(key[0], score) for key, score in self._judges_scores.items()}
        cells = as_names(self._frame[column.header]).dropna()
        numbers = pd.to_numeric(cells.astype(object), errors="coerce").round(6)
        ids = as_names(self._frame[self._shared["case_id"]]).fillna("")[cells.index]
        return in_run.issuperset(zip(map(name_finder(self._data["cases"]["case_id"]), ids), numbers, strict=True))

    def _typed_over(self, labels: list[Label], column: _Column) -> list[Label]:
        """The cells that differ from the judge's score. Nobody may have looked at the others."""
        case_named, main = name_finder(self._data["cases"]["case_id"]), main_judge(self._data)
        typed = []
        for label in labels:
            judged = self._judges_scores.get(
                (case_named(label.case_id), label.variant, label.scorer or main, label.repeat)
            )
            if label.passed is not None or round(label.score, 6) != judged:
                typed.append(label._replace(random=False))
        if 0 < len(typed) < len(labels):
            self.notes.append(
                f"{len(labels) - len(typed):,} of the {len(labels):,} cells in '{column.header}' equal the judge's "
                f"score, and are not counted. To count those that you checked, use a column '{column.header} label'."
            )
        return typed

    def _own_columns(self, column: _Column) -> tuple[str | None, dict[str, str]]:
        """The variant of a whole column of labels, and by role the columns that go with it."""
        judged = self._data.scales[main_judge(self._data)].judged(self._data.variants)
        if "variant" in self._shared:
            return None, self._shared
        if not column.variant and len(judged) > 1:
            raise self._refuse(
                f"which variant do the labels rate? Add the column 'variant', or rename '{column.header}' "
                f"to '{judged[-1]} label'."
            )
        variant = column.variant or judged[0]
        parts = {header: _take(name, self._variants) for name, header in self._headers.items()}
        own = self._roles({rest: header for header, (of, rest) in parts.items() if of == variant}, "comment", "output")
        if self._data["scores"]["repeat"].any():  # `export` then joins several answers in one cell.
            own.pop("output", None)
        shared = {role: header for role, header in self._shared.items() if role != "output" or not column.variant}
        return variant, shared | own

    def _read(self, column: _Column, rater: str | None, random: bool | None) -> Iterator[Label]:
        variant, roles = self._own_columns(column)
        self._used |= {column.header, *roles.values()}
        texts = {
            role: (as_text if role in ("output", "comment") else as_names)(self._frame[header]).fillna("").tolist()
            for role, header in roles.items()
        }
        values = with_verdicts(as_labels(self._frame[column.header], self._place), column.word or column.header)
        reasons = set(self._data["scores"]["reason"].dropna())  # The judge's own are no comments.
        for number, (index, value) in enumerate(zip(self._frame.index, values, strict=True)):
            cells = {role: text for role, cells in texts.items() if (text := cells[number].strip())}
            comment = None if cells.get("comment") in reasons else cells.get("comment")
            if comment:
                comment = re.sub(r"^'(?=[=+\-@])", "", comment)  # The quote keeps a spreadsheet from running it.
                self._comments.add(comment)
            if value is None:
                continue
            place, repeat = self._place(index), cells.get("repeat", "").removesuffix(".0")
            for role in ("case_id", "variant"):
                if role in roles and role not in cells:
                    raise EvalkitError(f"{place}: '{role}' is empty. Fill it in, or remove the row.")
            if repeat and not (repeat.isdecimal() and len(repeat) < 10):
                raise EvalkitError(f"{place}: the repeat '{repeat}' is not a whole number from 0 up.")
            yield Label(
                case_id=cells["case_id"],
                variant=variant or cells["variant"],
                score=float(value),
                repeat=int(repeat) if repeat else None,
                scorer=column.scorer or cells.get("scorer"),
                scale=cells.get("scale"),
                output_hash=cells.get("output_hash"),
                output=None if _WAS_CUT in cells.get("output", "") else cells.get("output"),
                passed=value if isinstance(value, bool) else None,
                comment=comment,
                rater=cells.get("rater", rater),
                random=random,
                place=place,
            )

    def _note_unused(self, labels: list[Label]) -> None:
        if comments := self._comments - {label.comment for label in labels}:
            self.notes.append(f"Left out for having no label: {plural(len(comments), 'comment')}.")
        others = [header for name, header in self._headers.items() if name not in self._from_run]
        if unused := [header for header in others if header not in self._used and self._is_filled(header)]:
            self.notes.append(
                f"These columns are not used: {some(unused)}. To have one read, name it 'human_score' or 'comment', "
                "after its variant's name if there is no column 'variant'."
            )
