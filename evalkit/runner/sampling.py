"""Fresh samples of a plan's cases, for the gate's rechecks and for features that ask again."""

from dataclasses import replace

from evalkit.runner.plan import Plan
from evalkit.variants.variation import varied


def with_variations(plan: Plan) -> Plan:
    """The plan with a neutral variation of every prompt, chosen by each unit's `sample` and the run's seed.

    Give samples stable names, so that running again is free and cannot reroll a decision.
    """
    variants = {name: varied(variant, plan.settings.seed) for name, variant in plan.variants.items()}
    return replace(plan, variants=variants)


def is_greedy_local(plan: Plan) -> bool:
    """Whether every model would answer the same request the same way, so that the run's own replies will do."""
    return all(model.backend == "local" and not model.temperature for model in plan.models())
