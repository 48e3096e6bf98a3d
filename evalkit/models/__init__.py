"""The one client to any model: cache, budget, prices and ledger."""

from evalkit.core.transcript import Message
from evalkit.models.client import BoundClient, Client
from evalkit.models.forecast import Forecast, rehearse
from evalkit.models.model import Model, ModelRef, OptionalModelRef
from evalkit.models.request import Reply, Request, Usage
from evalkit.models.scope import Scope

# What a job is given. The first makes its calls, and the second only lists them.
Asker = BoundClient | Forecast
