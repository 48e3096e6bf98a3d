"""The prompt that an edit makes, and the prompt that a version's name or result stands for."""

from dataclasses import replace
from typing import NamedTuple

from evalkit.analysis.merge import differing, settings
from evalkit.core.errors import EvalkitError, located, suggest
from evalkit.core.spec import Description
from evalkit.core.text import digest
from evalkit.data.storage import RunInfo
from evalkit.models import Model
from evalkit.runner.plan import Plan
from evalkit.variants.prompt import Prompt
from evalkit.variants.same_as import SameAs
from evalkit.variants.tools import Tool, bind_tool
from evalkit.variants.variant import Variant
from evalkit.workflows.editing.past import EarlierRuns, content_of

# A version's name or number, the run of its try or confirmation, or None for the last try.
Which = str | int | RunInfo | None


class Version(NamedTuple):
    name: str
    variant: Variant

    @property
    def content(self) -> str:
        return content_of(self.variant.describe())


def working_prompt(plan: Plan) -> Prompt | None:
    """The suite's first prompt as today's files have it, even where the baseline is that prompt at a git ref."""
    name = next((name for name, variant in plan.variants.items() if isinstance(variant, Prompt)), None)
    if name is None:
        return None
    source = plan.scope.variants[name]
    today = plan.variants.get(source.same_as) if isinstance(source, SameAs) else None
    return next(variant for variant in (today, plan.variants[name]) if isinstance(variant, Prompt))


def edited_prompt(plan: Plan, edit: Description) -> Prompt:
    """The suite's first prompt, with the keys of `edit` changed in it or in its model."""
    original = working_prompt(plan)
    if not edit:
        raise EvalkitError("give what to change, such as system=.")
    if original is None and "model" not in edit:
        raise EvalkitError("the suite has no prompt variant to start from, so give model= too.")
    model_keys = {key: edit[key] for key in edit.keys() & Model.model_fields.keys() - {"model"}}
    prompt_keys = {key: value for key, value in edit.items() if key not in model_keys}
    if original and isinstance(model_name := prompt_keys.get("model"), str) and model_name not in plan.scope.models:
        # Another model at the same address.
        model_keys = {"model": prompt_keys.pop("model"), "price": None} | model_keys
    keys: Description = {"model": original.model} | prompt_keys if original else prompt_keys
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


def find_version(plan: Plan, past: EarlierRuns, which: Which) -> Version:
    """A tried version, or one of the suite's own variants. A result stands for the very text that it tested."""
    if which is None:
        latest = past.last_try()
        if latest is None:
            raise EvalkitError(
                "nothing has been tried yet against this baseline. Call try_edit first, or name a version."
            )
        which = latest.run.info
    if isinstance(which, RunInfo):
        name = list(which.suite.variants)[-1]
        is_prompt = which.suite.variants[name]["kind"] == Prompt.kind
        return Version(name, _stored_prompt(plan, which, name)) if is_prompt else find_version(plan, past, name)
    if not isinstance(which, str | int):
        raise EvalkitError("give a version's name, such as 'v3', or the result of try_edit, confirm or propose.")
    name = f"v{which}" if isinstance(which, int) else which
    suite_variants = list(plan.variants)[1:]
    if name in suite_variants:
        return Version(name, plan.variants[name])
    if name not in past.versions or name in plan.variants:
        raise EvalkitError(f"there is no version '{name}'. {suggest(name, [*suite_variants, *past.versions])}")
    *others, run = past.versions[name].values()
    if others:
        raise EvalkitError(f"{name} is the name of several edits. Try yours again, which gives it its own number.")
    return Version(name, _stored_prompt(plan, run.info, name))


def before_promotion(plan: Plan, past: EarlierRuns, version: Version) -> Plan:
    """For a version that was promoted, the plan with the baseline that it replaced, so a notebook can run again."""
    promoted = past.promotion_of(version.content)
    if promoted is None:
        return plan
    replaced = _stored_prompt(plan, promoted.info, next(iter(promoted.info.suite.variants)))
    return replace(plan, variants=plan.variants | {next(iter(plan.variants)): replaced}, baseline_prompt=None)


def _stored_prompt(plan: Plan, run: RunInfo, name: str) -> Prompt:
    baseline, tried = next(iter(run.suite.variants.values())), run.suite.variants[name]
    keys = {key: value for key, value in tried.items() if key != "kind"}
    original = working_prompt(plan)
    today = original.describe() if original else {}
    keys["model"] = _up_to_date(tried["model"], baseline.get("model", {}), today.get("model", {}))
    with located(name):
        keys["tools"] = _with_functions(plan, tried.get("tools", []))
        return Prompt(**keys)


def _up_to_date(tried: Description, baseline: Description, today: Description) -> Description:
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
