"""The editing loop. Each try is a run of its own, so numbers and counts outlive the notebook's kernel."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from evalkit.analysis.compare import Paired
from evalkit.analysis.merge import merge
from evalkit.analysis.moves import changed
from evalkit.core.errors import EvalkitError, located
from evalkit.core.spec import Description
from evalkit.core.text import digest, notify, some
from evalkit.data import storage
from evalkit.data.holdout import Selection, choose
from evalkit.data.storage import RunData
from evalkit.data.storage.records import TryRecord
from evalkit.runner.plan import Plan
from evalkit.runner.run import run_plan
from evalkit.runner.session import Options
from evalkit.runner.units import make_units
from evalkit.variants.prompt import Prompt
from evalkit.workflows.editing.past import EarlierRuns, Result, content_of, setting_hashes
from evalkit.workflows.editing.prompts import Version, before_promotion, edited_prompt, working_prompt


def try_edit(
    plan: Plan, options: Options, edit: Description, note: str | None, only: Selection | None
) -> tuple[Paired, Paired | None]:
    """The stored try, and its comparison with the previous one."""
    past = EarlierRuns(plan)
    with located("try_edit"):
        prompt = edited_prompt(plan, edit)
    with numbered(plan, past, prompt) as version:
        plan, record = _beside_baseline(plan, past, version)
        baseline = _baseline(plan)
        wants_regressions = isinstance(only, str) and only == "regressions"
        record.picked = wants_regressions or getattr(only, "holds_failed_cases", False)  # As a pattern does.
        if wants_regressions:
            only = _regressions(plan.visible(), past)
        plan = plan.visible() if only is None else _select_cases(plan, only)
        confirmations = _confirmations(past, version, baseline)
        record.refuted = bool(confirmations) and confirmations[-1].refutes_its_try()
        record.note, record.tries = note, _most_tries(plan, past, version)
        paired = run_plan(plan, options, _folder(plan, version))
    earlier = [result for result in past.tries if result.variant != version.name and result.baseline == baseline]
    return paired, _compare_with_previous(earlier[-1], paired.data, plan.held_out) if earlier else None


def confirm(
    plan: Plan,
    options: Options,
    past: EarlierRuns,
    version: Version,
    note: str | None = None,
    proposed_from: str | None = None,
) -> Paired:
    plan, record = _beside_baseline(plan, past, version)
    if version.content == _baseline(plan):
        raise EvalkitError(f"{version.name} is the same as the baseline, so there is nothing to confirm.")
    earlier = _confirmations(past, version, _baseline(plan))
    # Confirming again repeats the same samples, from the cache, so it cannot be repeated until it passes by luck.
    repeated = earlier[-1].record.samples if earlier and options.cache is not False else None
    # New samples are named by the confirmations that have ended, so one that was cut short resumes.
    ended = [result.run.info.created for result in past.confirmations if result.variant == version.name]
    record.samples = repeated or digest([version.name, ended])[:12]
    record.confirmation = _ordinal(record.samples, past.confirmations)
    if plan.held_out:
        uses = [
            result for result in past.confirmations if result.run.dataset.table["case_id"].isin(plan.held_out).any()
        ]
        record.holdout_uses = _ordinal(record.samples, uses)
    record.held_out_tried = len(plan.held_out & set().union(*(result.run.tried_cases for result in past.tries)))
    notes = [result.record.note for result in past.results(version.content) if result.record.note]
    record.note, record.proposed_from = note or (notes[-1] if notes else None), proposed_from
    record.tries = _most_tries(plan, past, version)
    plan = replace(
        plan,
        settings=plan.settings.model_copy(update={"stop_early": False}),
        run_info=plan.run_info | {"decided_on_held_out": bool(plan.held_out)},
    )
    return run_plan(plan, options, _folder(plan, version), units=make_units(plan, f"confirm-{record.samples}-"))


@contextmanager
def numbered(plan: Plan, past: EarlierRuns, prompt: Prompt) -> Iterator[Version]:
    """The same text keeps its number. A new one takes the next, which is locked until its run is stored."""
    for name, runs in past.versions.items():
        if name not in plan.variants and list(runs) == [content_of(prompt.describe())]:
            yield Version(name, prompt)
            return
    names = {*plan.variants, *(name for run in past.runs for name in run.info.suite.variants)}
    numbers = [int(name[1:]) for name in names if re.fullmatch(r"v\d{1,9}", name)]
    for number in itertools.count(max([len(plan.variants), *numbers]) + 1):
        lock = FileLock(plan.scope.root / ".evalkit" / "locks" / f"{plan.runs_folder.name}-v{number}", blocking=False)
        try:
            held = lock.acquire()
        except Timeout:
            continue
        with held:
            stored_since = set(storage.runs_in(plan.runs_folder)).difference(past.folders)
            if not any(folder.name.endswith(f"-v{number}") for folder in stored_since):
                yield Version(f"v{number}", prompt)
                return


def _folder(plan: Plan, version: Version) -> Path:
    time = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3]
    return plan.runs_folder / re.sub(r"[^\w-]+", "-", f"{time}-{version.name[:40]}")


def _beside_baseline(plan: Plan, past: EarlierRuns, version: Version) -> tuple[Plan, TryRecord]:
    """The plan of the two, with the record that its run will store."""
    today, plan = plan, before_promotion(plan, past, version)
    working = working_prompt(plan)
    record = TryRecord(
        version=version.name,
        tries=1,
        held_out=None if plan.holdout is None else len(plan.held_out),
        kept_off=[] if plan.holdout is None else sorted(plan.held_out),
        started_from=setting_hashes(working.describe()) if working else None,
        was_promoted=plan is not today,
    )
    baseline = next(iter(plan.variants))
    variants = {baseline: plan.variants[baseline], version.name: version.variant}
    pair = replace(plan, variants=variants, run_info=plan.run_info | {"try": record}, used_columns=plan.variables)
    return pair, record


def _baseline(plan: Plan) -> str:
    return content_of(next(iter(plan.variants.values())).describe())


def _confirmations(past: EarlierRuns, version: Version, baseline: str) -> list[Result]:
    return [result for result in past.confirmations if (result.content, result.baseline) == (version.content, baseline)]


def _ordinal(samples: str, confirmations: list[Result]) -> int:
    """The number of the confirmation that has these samples. One that was only repeated counts once."""
    earlier = [result.record.samples or result.run.info.created for result in confirmations]
    return list(dict.fromkeys([*earlier, samples])).index(samples) + 1


def _most_tries(plan: Plan, past: EarlierRuns, version: Version) -> int:
    """The most versions that any one of the plan's cases has seen."""
    case_ids = {case["case_id"] for case in plan.cases}
    seen = {(case, version.content) for case in case_ids}
    for result in past.tries:
        seen |= {(case, result.content) for case in case_ids & result.run.tried_cases}
    return max(Counter(case for case, _ in seen).values())


