"""Scripted models that bill as providers document it: OpenAI's prompt cache, and replies of any length."""

import json
import random
import threading
import time

from server import Raw, completion, tokens, verdict

# Dollars for a million tokens of input, output and cache reads. A cache write costs 1.25 times the input.
RATES = {"gpt-6-luna": (0.10, 0.50, 0.01), "gpt-6.2-sol": (2, 10, 0.10)}
LONG_PROMPT = "".join(f"Rule {n:03}: a parcel of class {n:03} goes by road, and is insured.\n" for n in range(197))


def parts_of(call):
    for message in call.body["messages"]:
        content = message["content"]
        yield from content if isinstance(content, list) else [{"text": content}]


def short_reply(call):
    if call.model == "gpt-6.2-sol":
        return verdict(9, "The answer follows the rules of the prompt, and it is clear and brief.")
    number = hash(json.dumps(call.body["messages"])) % 10**6
    return f"That parcel goes by road and is insured, as the rules say. ({number})"


class PromptCache:
    """From 1,024 tokens, a request is written to the cache: all of it by default, and else only up to its mark.

    What is written can be read once that call has ended. `unmarked` is what the same calls cost with no marks.
    """

    def __init__(self, seconds=0.05):
        self.billed = self.unmarked = 0.0
        self.writes = 0
        self._seconds = seconds
        self._held = set()
        self._lock = threading.Lock()

    def __call__(self, call):
        texts = [part["text"] for part in parts_of(call)]
        marks = [place + 1 for place, part in enumerate(parts_of(call)) if "prompt_cache_breakpoint" in part]
        is_explicit = call.body.get("prompt_cache_options") == {"mode": "explicit"}
        prefix = "".join(texts[: max(marks, default=0)] if is_explicit else texts)
        sent, kept = len("".join(texts)) // 4, len(prefix) // 4 if len(prefix) >= 4096 else 0
        read, written = (kept, 0) if (call.model, prefix) in self._held else (0, kept)
        time.sleep(self._seconds)
        text = short_reply(call)
        usage = tokens(sent, len(text) // 4, read)
        usage["prompt_tokens_details"]["cache_write_tokens"] = written
        fresh, output, cached = (rate / 1e6 for rate in RATES[call.model])
        with self._lock:
            self._held.add((call.model, prefix))
            self.writes += written > 0
            self.billed += (sent - read + written / 4) * fresh + read * cached + len(text) // 4 * output
            self.unmarked += sent * fresh * (1.25 if sent >= 1024 else 1) + len(text) // 4 * output
        return Raw(200, completion(text, usage=usage))


class HeavyTail:
    """Replies of log-normal length, cut at the request's limit. A share never arrive, and are still billed."""

    def __init__(self, seed, price, hanging=0.0):
        self.billed = 0.0
        self._seed, self._price, self._hanging = seed, price, hanging
        self._dice = random.Random(seed)
        self._lock = threading.Lock()

    def __call__(self, call):
        is_judge = call.model == "grader"
        dice = random.Random(f"{self._seed}{call.system}{call.user}")
        wanted = round(dice.lognormvariate(0, 1) * (60 if is_judge else 200)) + 1
        written = min(wanted, call.body.get("max_tokens", wanted))
        sent = len(call.system + call.user) // 4
        with self._lock:
            self.billed += (sent * self._price["input"] + written * self._price["output"]) / 1e6
            hangs = self._dice.random() < self._hanging
        if hangs:
            return Raw(0)
        text = verdict(9) if is_judge else f"{call.system} {call.user} " + "abc " * written
        return Raw(200, completion(text, "length" if written < wanted else "stop", tokens(sent, written)))
