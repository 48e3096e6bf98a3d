"""The one client to any model: cache, budget, prices and ledger."""

from evalkit.core.transcript import Message
from evalkit.models.client import BoundClient, Client
from evalkit.models.forecast import Forecast
from evalkit.models.model import Model, ModelRef, OptionalModelRef, Scope
from evalkit.models.request import Reply, Request, Usage

__all__ = [
    "BoundClient",
    "Client",
    "Forecast",
    "Message",
    "Model",
    "ModelRef",
    "OptionalModelRef",
    "Reply",
    "Request",
    "Scope",
    "Usage",
]
