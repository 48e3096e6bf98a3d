"""Merges several runs into one. A case or judge that changed between them gets a new name, so it is not paired."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from evalkit.analysis.calibration.labels import main_judge
from evalkit.analysis.independence import templated_columns
from evalkit.core.errors import EvalkitError
from evalkit.core.frames import text_dtype
from evalkit.core.scale import Scale
from evalkit.core.secrets import masked_settings
from evalkit.core.text import plural, some
from evalkit.data import storage
from evalkit.data.run_tables import ALWAYS_WRITTEN
from evalkit.data.storage import RunData, RunInfo, SuiteInfo
from evalkit.data.storage.case_files import add_files, files_by_case

# Settings that change neither an answer nor a score.
_INCIDENTAL = {"timeout", "retries", "price", "what_if", "api_key_env", "backend", "pass_at", "when", "kind"}


def settings(description: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings of a variant or scorer that affect its results, flattened: `model.temperature` is one key."""
    flat: dict[str, Any] = {}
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


def judge_of(data: RunData, scorer: str) -> dict[str, Any] | None:
    """The settings that decide a stored score, with the task if a model judges. None for a bare table."""
    suite = data.info.suite
    judge = settings(suite.scorers.get(data.scales[scorer].scorer, {}))
    if judge.get("type") == "table":
        return None
    if any(key.endswith("model") for key in judge):
        judge["task"] = suite.task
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


def _variant_names(runs: Mapping[str, RunData], changed: bool) -> dict[str, dict[str, str]]:
    """By run, each variant's name in the merged run. An exact repeat of an earlier variant is left out."""
    every: list[tuple[str, str]] = []
    distinct: list[tuple[str, str]] = []
    seen: list[Any] = []
    for label, data in runs.items():
        for name, variant in data.info.suite.variants.items():
            scores = data["scores"].loc[data["scores"]["variant"] == name, ["case_id", "repeat", "scorer", "score"]]
            fingerprint = (name, variant, pd.util.hash_pandas_object(scores, index=False).sum())
            every.append((label, name))
            if fingerprint not in seen:
                seen.append(fingerprint)
                distinct.append((label, name))
    kept = every if changed or len(distinct) < 2 else distinct
    counts = Counter(name for _, name in kept)
    names: dict[str, dict[str, str]] = {label: {} for label in runs}
    for index, (label, name) in enumerate(kept):
        names[label][name] = f"{name}@{label}" if index > 0 and counts[name] > 1 else name
    return names


def _case_names(runs: Mapping[str, RunData], flags: list[str]) -> dict[str, dict[str, str]]:
    """By run, new ids for the cases that a later run has changed. The latest form keeps the plain id."""
    latest: dict[str, int] = {}
    older: dict[tuple[str, int], str] = {}
    names: dict[str, dict[str, str]] = {label: {} for label in runs}
    columns = input_columns(runs.values())
    for label, data in reversed(list(runs.items())):
        hashes = case_hashes(data, columns)
        for case, case_hash in zip(hashes.index.tolist(), hashes.tolist(), strict=True):
            if latest.setdefault(case, case_hash) != case_hash:
                names[label][case] = older.setdefault((case, case_hash), f"{case}@{label}")
    if changed := list(dict.fromkeys(case for case, _ in older)):
        flags.append(
            f"{plural(len(changed), 'case')} changed between the runs, in what the models or scorers are given, "
            f"so the old and the new are not paired: {some(changed)}."
        )
    return names


def _scorer_names(
    runs: Mapping[str, RunData], scales: dict[str, Scale], flags: list[str], changed_judges: list[str]
) -> dict[str, dict[str, str]]:
    """By run, new names for the scores that cannot be set beside earlier ones. Fills the other arguments."""
    judges: dict[str, dict[str, Any] | None] = {}
    names: dict[str, dict[str, str]] = {label: {} for label in runs}
    for label, data in runs.items():
        for name, scale in data.scales.items():
            judge, first = judge_of(data, name), scales.get(name)
            if first is None:
                scales[name], judges[name] = scale, judge
                continue
            changed, is_pairwise = differing(judges[name], judge), scale.unit == "pair"
            if is_pairwise or (changed and (first.low, first.high) != (scale.low, scale.high)):
                names[label][name] = apart = f"{name}@{label}"
                scales[apart] = scale
                why = "was judged against that run's own baseline" if is_pairwise else "has another scale"
                flags.append(f"In {label}, '{name}' {why}, so it is kept apart as '{apart}'.")
                continue
            scales[name] = first._replace(low=min(first.low, scale.low), high=max(first.high, scale.high))
            if changed:
                changed_judges.append(name)
                flags.insert(
                    0,
                    f"THE JUDGE CHANGED: '{name}' has another {some(changed)} in {label}. A difference may come "
                    "from the judge and not from the prompt. Rescore one run with the other's scorers.",
                )
    return names


