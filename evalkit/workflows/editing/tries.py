"""The editing loop. Each try is a run of its own, so numbers and counts outlive the notebook's kernel."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from evalkit.analysis.compare import Paired
from evalkit.analysis.merge import differing, merge, settings
from evalkit.core.errors import EvalkitError, located, suggest
from evalkit.core.text import digest, notify, some
from evalkit.data import storage
from evalkit.data.cases import Selection, choose
from evalkit.data.storage import RunData
from evalkit.data.storage.run_info import TryRecord
from evalkit.models import Model
from evalkit.runner.plan import Plan
from evalkit.runner.run import run_plan
from evalkit.runner.session import Options
from evalkit.runner.units import make_units
from evalkit.variants import BuiltInVariant
from evalkit.variants.prompt import Prompt
from evalkit.variants.same_as import SameAs
from evalkit.variants.tools import Tool, bind_tool
from evalkit.workflows.editing.past import EarlierRuns


def _most_tries(plan: Plan, past: EarlierRuns, version: str) -> int:
    """The most versions that any one of the plan's cases has seen."""
    case_ids = {case["case_id"] for case in plan.cases}
    case_versions = {(case, version) for case in case_ids}
    for run, record in past.tries:
        case_versions |= {(case, record.version) for case in case_ids.intersection(run.tried_cases.to_pylist())}
    return max(Counter(case for case, _ in case_versions).values())


def _working_prompt(plan: Plan) -> Prompt | None:
    """The suite's first prompt as today's files have it, even where the baseline is that prompt at a git ref."""
    name = next((name for name, variant in plan.variants.items() if isinstance(variant, Prompt)), None)
    if name is None:
        return None
    source = plan.scope.variants[name]
    today = plan.variants.get(source.same_as) if isinstance(source, SameAs) else None
    return next(variant for variant in (today, plan.variants[name]) if isinstance(variant, Prompt))


def setting_hashes(settings_by_key: dict[str, Any]) -> dict[str, str]:
    return {key: digest(value)[:12] for key, value in settings_by_key.items()}


def _edited(plan: Plan, edit: dict[str, Any]) -> Prompt:
    """The suite's first prompt, with the keys of `edit` changed in it or in its model."""
    original = _working_prompt(plan)
    if not edit:
        raise EvalkitError("give what to change, such as system=.")
    if original is None and "model" not in edit:
        raise EvalkitError("the suite has no prompt variant to start from, so give model= too.")
    model_keys = {key: edit[key] for key in edit.keys() & Model.model_fields.keys() - {"model"}}
    prompt_keys = {key: value for key, value in edit.items() if key not in model_keys}
    if original and isinstance(model_name := prompt_keys.get("model"), str) and model_name not in plan.scope.models:
        # Another model at the same address.
        model_keys = {"model": prompt_keys.pop("model"), "price": None} | model_keys
    keys: dict[str, Any] = {"model": original.model} | prompt_keys if original else prompt_keys
    edited = Prompt(**keys).bind(plan.scope)
    if original is not None:
        replaced = {key.removesuffix("_file") for key in prompt_keys}
        # A prompt file may give all three of these.
        replaced |= {key for key in ("system", "user", "messages") if getattr(edited, key)}
        update = {key: value for key, value in edited if key.removesuffix("_file") in replaced}
        edited = original.model_copy(update=update)
    if model_keys:
        edited = edited.model_copy(update={"model": Model(**dict(edited.model) | model_keys)})
    return edited


def _regressions(plan: Plan, past: EarlierRuns) -> list[str]:
    runs = [run for run in past.runs if run.baseline == past.baseline]
    if not runs:
        raise EvalkitError('only="regressions" needs an earlier run or try, and this suite has none.')
    latest = runs[-1].folder
    regressed = set(Paired(storage.read(latest)).changed(-1)["case_id"]) & {case["case_id"] for case in plan.cases}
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


def _version_name(plan: Plan, past: EarlierRuns, variant: Prompt) -> str:
    """The next free number. The same edit again, say on more cases, keeps its number and is no further try."""
    for name, description in past.versions.items():
        if name not in plan.variants and settings(description) == settings(variant.describe()):
            return name
    names = {*plan.variants, *(name for run in past.runs for name in run.info.suite.variants)}
    numbers = [int(name[1:]) for name in names if re.fullmatch(r"v\d{1,9}", name)]
    return f"v{max([len(plan.variants), *numbers]) + 1}"


def _held_out_count(plan: Plan) -> int | None:
    return None if plan.holdout is None else len(plan.held_out)


def _compare_with_previous(earlier: RunData, data: RunData, version: str, held_out: frozenset[str]) -> Paired | None:
    """None where the two share no score that can be paired."""
    shared_scorers = [name for name, scale in data.scales.items() if name in earlier.scales and scale.unit == "answer"]
    if not shared_scorers:
        return None
    earlier_version = earlier.variants[-1]
    earlier.info.held_out = sorted(held_out)  # That try may be older than the holdout.
    merged = merge({earlier_version: earlier.visible(), version: data})
    merged.info.scales = {name: merged.info.scales[name] for name in shared_scorers}
    return Paired(merged, earlier_version, [version])


