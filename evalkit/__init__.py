"""Is the edited prompt better or worse? A verdict that can be trusted, for the least money."""

import importlib
from typing import TYPE_CHECKING, Any

# Names are imported when first used, which keeps `import evalkit` and `evalkit --help` quick.
_HOMES = {
    "errors": ["EvalkitError"],
    "models": ["Model"],
    "results": ["Comparison", "Run", "compare", "load"],
    "scorers.entails": ["Entails"],
    "scorers.function": ["FunctionScorer"],
    "scorers.judge": ["Judge"],
    "scorers.rules": ["Contains", "Equals", "Json", "Length", "Regex"],
    "suite": ["Suite"],
    "variants.column": ["Column"],
    "variants.prompt": ["Prompt"],
}
__all__ = [
    "Column",
    "Comparison",
    "Contains",
    "Entails",
    "Equals",
    "EvalkitError",
    "FunctionScorer",
    "Json",
    "Judge",
    "Length",
    "Model",
    "Prompt",
    "Regex",
    "Run",
    "Suite",
    "compare",
    "load",
]

if TYPE_CHECKING:
    from evalkit.errors import EvalkitError
    from evalkit.models import Model
    from evalkit.results import Comparison, Run, compare, load
    from evalkit.scorers.entails import Entails
    from evalkit.scorers.function import FunctionScorer
    from evalkit.scorers.judge import Judge
    from evalkit.scorers.rules import Contains, Equals, Json, Length, Regex
    from evalkit.suite import Suite
    from evalkit.variants.column import Column
    from evalkit.variants.prompt import Prompt
else:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"evalkit.{home}"), name)
        raise AttributeError(f"module 'evalkit' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
