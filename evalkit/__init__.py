"""Do I ship the edited prompt? A decision that can be trusted, for the least money."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Each name is imported when first used, which keeps `import evalkit` and `evalkit --help` quick.
_MODULES = {
    "Decision": "evalkit.analysis.decision.decision",
    "Gate": "evalkit.analysis.decision.rules",
    "Comparison": "evalkit.api.comparison",
    "compare": "evalkit.api.comparison",
    "Run": "evalkit.api.run",
    "load": "evalkit.api.run",
    "Suite": "evalkit.api.suite",
    "Answer": "evalkit.core.answer",
    "Case": "evalkit.core.case",
    "EvalkitError": "evalkit.core.errors",
    "Model": "evalkit.models",
    "Estimate": "evalkit.runner.estimate",
    "Cascade": "evalkit.scorers.cascade",
    "Checks": "evalkit.scorers.checks",
    "Classification": "evalkit.scorers.classification",
    "Entails": "evalkit.scorers.entails",
    "Fields": "evalkit.scorers.extraction.fields",
    "Number": "evalkit.scorers.extraction.number",
    "FunctionScorer": "evalkit.scorers.function",
    "Grounded": "evalkit.scorers.grounded.scorer",
    "Judge": "evalkit.scorers.judge",
    "Pairwise": "evalkit.scorers.pairwise",
    "Contains": "evalkit.scorers.rules",
    "Equals": "evalkit.scorers.rules",
    "Json": "evalkit.scorers.rules",
    "Length": "evalkit.scorers.rules",
    "Regex": "evalkit.scorers.rules",
    "Score": "evalkit.scorers.scorer",
    "Scorer": "evalkit.scorers.scorer",
    "Similar": "evalkit.scorers.similar",
    "ToolCall": "evalkit.scorers.tool_call",
    "Column": "evalkit.variants.column",
    "Correct": "evalkit.variants.correct",
    "Function": "evalkit.variants.function",
    "Prompt": "evalkit.variants.prompt",
    "SameAs": "evalkit.variants.same_as",
    "Variant": "evalkit.variants.variant",
    "collect": "evalkit.workflows.collect.collect",
    "History": "evalkit.workflows.editing.history",
    "history": "evalkit.workflows.editing.history",
    "select": "evalkit.workflows.selection.select",
}

if TYPE_CHECKING:  # The same names again, for editors and type checkers.
    from evalkit.analysis.decision.decision import Decision as Decision
    from evalkit.analysis.decision.rules import Gate as Gate
    from evalkit.api.comparison import Comparison as Comparison
    from evalkit.api.comparison import compare as compare
    from evalkit.api.run import Run as Run
    from evalkit.api.run import load as load
    from evalkit.api.suite import Suite as Suite
    from evalkit.core.answer import Answer as Answer
    from evalkit.core.case import Case as Case
    from evalkit.core.errors import EvalkitError as EvalkitError
    from evalkit.models import Model as Model
    from evalkit.runner.estimate import Estimate as Estimate
    from evalkit.scorers.cascade import Cascade as Cascade
    from evalkit.scorers.checks import Checks as Checks
    from evalkit.scorers.classification import Classification as Classification
    from evalkit.scorers.entails import Entails as Entails
    from evalkit.scorers.extraction.fields import Fields as Fields
    from evalkit.scorers.extraction.number import Number as Number
    from evalkit.scorers.function import FunctionScorer as FunctionScorer
    from evalkit.scorers.grounded.scorer import Grounded as Grounded
    from evalkit.scorers.judge import Judge as Judge
    from evalkit.scorers.pairwise import Pairwise as Pairwise
    from evalkit.scorers.rules import Contains as Contains
    from evalkit.scorers.rules import Equals as Equals
    from evalkit.scorers.rules import Json as Json
    from evalkit.scorers.rules import Length as Length
    from evalkit.scorers.rules import Regex as Regex
    from evalkit.scorers.scorer import Score as Score
    from evalkit.scorers.scorer import Scorer as Scorer
    from evalkit.scorers.similar import Similar as Similar
    from evalkit.scorers.tool_call import ToolCall as ToolCall
    from evalkit.variants.column import Column as Column
    from evalkit.variants.correct import Correct as Correct
    from evalkit.variants.function import Function as Function
    from evalkit.variants.prompt import Prompt as Prompt
    from evalkit.variants.same_as import SameAs as SameAs
    from evalkit.variants.variant import Variant as Variant
    from evalkit.workflows.collect.collect import collect as collect
    from evalkit.workflows.editing.history import History as History
    from evalkit.workflows.editing.history import history as history
    from evalkit.workflows.selection.select import select as select

    __version__: str
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            from importlib.metadata import version

            return version("prompt-evalkit")
        if name not in _MODULES:
            raise AttributeError(f"module 'evalkit' has no attribute '{name}'")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