def _regressions(plan: Plan, past: EarlierRuns) -> list[str]:
    baseline = _baseline(plan)
    runs = [run for run in past.runs if run.baseline_content == baseline]
    if not runs:
        raise EvalkitError('only="regressions" needs an earlier run or try, and this suite has none.')
    latest = runs[-1].folder
    paired = Paired(storage.read(latest))
    fallen = {fall.case_id for fall in changed(paired, -1, paired.headline)}
    regressed = fallen & {case["case_id"] for case in plan.cases}
    if not regressed:
        raise EvalkitError(f"no case regressed in the last run ({latest}). Leave out only= to try all the cases.")
    return sorted(regressed)


def _select_cases(plan: Plan, only: Selection) -> Plan:
    """The visible cases among those that `only` selects. They are a quick look, so none is rechecked."""
    cases = choose(plan.cases, only)
    is_quick_look = len(cases) < len(plan.visible().cases)
    chosen = replace(plan, cases=cases, rechecks=False, run_info=plan.run_info | {"is_quick_look": is_quick_look})
    held_out = [case["case_id"] for case in chosen.cases if case["case_id"] in plan.held_out]
    if len(held_out) == len(chosen.cases):
        raise EvalkitError(f"only: these cases are held out, so only confirm() runs them: {some(held_out)}.")
    if held_out:
        notify(f"Note: left out for being held out: {len(held_out):,} of the {len(chosen.cases):,} chosen cases.")
    return chosen.visible()


def _compare_with_previous(previous: Result, data: RunData, held_out: frozenset[str]) -> Paired | None:
    """None where the two share no score that can be paired."""
    earlier, version = storage.read(previous.run.folder), data.variants[-1]
    shared_scorers = [name for name, scale in data.scales.items() if name in earlier.scales and scale.unit == "answer"]
    if not shared_scorers:
        return None
    earlier.info.held_out = sorted(held_out)  # That try may be older than the holdout.
    merged = merge({previous.variant: earlier.visible(), version: data})
    merged.info.scales = {name: merged.info.scales[name] for name in shared_scorers}
    return Paired(merged, previous.variant, [version])
