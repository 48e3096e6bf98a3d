"""Scripted models that keep a rate limit, or go down, as providers document it."""

import threading
import time

from helpers import suite
from server import Raw, completion, error, tokens


class TokenLimit:
    """A bucket that refills evenly. As at OpenAI, a call counts as the larger of its prompt and its max_tokens."""

    def __init__(self, limit, period_s, headers="openai", retry_after=False, hidden=0, clock=time):
        self.clock = clock
        self.limit = limit
        self.rate = limit / period_s
        self.free = limit
        self.headers = headers
        self.retry_after = retry_after
        self.hidden = hidden  # Tokens that the server adds to each prompt.
        self.refusals = 0
        self.charged = 0
        self._counted_at = self.clock.monotonic()
        self._lock = threading.Lock()

    def least_seconds(self):
        return max(self.charged - self.limit, 0) / self.rate

    def __call__(self, call):
        prompt = len(call.system + call.user) // 4 + 1 + self.hidden
        charge = max(prompt, call.body.get("max_tokens") or 0)
        with self._lock:
            now = self.clock.monotonic()
            self.free = min(self.free + (now - self._counted_at) * self.rate, self.limit)
            self._counted_at = now
            if charge > self.free:
                self.refusals += 1
                wait = {"retry-after-ms": round(1000 * (charge - self.free) / self.rate) + 1}
                headers = self._headers() | (wait if self.retry_after else {})
                return error(429, "Rate limit reached", headers, type="tokens", code="rate_limit_exceeded")
            self.free -= charge
            self.charged += charge
            return Raw(200, completion("fine", usage=tokens(prompt, 2)), self._headers())

    def _headers(self):
        until_full = (self.limit - self.free) / self.rate
        fields = {"limit": self.limit, "remaining": int(self.free), "reset": f"{until_full:.3f}s"}
        if self.headers == "anthropic":
            full = self.clock.time() + until_full
            fields["reset"] = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(full)) + f".{int(full % 1 * 1000):03}Z"
            return {f"anthropic-ratelimit-tokens-{name}": value for name, value in fields.items()}
        if self.headers == "azure":
            fields["reset"] = f"{until_full:.2f}"
        return {f"x-ratelimit-{name}-tokens": value for name, value in fields.items()} if self.headers else {}


class Outage:
    """Answers `after` calls, then gives `fault` for `seconds`, then answers again."""

    def __init__(self, after, seconds, fault, respond=lambda call: "fine", clock=time):
        self.clock = clock
        self.after = after
        self.seconds = seconds
        self.fault = fault
        self.respond = respond
        self.answered = 0
        self.refusals = 0
        self._began = None
        self._lock = threading.Lock()

    def __call__(self, call):
        with self._lock:
            if self._began is None and self.answered >= self.after:
                self._began = self.clock.monotonic()
            if self._began is not None and self.clock.monotonic() - self._began < self.seconds:
                self.refusals += 1
                return self.fault
            self.answered += 1
        return self.respond(call)


def answers(count=1, concurrency=1, run=None, options=None, **model):
    """Run one prompt on `count` cases, scored by a rule."""
    variants = {"v": {"model": {"model": "bot", **model}}}
    tried = suite(count, variants=variants, scorers={"any": {"type": "length", "min": 1}}, run=run or {})
    return tried.run(concurrency=concurrency, **options or {})
