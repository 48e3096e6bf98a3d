"""Merges several runs into one. A case or judge that changed between them gets a new name, so it is not paired."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from evalkit.analysis.calibration.labels import main_judge
from evalkit.analysis.independence import templated_columns
from evalkit.core.errors import EvalkitError
from evalkit.core.frames import text_dtype
from evalkit.core.secrets import masked_settings
from evalkit.core.spec import Description
from evalkit.core.text import digest, plural, some
from evalkit.data import storage
from evalkit.data.run_tables import ALWAYS_WRITTEN
from evalkit.data.storage import RunData, RunInfo, SuiteInfo
from evalkit.data.storage.case_files import add_files, files_by_case
from evalkit.data.storage.label_file import Label

# Settings that change neither an answer nor a score.
_INCIDENTAL = {"timeout", "retries", "price", "what_if", "api_key_env", "backend", "pass_at", "when", "kind"}


def settings(description: Mapping[str, Any], prefix: str = "") -> Description:
    """The settings of a variant or scorer that affect its results, flattened: `model.temperature` is one key."""
    flat: Description = {}
    for key, value in description.items():
        if key in _INCIDENTAL or key.endswith("_file"):
            continue
        is_nested_spec = isinstance(value, Mapping) and ("model" in value or "kind" in value or "type" in value)
        if is_nested_spec and key != "response_schema":
            flat |= settings(value, f"{prefix}{key}.")
        elif key in ("base_url", "params"):  # Runs of format 1 may hold these with their secrets.
            flat[prefix + key] = masked_settings({key: value})[key]
        elif key == "model":
            flat[prefix.removesuffix("model.") + key] = value
        else:
            flat[prefix + key] = value
    return flat


def judge_of(data: RunData, scorer: str) -> Description | None:
    """The settings that decide a stored score, with the task if a model judges. None for a bare table."""
    judge = settings(data.settings_of(scorer))
    if judge.get("type") == "table":
        return None
    if any(key.endswith("model") for key in judge):
        judge["task"] = data.info.suite.task
    return judge


def differing(first: Mapping[str, Any] | None, second: Mapping[str, Any] | None) -> list[str]:
    if first is None or second is None:
        return []
    return [key for key in {**first, **second} if first.get(key) != second.get(key)]


def input_columns(runs: Iterable[RunData]) -> list[str]:
    """The columns that all these runs have, and that a model or scorer of any of them was given."""
    full_runs = [data for data in runs if not _is_table(data)]
    used = {"input", "context", "expected", "rubric", "checks"}
    for data in full_runs:
        used |= templated_columns(data.info.suite, data["cases"].columns)
        if data["cases"]["input"].isna().all():  # With no input, the question stands in the user's own columns.
            answers = {variant.get("column") for variant in data.info.suite.variants.values()}
            used.update(name for name in data["cases"].columns if name not in answers)
    return sorted(used.intersection(*(set(data["cases"]) for data in full_runs)) - {"case_id"})


def _is_table(data: RunData) -> bool:
    return all(variant.get("kind") == "table" for variant in data.info.suite.variants.values())


def case_hashes(data: RunData, columns: list[str]) -> "pd.Series[Any]":
    """By case_id, a hash of those columns and of its files. Empty for a bare table, which holds no question."""
    cases = data["cases"].set_index("case_id")
    if _is_table(data):
        return pd.Series([], index=cases.index[:0], dtype="uint64")
    contents = {case_id: " ".join(file.sha256 for file in files) for case_id, files in files_by_case(data).items()}
    given = cases[columns].assign(files_sha256=cases.index.map(contents.get))
    return pd.util.hash_pandas_object(given.astype(text_dtype()).fillna(""), index=False)


@dataclass
class _Source:
    """One of the runs, with the new names that its parts get. A variant that gets none is left out."""

    label: str
    data: RunData
    cases: dict[str, str] = field(default_factory=dict)
    variants: dict[str, str] = field(default_factory=dict)
    scorers: dict[str, str] = field(default_factory=dict)

    def case(self, case_id: str) -> str:
        return self.cases.get(case_id, case_id)

    def rows(self, table: str) -> pd.DataFrame:
        frame = self.data[table]
        if table == "calls":  # Those of a variant that is left out were paid for, so they are kept.
            is_repeated = ~frame["variant"].isin(self.variants) & (frame["purpose"] == "run")
            frame = frame.assign(purpose=frame["purpose"].mask(is_repeated, "repeated"))
        elif table != "cases":
            frame = frame[frame["variant"].isin(self.variants)]
        for column, names in (("case_id", self.cases), ("variant", self.variants), ("scorer", self.scorers)):
            if names and column in frame:
                frame = frame.assign(**{column: frame[column].map(names).fillna(frame[column]).astype(text_dtype())})
        return frame

    def labels(self) -> Iterator[Label]:
        for each in self.data.labels:
            scorer = each.scorer or main_judge(self.data)
            scorer = self.scorers.get(scorer, scorer)
            variant = self.variants.get(each.variant, each.variant)
            yield each._replace(case_id=self.case(each.case_id), variant=variant, scorer=scorer)


def _name_cases(sources: list[_Source], info: RunInfo) -> None:
    """Give new ids to the cases that a later run has changed. The latest form keeps the plain id."""
    latest: dict[str, int] = {}
    older: dict[tuple[str, int], str] = {}
    columns = input_columns(source.data for source in sources)
    for source in reversed(sources):
        hashes = case_hashes(source.data, columns)
        for case, case_hash in zip(hashes.index.tolist(), hashes.tolist(), strict=True):
            if latest.setdefault(case, case_hash) != case_hash:
                source.cases[case] = older.setdefault((case, case_hash), f"{case}@{source.label}")
    if changed := list(dict.fromkeys(case for case, _ in older)):
        info.flags.append(
            f"{plural(len(changed), 'case')} changed between the runs, in what the models or scorers are given, "
            f"so the old and the new are not paired: {some(changed)}."
        )


def _name_scorers(sources: list[_Source], info: RunInfo) -> None:
    """Gather the scales, and give new names to the scores that cannot be set beside earlier ones."""
    judges: dict[str, Description | None] = {}
    for source in sources:
        for name, scale in source.data.scales.items():
            judge, first = judge_of(source.data, name), info.scales.get(name)
            if first is None:
                info.scales[name], judges[name] = scale, judge
                continue
            changed, is_pairwise = differing(judges[name], judge), scale.unit == "pair"
            if is_pairwise or (changed and (first.low, first.high) != (scale.low, scale.high)):
                source.scorers[name] = apart = f"{name}@{source.label}"
                info.scales[apart] = scale
                why = "was judged against that run's own baseline" if is_pairwise else "has another scale"
                info.flags.append(f"In {source.label}, '{name}' {why}, so it is kept apart as '{apart}'.")
                continue
            info.scales[name] = first._replace(low=min(first.low, scale.low), high=max(first.high, scale.high))
            if changed:
                info.changed_judges.append(name)
                info.flags.insert(
                    0,
                    f"THE JUDGE CHANGED: '{name}' has another {some(changed)} in {source.label}. A difference may come "
                    "from the judge and not from the prompt. Rescore one run with the other's scorers.",
                )


def _name_variants(sources: list[_Source], info: RunInfo) -> None:
    """An exact repeat of an earlier variant is left out, unless the runs differ in something else."""
    every = [(source, name) for source in sources for name in source.data.variants]
    distinct: dict[str, tuple[_Source, str]] = {}
    for source, name in every:
        scores = source.data["scores"]
        scores = scores.loc[scores["variant"] == name, ["case_id", "repeat", "scorer", "score"]]
        scores_hash = pd.util.hash_pandas_object(scores, index=False).sum()
        distinct.setdefault(digest([name, source.data.info.suite.variants[name], scores_hash]), (source, name))
    kept = every if info.flags or len(distinct) < 2 else list(distinct.values())
    counts = Counter(name for _, name in kept)
    for index, (source, name) in enumerate(kept):
        source.variants[name] = f"{name}@{source.label}" if index > 0 and counts[name] > 1 else name
        info.suite.variants[source.variants[name]] = source.data.info.suite.variants[name]


def merge(runs: Mapping[str, RunData]) -> RunData:
    """`runs` are by label, oldest first. Variants that share a name become `name@label`, but for the baseline.

    `info.flags` holds what a reader must be told about the differences between the runs.
    """
    first = next(iter(runs.values()))
    if len(runs) == 1:
        return first
    sources = [_Source(label, data) for label, data in runs.items()]
    suite = SuiteInfo(name=first.info.suite.name, task=first.info.suite.task, variants={})
    info = RunInfo(suite=suite, scales={}, sources=list(runs))
    _name_cases(sources, info)
    _name_scorers(sources, info)
    _name_variants(sources, info)

    runs_with = Counter(name for data in runs.values() for name in data.scales)
    if len(runs) not in runs_with.values():
        listing = "; ".join(f"{label} has {some(list(data.scales))}" for label, data in runs.items())
        raise EvalkitError(f"the sources share no scorer: {listing}.")
    info.scales = {name: info.scales[name] for name in sorted(info.scales, key=lambda name: -runs_with[name])}
    info.held_out = sorted({source.case(case) for source in sources for case in source.data.info.held_out})
    info.warnings = list(dict.fromkeys(warning for data in runs.values() for warning in data.info.warnings))
    info.is_quick_look = any(data.info.is_quick_look for data in runs.values())
    for source in sources:
        holds = source.data.info.unchecked_holds
        info.unchecked_holds |= {new: holds[old] for old, new in source.variants.items() if old in holds}
    for label, data in runs.items():
        suite.scorers |= data.info.suite.scorers
        if data.info.status not in storage.ALL_TRIED:
            info.flags.append(f"The run {label} is not finished ({data.info.status}).")
        if data.info.early_stop and data.info.early_stop.stopped:
            info.flags.append(f"The run {label} stopped early on a clear result, which tends to overstate that result.")

    tables = {name: pd.concat([source.rows(name) for source in sources], ignore_index=True) for name in ALWAYS_WRITTEN}
    tables["cases"] = tables["cases"].astype(text_dtype()).groupby("case_id", sort=False).last().reset_index()
    merged = RunData(info, tables, labels=[label for source in sources for label in source.labels()])
    add_files(merged, {each.case(case): files for each in sources for case, files in files_by_case(each.data).items()})
    return merged
