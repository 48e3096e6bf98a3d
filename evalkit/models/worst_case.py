"""The most that a call can cost, from its model's price and from what that model's replies have shown."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from evalkit.core.errors import EvalkitError
from evalkit.models import prices
from evalkit.models.forecast import Planned
from evalkit.models.request import Reply, Request
from evalkit.models.token_limit import TokenLimit

FIRST_LIMIT = 4096  # Tokens, until one of the model's replies has been seen.
_LOWEST_LIMIT = 1024
_FIRST_GUESS = 250  # The tokens of a usual reply.
_OVER_LONGEST = 4
_OVER_USUAL = 6
_SHARE_OF_ONE_CALL = 0.04  # Of the cap. A call that times out costs its whole reserve, which is why that is kept small.
_HEADROOM = 1.5  # Over the most expensive reply seen.
_BYTES_PER_TOKEN = 5
_FRAME_TOKENS = 16  # What a chat template adds beyond the request's own bytes.


@dataclass
class _Seen:
    """What the replies of one model have shown."""

    replies: int = 0
    output: int = 0
    longest: int = 0
    usd: float = 0.0
    hidden_input: int = 0  # Tokens that a gateway adds to the prompt.
    markup: float = 1.0  # The charge as a multiple of the model's price.
    free_call_usd: float = 0.0  # The most that a gateway has charged for a model whose price is 0.

    @property
    def usual(self) -> int:
        return self.output // self.replies if self.replies else _FIRST_GUESS


class WorstCases:
    """`cap` is the lowest of the run's budgets. Without one, nothing is set aside, so every worst case is 0."""

    def __init__(self, cap: float | None) -> None:
        self.cap = cap
        self.has_lost_a_reserve = False
        self._seen: dict[str, _Seen] = defaultdict(_Seen)  # By the name of the model.

    def token_limit(self, request: Request) -> TokenLimit | None:
        """None where a reply's cost is bounded without one.

        A cut reply is paid for in vain, so the limit is generous, until a call of unknown cost has taken its reserve.
        """
        model = request.model
        if self.cap is None or model.max_tokens or request.task != "chat" or not (price := self.of_token(request)):
            return None
        seen = self._seen[model.model]
        # A batch's limit does not fall, as each command that resumes it must reserve as much as was ordered.
        lowest = _LOWEST_LIMIT if seen.replies and model.backend == "live" else FIRST_LIMIT
        generous = 0 if self.has_lost_a_reserve else int(self.cap * _SHARE_OF_ONE_CALL / price)
        modest = max(generous, _OVER_USUAL * seen.usual)
        return TokenLimit(min(max(lowest, _OVER_LONGEST * seen.longest), max(modest, _FIRST_GUESS)))

    def of_token(self, request: Request) -> float:
        return self.of_call(request, 1) - self.of_call(request, 0)

    def of_call(self, request: Request, tokens: int) -> float:
        """The most that the request can cost with a reply of so many tokens."""
        model = request.model
        if self.cap is None or model.backend == "local":
            return 0.0
        seen = self._seen[model.model]
        amount = prices.ceiling(model, request.size + _FRAME_TOKENS + seen.hidden_input, tokens)
        if amount is None:
            raise EvalkitError(
                f"a budget cannot be kept, because the price of '{model.model}' is unknown. Give that model "
                "price: {input: ..., output: ...} in USD per million tokens (0 if it is free)."
            )
        return amount * seen.markup or seen.free_call_usd * _HEADROOM

    def observe(self, request: Request, reply: Reply) -> None:
        """Learn from a reply, so that later worst cases cover what this model really uses and charges."""
        if self.cap is None:
            return
        seen = self._seen[request.model.model]
        if reply.usage is not None:
            seen.replies += 1
            seen.output += reply.usage.output
            seen.usd += reply.cost_usd or 0
            seen.longest = max(seen.longest, reply.usage.output)
            seen.hidden_input = max(seen.hidden_input, reply.usage.input - request.size)
        if not reply.cost_usd:
            return
        # A gateway's fee, or a more expensive service tier than was asked for, raises the price.
        if reply.usage is None:
            listed = prices.ceiling(request.model, request.size, request.max_tokens or 0)
        else:
            listed = prices.cost(request.model, reply.usage, reply.batch)
        if listed:
            seen.markup = max(seen.markup, reply.cost_usd / listed)
        else:
            seen.free_call_usd = max(seen.free_call_usd, reply.cost_usd)

    def of_unit(self, calls: Iterable[Planned]) -> tuple[float, float]:
        """A unit's worst case, and the least with which it is worth starting once nothing else runs."""
        worst = likely = 0.0
        slack = 0.0  # A call reserves more than it costs, so the last one needs some room.
        for call in {call.key: call for call in calls}.values():
            # The longest possible conversation could exceed any budget, so we reserve for one of the usual length.
            # Each further step reserves its own cost.
            count, seen = max(call.likely, 1), self._seen[call.request.model.model]
            limit = self.token_limit(call.request)
            usual = self.of_call(call.request, self._usual(call))
            worst += count * (self.of_call(call.request, limit.wanted) if limit else usual)
            mean = seen.usd / seen.replies if limit and seen.replies else self._likely(call, usual)
            likely += count * mean
            slack = max(slack, usual - mean)
        return worst, min(worst, likely + slack)

    def _likely(self, call: Planned, most: float) -> float:
        """A live call gives back at once what a roomy `max_tokens` reserved in vain. A batch holds it all."""
        model = call.request.model
        if model.backend != "live":
            return most
        return min(most, self.of_call(call.request, _OVER_LONGEST * self._seen[model.model].usual))

    def usual_length(self, call: Planned) -> int:
        return self._usual(call) * _BYTES_PER_TOKEN

    def _usual(self, call: Planned) -> int:
        model = call.request.model
        return model.max_tokens or self._seen[model.model].usual
