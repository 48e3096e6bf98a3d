"""The one door to any model: cache, budget, prices and ledger."""

from evalkit.models.door import Door, Llm
from evalkit.models.forecast import Forecast
from evalkit.models.model import Model, ModelRef, Scope
from evalkit.models.request import Message, Reply, Request, Usage

__all__ = ["Door", "Forecast", "Llm", "Message", "Model", "ModelRef", "Reply", "Request", "Scope", "Usage"]