def _beside_baseline(plan: Plan, variant: BuiltInVariant, record: TryRecord) -> Plan:
    baseline = next(iter(plan.variants))
    variants = {baseline: plan.variants[baseline], record.version: variant}
    run_info = plan.run_info | {"try": record}
    return replace(plan, variants=variants, run_info=run_info, used_columns=plan.variables)


def try_edit(
    plan: Plan, options: Options, edit: dict[str, Any], note: str | None, only: Selection | None
) -> tuple[RunData, Paired | None]:
    """The stored try, and its comparison with the previous one."""
    past = EarlierRuns(plan)
    with located("try_edit"):
        variant = _edited(plan, edit)
    wants_regressions = isinstance(only, str) and only == "regressions"
    picked = wants_regressions or getattr(only, "holds_failed_cases", False)  # As a pattern does.
    if wants_regressions:
        only = _regressions(plan.visible(), past)
    plan = plan.visible() if only is None else _select_cases(plan, only)
    version = _version_name(plan, past, variant)
    original = _working_prompt(plan)
    record = TryRecord(
        version=version,
        note=note,
        tries=_most_tries(plan, past, version),
        picked=picked,
        held_out=_held_out_count(plan),
        started_from=setting_hashes(settings(original.describe())) if original else None,
    )
    data = run_plan(_beside_baseline(plan, variant, record), options)
    previous = past.last_try(other_than=version)
    if previous is None:
        return data, None
    return data, _compare_with_previous(storage.read(previous.folder), data, version, plan.held_out)


def find_version(plan: Plan, past: EarlierRuns, version: str | int | None) -> tuple[str, BuiltInVariant]:
    """A tried version, by default the last, or one of the suite's own variants, with its name."""
    if version is None:
        latest = past.last_try()
        if latest is None or latest.record is None:
            raise EvalkitError(
                "nothing has been tried yet against this baseline. Call try_edit first, or name a version."
            )
        version = latest.record.version
    name = f"v{version}" if isinstance(version, int) else version
    tried, suite_variants = past.versions, list(plan.variants)[1:]
    if name in suite_variants:
        return name, plan.variants[name]
    if name in tried and name not in plan.variants:
        with located(name):
            return name, _stored_prompt(plan, past, name)
    raise EvalkitError(f"there is no version '{name}'. {suggest(name, [*suite_variants, *tried])}")


def _stored_prompt(plan: Plan, past: EarlierRuns, version: str) -> Prompt:
    run = [run for run, record in past.tries if record.version == version][-1]
    baseline, tried = run.info.suite.variants.values()
    keys = {key: value for key, value in tried.items() if key != "kind"}
    original = _working_prompt(plan)
    today = original.describe() if original else {}
    keys["model"] = _up_to_date(tried["model"], baseline.get("model", {}), today.get("model", {}))
    keys["tools"] = _with_functions(plan, tried.get("tools", []))
    return Prompt(**keys)


def _up_to_date(tried: dict[str, Any], baseline: dict[str, Any], today: dict[str, Any]) -> dict[str, Any]:
    """A model's price, timeout and the like change no answer. They follow the suite, unless the try set them."""
    if any(tried.get(key) != today.get(key) for key in ("model", "provider", "base_url")):
        return tried
    incidental = [key for key in differing(baseline, today) if not settings({key: today.get(key)})]
    keys = tried | {key: today.get(key) for key in incidental if tried.get(key) == baseline.get(key)}
    return {key: value for key, value in keys.items() if value is not None}


def _with_functions(plan: Plan, tools: list[Tool]) -> list[Tool]:
    """A run stores only the name of a tool's function. It is found among the suite's tools, or else imported."""
    prompts = [variant for variant in plan.variants.values() if isinstance(variant, Prompt)]
    suite_tools = {
        digest(description): tool
        for prompt in prompts
        for description, tool in zip(prompt.describe().get("tools", []), prompt.bound_tools(), strict=True)
    }
    with located("tools"):
        return [suite_tools.get(digest(tool)) or bind_tool(tool, plan.scope) for tool in tools]


def confirm(plan: Plan, options: Options, version: str | int | None) -> RunData:
    past = EarlierRuns(plan)
    name, variant = find_version(plan, past, version)
    notes = [record.note for _, record in past.tries if record.version == name and record.note]
    earlier_uses = sum(not plan.held_out.isdisjoint(run.dataset.ids) for run, _ in past.confirmations)
    tried_cases = {case_id for run, _ in past.tries for case_id in run.tried_cases.to_pylist()}
    record = TryRecord(
        version=name,
        note=notes[-1] if notes else None,
        tries=_most_tries(plan, past, name),
        confirmation=len(past.confirmations) + 1,
        held_out=_held_out_count(plan),
        holdout_uses=earlier_uses + bool(plan.held_out),
        held_out_tried=len(plan.held_out & tried_cases),
    )
    plan = _beside_baseline(plan, variant, record)
    plan = replace(
        plan,
        settings=plan.settings.model_copy(update={"stop_early": False}),
        run_info=plan.run_info | {"decided_on_held_out": bool(plan.held_out)},
    )
    # The samples change only when a confirmation of this version ends. So one that was cut short resumes from the
    # cache, whatever has been run since, and a second one is fresh.
    salt = digest([name, [run.info.created for run, earlier in past.confirmations if earlier.version == name]])[:12]
    return run_plan(plan, options, units=make_units(plan, f"confirm-{salt}-"))
