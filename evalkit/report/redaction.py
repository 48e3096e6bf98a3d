"""A copy of a run that holds only what may be shared: figures, the prompts, and the columns that the user names.

A redacted page is rendered from the copy like any other, so no section can show more. Whatever is not named here is
left out. Where a figure depends on which cells are alike, they become neutral ones that are alike in the same way.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from evalkit.analysis.calibration.health import numbered_answers
from evalkit.analysis.calibration.labels import cases_of_examples, match_labels, with_draw_marked
from evalkit.analysis.changes.find import shareable
from evalkit.analysis.classes import NOT_A_LABEL
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.rules import Gate, build_rules, critical_ids
from evalkit.analysis.effort import effort
from evalkit.analysis.independence import Independence, cluster_column
from evalkit.analysis.judges import kind
from evalkit.analysis.patterns.grouping import find_patterns
from evalkit.analysis.slices import LEFT_OUT, cases_in, groups, is_slice
from evalkit.core.case import Case, texts
from evalkit.core.class_labels import label_key
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.frames import records, text_dtype, tuples
from evalkit.core.scale import is_part
from evalkit.core.text import fold, plural, to_json
from evalkit.data.cases import from_record
from evalkit.data.run_tables import SCHEMAS
from evalkit.data.storage import RunData, RunInfo, SuiteInfo, error_kinds
from evalkit.data.storage.label_file import Label

# By table, the columns of text that evalkit wrote itself or took from a prompt. Columns of numbers stay too.
_OWN_TEXT = {
    "outputs": "variant failure",
    "scores": "variant scorer status",
    "rechecks": "variant scorer status",
    "calls": "variant stage scorer model purpose",
    "rounds": "variant",
    "blame": "variant scorer added removed detail",
    "coverage": "field text status",
}
_OWN_INFO = {"format", "status", "created", "scales", "versions", "warnings", "early_stop", "changed_judges", "what_if"}
_OWN_INFO |= {"git_commit", "decided_on_held_out", "is_quick_look", "edited_scorers", "unchecked_holds"}
# The settings of variants and scorers that are a prompt, or name a kind of thing.
_OWN_SETTINGS = {"system", "user", "messages", "examples", "tools", "instructions", "response_format", "code"}
_OWN_SETTINGS |= {"kind", "type", "model", "backend", "reasoning_effort", "function", "column", "wraps", "premium"}
# How those of a run's warnings begin that are worth keeping. The rest of one may list cases.
_OWN_WARNING = re.compile(
    r"THE JUDGE CHANGED|[\d,]+ cases? changed between the runs|This branch (removes [\d,]+ cases?|loosens the gate)"
    r"|The (first )?run stopped early on a clear result"
)
_HIDDEN = "left out of this redacted report"


class _Neutral(dict[Any, str]):
    """A numbered name for each value that is asked for. Those given at the start sort as they are given."""

    def __init__(self, prefix: str, values: Iterable[Any] = ()) -> None:
        distinct = list(dict.fromkeys(values))
        self._prefix, self._digits = prefix, len(str(len(distinct)))
        for value in distinct:
            self.__missing__(value)

    def __missing__(self, value: Any) -> str:
        self[value] = f"{self._prefix}{len(self) + 1:0{self._digits}}"
        return self[value]

    def of(self, cells: "pd.Series[Any]") -> "pd.Series[Any]":
        return pd.Series([None if pd.isna(cell) else self[cell] for cell in cells.tolist()], cells.index, dtype=object)


def kept_columns(cases: pd.DataFrame, keep: Sequence[str]) -> list[str]:
    """The columns that those names mean. One such as `question` also stands under the name of its part, `input`."""
    by_name = {fold(name): name for name in cases.columns}
    keep = [part for name in keep for part in ([name] if fold(name) in by_name else name.split(","))]
    for name in keep:
        if fold(name) not in by_name:
            raise EvalkitError(f"keep: the cases have no column '{name}'. {suggest(name, cases.columns)}")
    named = [by_name[fold(name)] for name in keep]
    parts = [part for part in ("case_id", "input", "context", "expected") if part in cases]
    return list(dict.fromkeys([*named, *(part for part in parts for name in named if cases[name].equals(cases[part]))]))


def redacted(real: Paired, kept: Sequence[str]) -> Paired:
    real = _with_neutral_names(real, kept)
    copy = Paired(_Copier(real, kept).copy(), real.baseline, real.variants)
    _never_greener(real, copy)
    return copy


def _with_neutral_names(real: Paired, kept: Sequence[str]) -> Paired:
    """Two kinds of name come from the data: a field's, from `expected`, and `NAME@FOLDER` in merged runs."""
    data, fields = real.data, _Neutral("field ")
    runs = {f"@{label}": f"@run {number}" for number, label in enumerate(data.info.sources, 1)}
    names = {
        name: name.removesuffix(label) + runs[label]
        for name in (*data.variants, *data.scales)
        for label in runs
        if name.endswith(label)
    }
    for name, scale in data.scales.items():
        if kind(data, name) == "fields" and is_part(name, data.scales) and "expected" not in kept:
            names[name] = f"{scale.scorer}.{fields[name]}"
    if not names:
        return real
    # Sentences and rules hold these names too.
    written = {to_json(name)[1:-1]: to_json(new)[1:-1] for name, new in names.items()}
    any_name = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(written, key=len, reverse=True)))})(?!\w)")
    info = RunInfo.model_validate_json(any_name.sub(lambda found: written[found[0]], to_json(data.info.to_dict())))
    tables = {name: rows.replace({"variant": names, "scorer": names}) for name, rows in data.tables.items()}
    labels = [
        label._replace(
            variant=names.get(label.variant, label.variant), scorer=names.get(label.scorer or "", label.scorer)
        )
        for label in data.labels
    ]
    baseline, *variants = (names.get(name, name) for name in (real.baseline, *real.variants))
    return Paired(replace(data, info=info, tables=tables, labels=labels), baseline, variants)