def _kept_rows(table: str, frame: pd.DataFrame, variants: Mapping[str, str]) -> pd.DataFrame:
    """The rows to merge. A duplicate variant is left out, but its calls were paid for, so they are kept."""
    if table == "cases":
        return frame
    is_kept = frame["variant"].isin(variants)
    if table == "calls":
        return frame.assign(purpose=frame["purpose"].mask(~is_kept & (frame["purpose"] == "run"), "repeated"))
    return frame[is_kept]


def merge(runs: Mapping[str, RunData]) -> RunData:
    """`runs` are by label, oldest first. Variants that share a name become `name@label`, but for the baseline.

    `info.flags` holds what a reader must be told about the differences between the runs.
    """
    first = next(iter(runs.values()))
    if len(runs) == 1:
        return first
    flags: list[str] = []
    changed_judges: list[str] = []
    scales: dict[str, Scale] = {}
    variants: dict[str, Any] = {}
    cases, scorers = _case_names(runs, flags), _scorer_names(runs, scales, flags, changed_judges)
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in ALWAYS_WRITTEN}
    labels = []
    for (label, data), variant_names in zip(runs.items(), _variant_names(runs, bool(flags)).values(), strict=True):
        variants |= {
            variant_names[name]: variant for name, variant in data.info.suite.variants.items() if name in variant_names
        }
        for table, frames in parts.items():
            frame = _kept_rows(table, data[table], variant_names)
            for column, names in (("case_id", cases[label]), ("variant", variant_names), ("scorer", scorers[label])):
                if names and column in frame:
                    frame = frame.assign(
                        **{column: frame[column].map(names).fillna(frame[column]).astype(text_dtype())}
                    )
            frames.append(frame)
        labels += [
            each._replace(
                case_id=cases[label].get(each.case_id, each.case_id),
                variant=variant_names.get(each.variant, each.variant),
                scorer=scorers[label].get(scorer := each.scorer or main_judge(data), scorer),
            )
            for each in data.labels
        ]
        if data.info.status not in storage.ALL_TRIED:
            flags.append(f"The run {label} is not finished ({data.info.status}).")
        if data.info.early_stop and data.info.early_stop.stopped:
            flags.append(f"The run {label} stopped early on a clear result, which tends to overstate that result.")
    if not any(all(name in data.scales for data in runs.values()) for name in scales):
        listing = "; ".join(f"{label} has {some(list(data.scales))}" for label, data in runs.items())
        raise EvalkitError(f"the sources share no scorer: {listing}.")
    tables = {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}
    tables["cases"] = tables["cases"].astype(text_dtype()).groupby("case_id", sort=False).last().reset_index()
    shared_first = sorted(scales, key=lambda name: -sum(name in data.scales for data in runs.values()))
    described = {name: scorer for data in runs.values() for name, scorer in data.info.suite.scorers.items()}
    suite = SuiteInfo(name=first.info.suite.name, task=first.info.suite.task, variants=variants, scorers=described)
    ordered_scales = {name: scales[name] for name in shared_first}
    held_out = {cases[label].get(case, case) for label, data in runs.items() for case in data.info.held_out}
    info = RunInfo(suite=suite, scales=ordered_scales, sources=list(runs), flags=flags, held_out=sorted(held_out))
    info.changed_judges = changed_judges
    info.warnings = list(dict.fromkeys(warning for data in runs.values() for warning in data.info.warnings))
    merged = RunData(info, tables, labels=labels)
    case_files = {
        cases[label].get(case, case): files
        for label, data in runs.items()
        for case, files in files_by_case(data).items()
    }
    add_files(merged, case_files)
    return merged
