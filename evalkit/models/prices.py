"""What one call costs. An unknown price is None, never 0."""

from evalkit.core.list_prices import STANDARD_TIER, listed_rates
from evalkit.models.model import Model, Price
from evalkit.models.prefixes import is_claude
from evalkit.models.providers import is_recent_gpt
from evalkit.models.request import Usage

BATCH_DISCOUNT = 0.5
_TIER_FACTORS = {"flex": 0.5, "priority": 2}  # For a price that the user gives. The table has its own.
_CACHE_WRITE = 1.25  # Times the price of input, at OpenAI and Anthropic.
_CACHE_WRITE_1H = 2


def cost(model: Model, usage: Usage | None, batch: bool, service_tier: str | None = None) -> float | None:
    """`service_tier` is the one that served the call. Without it, the one that the model asks for counts."""
    if model.backend == "local":
        return 0.0
    price = model.price
    if price is not None and price.input == price.output == 0:
        return 0.0
    if usage is None:
        return None
    plain = usage.input - usage.cached - usage.cache_written
    counts = (plain, usage.output, usage.cached, usage.cache_written - usage.cache_written_1h, usage.cache_written_1h)
    tier = service_tier or _tier_asked_for(model)
    if price is not None:
        total = sum(count * rate for count, rate in zip(counts, _declared_rates(price), strict=True))
        return total / 1e6 * (BATCH_DISCOUNT if batch else _TIER_FACTORS.get(tier, 1))
    rates = listed_rates(model.model, usage.input, model.base_url, batch, tier)
    if rates is None:
        return None
    rates = [*rates, rates[0] * _CACHE_WRITE_1H]
    return sum(count * rate for count, rate in zip(counts, rates, strict=True))


def saving(model: Model, usage: Usage, batch: bool, service_tier: str | None = None) -> float:
    """How much less the call costs than with no prompt cache. It is negative for the call that writes the cache."""
    if not usage.cached and not usage.cache_written:
        return 0.0
    plain = cost(model, Usage(usage.input, usage.output), batch, service_tier)
    return (plain or 0) - (cost(model, usage, batch, service_tier) or 0)


def _tier_asked_for(model: Model) -> str:
    return next((str(tier) for name, tier in model.params.items() if name.endswith("service_tier")), STANDARD_TIER)


def _declared_rates(price: Price) -> list[float]:
    """For plain input, output, cache reads, cache writes, and cache writes that last an hour."""
    cached = price.input if price.cached_input is None else price.cached_input
    if price.cache_write is not None:
        return [price.input, price.output, cached, price.cache_write, price.cache_write]
    return [price.input, price.output, cached, price.input * _CACHE_WRITE, price.input * _CACHE_WRITE_1H]


def ceiling(model: Model, input_tokens: int, output_tokens: int) -> float | None:
    """The most that a call of this size can cost: its input may all be written to the provider's cache."""
    batch = model.backend == "batch"
    tier = STANDARD_TIER if _tier_asked_for(model) == "flex" else None  # The discount may be refused.
    plain = cost(model, Usage(input_tokens, output_tokens), batch, tier)
    if model.price and model.price.cache_write is None and not (is_claude(model) or is_recent_gpt(model.model)):
        return plain  # Nothing says that this model charges for writes.
    caches_for_an_hour = model.provider is not None and "'1h'" in str(model.params)
    for_an_hour = input_tokens if caches_for_an_hour else 0
    written = cost(model, Usage(input_tokens, output_tokens, 0, input_tokens, for_an_hour), batch, tier)
    return None if plain is None or written is None else max(plain, written)