def _never_greener(real: Paired, copy: Paired) -> None:
    """The copy's decision is made afresh. A finding that needed what was left out is added, without its words."""
    order = [standing.variant for standing in decision_of(real).standings]
    standings = decision_of(copy).standings
    standings.sort(key=lambda standing: order.index(standing.variant))
    for true, shown in zip(decision_of(real).standings, standings, strict=True):
        for checks, shown_checks in ((true.checks, shown.checks), (true.doubts, shown.doubts)):
            found = {(check.rule, check.scorer, check.status) for check in shown_checks}
            for check in checks:
                if check.status != "passed" and (check.rule, check.scorer, check.status) not in found:
                    clause = f"the check '{check.rule}' has not passed"
                    message = f"For {true.variant}, {clause}. Its details are {_HIDDEN}."
                    shown_checks.append(check._replace(message=message, clause=clause, cases=()))


class _Copier:
    def __init__(self, real: Paired, kept: Sequence[str]) -> None:
        self._real, self._data, self._kept = real, real.data, kept
        self._cases = real.data["cases"]
        self._ids = _Neutral("case-", sorted(self._cases["case_id"]))
        if "case_id" in kept:
            self._ids.update({case_id: case_id for case_id in self._ids})
        self._texts = _Neutral(f"{LEFT_OUT} ")
        classifiers = [real.data.info.suite.scorers[real.scales[each.score].scorer] for each in real.metrics.values()]
        labels = [label for each in real.metrics.values() for label in each.labels if label != NOT_A_LABEL]
        neutral = _Neutral("class ", map(label_key, labels))
        are_kept = "expected" in kept and not any("value" in settings for settings in classifiers)
        self._classes = {label_key(label): label if are_kept else neutral[label_key(label)] for label in labels}

    def copy(self) -> RunData:
        data = self._data
        tables = {name: self._table(name) for name in _OWN_TEXT if name in data.tables}
        tables |= {"cases": self._case_table(), "effort": effort(self._real)}
        changes = shareable(self._real)
        tables["changes"] = changes.assign(case_ids=changes["case_ids"].map(self._named))
        fault = data.labels_fault and f"the cause is {_HIDDEN}."
        columns = f"the column{'s' * (len(self._kept) > 1)} {', '.join(self._kept)}" if self._kept else "no column"
        redaction = f"Redacted: kept the figures, the prompts and {columns} of the cases."
        return RunData(self._info(), tables, labels=self._labels(), labels_fault=fault, redaction=redaction)

    def _named(self, case_ids: Iterable[str]) -> list[str]:
        return [self._ids[case_id] for case_id in case_ids]

    def _class(self, label: str | None) -> str | None:
        return None if label is None else self._classes.get(label_key(label), NOT_A_LABEL)

    def _table(self, name: str) -> pd.DataFrame:
        rows = self._data[name]
        columns = [column.partition(":") for column in SCHEMAS[name].split()]
        allowed = {column for column, _, number_type in columns if number_type} | set(_OWN_TEXT[name].split())
        table = pd.DataFrame(
            {column: rows[column] if column in allowed else None for column, _, _ in columns}, rows.index
        )
        if "case_id" in rows:
            table["case_id"] = self._ids.of(rows["case_id"])
            table["error"] = error_kinds(rows["error"])
        if name == "outputs":
            table["finish_reason"] = rows["finish_reason"].where(rows["finish_reason"] == "length")
            table["output_chars"] = rows["output"].str.len()
            table["answer"] = numbered_answers(self._real)["answer"]
        elif name == "scores":
            table["detail"] = self._details(rows)
            table["reason"] = table["pattern"] = self._patterns(rows)
            if "output_chars" in rows:
                table["output_chars"] = pd.to_numeric(rows["output_chars"], errors="coerce")
        elif name == "rechecks":
            table["detail"], table["output"] = self._details(rows), self._texts.of(rows["output"])
        elif name == "rounds":
            table["detail"] = rows["detail"].map(lambda detail: to_json(_figures(json.loads(detail))), "ignore")
        elif name == "coverage":
            case_ids = [self._named(json.loads(cell)) for cell in rows["cases"]]
            table["cases"] = list(map(to_json, case_ids))
            table["evidence"] = [plural(len(ids), "case") for ids in case_ids]
        return table.astype({column: text_dtype() for column, _, number_type in columns if not number_type})

    def _details(self, scores: pd.DataFrame) -> "pd.Series[Any]":
        def allowed(scorer: str, stored: str) -> str | None:
            detail = json.loads(stored)
            match kind(self._data, scorer):
                case "classification":
                    return to_json({key: self._class(detail.get(key)) for key in ("expected", "predicted")})
                case "instructions":
                    return to_json({side: [each | {"reason": ""} for each in detail[side]] for side in detail})
                case "checks":
                    return to_json({"checks": [_figures(each) | {"type": each["type"]} for each in detail["checks"]]})
                case "cascade":
                    return to_json(_figures(detail) | {"why": detail.get("why")})
                case "grounded" | "pairwise":
                    return to_json(_figures(detail))
            return None

        rows = scores[scores["detail"].notna() & scores["error"].isna() & scores["scorer"].isin(self._data.scales)]
        details = [allowed(*row) for row in tuples(rows, "scorer", "detail")]
        return pd.Series(details, rows.index, dtype=object).reindex(scores.index)

    def _patterns(self, scores: pd.DataFrame) -> "pd.Series[Any]":
        """In place of each reason, the number of the pattern that it belongs to."""
        names: dict[tuple[str | None, ...], str] = {}
        for number, pattern in enumerate(find_patterns(self._real)[0], 1):
            for variant, case_ids in pattern.cases.items():
                names |= {(pattern.scorer, variant, case_id): f"Pattern {number}" for case_id in case_ids}
        keys = tuples(scores, "scorer", "variant", "case_id")
        return pd.Series(list(map(names.get, keys)), scores.index, dtype=object)

    def _case_table(self) -> pd.DataFrame:
        cases, suite, independence = self._cases, self._data.info.suite, self._real.independence
        table = pd.DataFrame(
            {"case_id": self._ids.of(cases["case_id"]), "input": None, "context": None, "expected": None}
        )
        slices, hidden_names = groups(self._real), _Neutral("hidden column ")
        for name in cases.columns:
            if name in self._kept or (fold(name) == "critical" and _only_marks(cases)):
                table[name] = cases[name]
            elif name in slices:
                labels = slices[name].reset_index(drop=True).set_axis(cases.index)
                rare = _Neutral("other ").of(cases["case_id"][labels == "(other)"])  # Too rare to be slices.
                neutral = _Neutral("group ", labels.cat.categories).of(labels[~labels.isin(["(other)", "(empty)"])])
                table[hidden_names[name]] = pd.concat([neutral, rare])
        if self._classes and "expected" not in self._kept:  # It gives the class of a case whose score is missing.
            table["expected"] = [self._class(next(iter(texts(from_record(cell))), None)) for cell in cases["expected"]]
        if independence.shared_contexts is not None and "context" not in self._kept:
            table["context"] = self._texts.of(cases["context"])
        if (clusters := independence.clusters(pd.Index(cases["case_id"]))) is not None:
            is_filled = cases[cluster_column(str(suite.cluster), cases.columns)].notna()
            table[f"cluster {LEFT_OUT}"] = pd.Series(clusters.astype(str), cases.index).where(is_filled)
        seeming_copies = Independence(table, suite.model_copy(update={"cluster": None})).originals
        if len(independence.originals) or len(seeming_copies):
            table["input"] = table["input"].fillna(LEFT_OUT)
            originals = cases["case_id"].map(independence.originals).fillna(cases["case_id"])
            table[f"row {LEFT_OUT}"] = _Neutral("").of(originals)
        return table.astype(text_dtype())

    def _labels(self) -> list[Label]:
        data, raters = self._data, _Neutral("rater ")
        if not data.labels:
            return []
        matched, _, outdated = match_labels(data, data.labels)
        labelled = {(label.case_id, label.variant) for label in matched}
        # Labels of answers that have changed must go on matching none.
        lost = [label for label in data.labels if (label.case_id, label.variant) not in labelled]
        lost = [label._replace(repeat=-1) for label in lost if label.variant in outdated.intersection(data.variants)]
        ranges = {None, *(scale.range_text for scale in data.scales.values())}
        return [
            Label(
                self._ids[label.case_id],
                label.variant,
                label.score,
                label.repeat,
                scorer=label.scorer if label.scorer in (None, *data.scales) else self._texts[label.scorer],
                scale=label.scale if label.scale in ranges else LEFT_OUT,
                passed=label.passed,
                rater=label.rater and raters[label.rater],
                random=label.random,
                drawn_from=label.drawn_from,
            )
            for label in [*with_draw_marked(data, matched), *lost]
        ]

    def _info(self) -> RunInfo:
        info, suite = self._data.info, self._data.info.suite
        is_table = all(variant.get("kind") == "table" for variant in suite.variants.values())
        shown = SuiteInfo(
            name="Scores" if is_table else suite.name,  # A table's is the name of its file.
            task=suite.task,
            variants={name: self._settings(variant) for name, variant in suite.variants.items()},
            scorers={name: self._scorer(scorer) for name, scorer in suite.scorers.items()},
            gate=[self._rule(rule).describe() for rule in build_rules(suite.gate)] if suite.gate else [],
            cluster=suite.cluster and f"cluster {LEFT_OUT}",
        )
        copy = RunInfo(suite=shown, **{name: value for name, value in info if name in _OWN_INFO})
        copy.held_out = self._named(info.held_out)
        copy.message = info.message and f"the cause is {_HIDDEN}"
        copy.sources = [f"run {number}" for number, _ in enumerate(info.sources, 1)]
        copy.flags = _warnings([*info.flags, *(info.baseline.changes if info.baseline else [])])
        copy.tried = info.tried and info.tried.model_copy(
            update={"note": None, "kept_off": self._named(info.tried.kept_off)}
        )
        if blame := info.blame:  # The summary of a search that stopped ends in an error's message.
            summary = "Blame did not finish, so nothing is blamed." if blame.outcome == "unfinished" else blame.summary
            copy.blame = blame.model_copy(update={"summary": summary, "cases": self._named(blame.cases)})
        copy.coverage = info.coverage and info.coverage.model_copy(update={"summary": ""})
        return copy

    def _settings(self, value: Any) -> Any:
        """Settings that differed still differ, so the page can say that they did."""
        if isinstance(value, dict):
            is_own = {
                key: key in _OWN_SETTINGS and not (key == "model" and isinstance(value[key], dict)) for key in value
            }
            return {key: item if is_own[key] else self._settings(item) for key, item in value.items()}
        return self._texts[to_json(value)] if isinstance(value, str | list) else value

    def _scorer(self, settings: dict[str, Any]) -> dict[str, Any]:
        """A judge's examples are answers. All that matters here is which labelled cases they came from."""
        shown = self._settings(settings)
        shown |= {
            key: self._scorer(part) for key, part in settings.items() if isinstance(part, dict) and "type" in part
        }
        if settings.get("type") == "classification":
            shown["labels"] = list(map(self._class, settings.get("labels", [])))
        if examples := settings.get("examples"):
            labelled = self._cases[self._cases["case_id"].isin([label.case_id for label in self._data.labels])]
            shown["examples"] = [{"case_id": name} for name in self._named(cases_of_examples(labelled, examples))]
        return dict(shown)

    def _rule(self, rule: Gate) -> Gate:
        """The rule with the cases that it names, by id or by their cells, as a list of their new ids."""
        accept: dict[str, str] = {}
        for name in rule.accept:
            case_ids = cases_in(self._cases, name) if is_slice(self._cases, name) else [name]
            accept |= dict.fromkeys(self._named(case_ids), "reason left out")
        critical = rule.critical and self._named(sorted(critical_ids(rule, list(map(Case, records(self._cases))))))
        return rule.model_copy(update={"accept": accept, "critical": critical})


def _figures(detail: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in detail.items() if isinstance(value, int | float)}


def _only_marks(cases: pd.DataFrame) -> bool:
    """Whether the column `critical` holds nothing but yes and no, which the decision tells anyway."""
    try:
        critical_ids(Gate(), list(map(Case, records(cases))))
    except EvalkitError:
        return False
    return True


def _warnings(warnings: list[str]) -> list[str]:
    openings = [f"{opening[0]}." for warning in warnings if (opening := _OWN_WARNING.match(warning))]
    others = len(warnings) - len(openings)
    return [*openings, *([f"The full report has {plural(others, 'more warning')} here."] if others else [])]
