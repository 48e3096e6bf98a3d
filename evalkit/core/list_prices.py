"""The providers' list prices, from the genai-prices table."""

import functools
import math
import time
from typing import Any

STANDARD_TIER = "default"
_SIZE_STEP = 1000  # Every price tier in the table starts at a whole thousand of input tokens.


def listed_rates(
    name: str, input_tokens: int, address: str | None = None, batch: bool = False, tier: str = STANDARD_TIER
) -> list[float] | None:
    """Dollars a token for input, output, cache reads and cache writes, in a request of this size."""
    size = math.ceil(max(input_tokens, 1) / _SIZE_STEP) * _SIZE_STEP
    return _look_up(name, address, batch, tier, size, int(time.time() // 60))


@functools.lru_cache(maxsize=4096)
def _look_up(name: str, address: str | None, batch: bool, tier: str, size: int, _minute: int) -> list[float] | None:
    """A look-up is slow, so rates are kept for as long as they cannot change: one size step, and one minute."""
    import genai_prices

    batch = batch or (tier == "flex" and "gemini" in name)  # The table lacks this rate, which is that of a batch.
    context: Any = {"processing": "batch"} if batch else {"service_tier": tier}
    # The table matches loosely: a self-hosted `deepseek-r1:8b` would get the hosted model's price.
    hosts = [address] if ":" in name and not name.startswith("ft:") else [address, None]
    for host in hosts:

        def price(host: str | None = host, **tokens: int) -> float:
            usage = genai_prices.Usage(input_tokens=size, **tokens)
            calculation = genai_prices.calc_price(usage, name, provider_api_url=host, price_context=context)
            return float(calculation.total_price)

        try:
            plain = price()
            totals = [plain, price(output_tokens=size) - plain]
            totals += [price(cache_read_tokens=size), price(cache_write_tokens=size)]
        except LookupError:
            continue
        return [total / size for total in totals]
    return None
