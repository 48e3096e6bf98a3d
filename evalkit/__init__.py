"""Is the edited prompt better or worse? A verdict that can be trusted, for the least money."""

import importlib
from typing import TYPE_CHECKING, Any

# Names are imported when first used, which keeps `import evalkit` and `evalkit --help` quick.
_HOMES = {
    "analysis.gate": ["Gate"],
    "errors": ["EvalkitError"],
    "models": ["Model"],
    "results": ["Comparison", "Run", "compare", "load"],
    "results.history": ["history"],
    "results.selection": ["select"],
    "scorers.cascade": ["Cascade"],
    "scorers.checks": ["Checks"],
    "scorers.entails": ["Entails"],
    "scorers.function": ["FunctionScorer"],
    "scorers.grounded": ["Grounded"],
    "scorers.judge": ["Judge"],
    "scorers.pairwise": ["Pairwise"],
    "scorers.rules": ["Contains", "Equals", "Json", "Length", "Regex"],
    "scorers.tool_call": ["ToolCall"],
    "suite": ["Suite"],
    "variants.column": ["Column"],
    "variants.correct": ["Correct"],
    "variants.function": ["Function"],
    "variants.prompt": ["Prompt"],
    "variants.same_as": ["SameAs"],
}
__all__ = [
    "Cascade",
    "Checks",
    "Column",
    "Comparison",
    "Contains",
    "Correct",
    "Entails",
    "Equals",
    "EvalkitError",
    "Function",
    "FunctionScorer",
    "Gate",
    "Grounded",
    "Json",
    "Judge",
    "Length",
    "Model",
    "Pairwise",
    "Prompt",
    "Regex",
    "Run",
    "SameAs",
    "Suite",
    "ToolCall",
    "compare",
    "history",
    "load",
    "select",
]

if TYPE_CHECKING:
    from evalkit.analysis.gate import Gate
    from evalkit.errors import EvalkitError
    from evalkit.models import Model
    from evalkit.results import Comparison, Run, compare, load
    from evalkit.results.history import history
    from evalkit.results.selection import select
    from evalkit.scorers.cascade import Cascade
    from evalkit.scorers.checks import Checks
    from evalkit.scorers.entails import Entails
    from evalkit.scorers.function import FunctionScorer
    from evalkit.scorers.grounded import Grounded
    from evalkit.scorers.judge import Judge
    from evalkit.scorers.pairwise import Pairwise
    from evalkit.scorers.rules import Contains, Equals, Json, Length, Regex
    from evalkit.scorers.tool_call import ToolCall
    from evalkit.suite import Suite
    from evalkit.variants.column import Column
    from evalkit.variants.correct import Correct
    from evalkit.variants.function import Function
    from evalkit.variants.prompt import Prompt
    from evalkit.variants.same_as import SameAs
else:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"evalkit.{home}"), name)
        raise AttributeError(f"module 'evalkit' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
