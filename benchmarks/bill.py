"""Simulations of the bill, against scripted servers. No provider is called.

python benchmarks/bill.py prefix
python benchmarks/bill.py cap [TRIALS] [CAP] [SHARE OF TIMEOUTS]
"""

import asyncio
import contextlib
import io
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import httpx2
import openai

import evalkit as ek

from billing import LONG_PROMPT, HeavyTail, PromptCache
from server import PRICE, Call, Server


def questions(count, topic=""):
    return [{"case_id": f"c{n}", "input": f"How does my parcel{topic} of class {n} travel?"} for n in range(count)]


def prefix(server):
    """A prompt of 3,000 tokens, 50 cases with short answers, two variants and a judge."""
    prompts = {"v1": LONG_PROMPT, "v2": f"{LONG_PROMPT}Be brief."}
    suite = ek.Suite(
        cases=questions(50),
        variants={name: {"model": "gpt-6-luna", "system": prompt} for name, prompt in prompts.items()},
        scorers={"quality": {"type": "judge", "model": "gpt-6.2-sol"}},
    )
    first = suite.estimate()
    server.respond = provider = PromptCache()
    suite.run()
    later = suite.estimate(cache=False).cost_usd
    print(f"billed ${provider.billed:.4f}; the same calls with no marks ${provider.unmarked:.4f}")
    short, long = first.cost_range_usd
    print(f"estimated ${first.cost_usd:.4f} (${short:.4f} to ${long:.4f}) with guessed reply lengths")
    print(f"estimated ${later:.4f} with observed ones")


def trial(server, seed, cap, hanging):
    """Two runs at once under one daily cap. Gives its shares: billed, for scored pairs, and for uncut replies."""
    from evalkit.runner.session import Options, Session
    from evalkit.runner.units import make_units

    provider = HeavyTail(seed, PRICE, hanging)

    async def respond(request):
        raw = provider(Call(json.loads(request.content)))
        await asyncio.sleep(0.005)
        if not raw.status:  # The timeout comes at once, so that a busy machine causes no others.
            raise httpx2.ReadTimeout("no reply")
        return httpx2.Response(200, json=raw.body)

    client = openai.AsyncOpenAI(
        base_url=server.url, http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    )
    models = {name: {"model": name, "price": PRICE, "client": client} for name in ("bot", "grader")}

    def run(topic):
        plan = ek.Suite(
            cases=questions(round(cap * 120), topic),
            models=models,
            variants={"v1": {"model": "bot", "system": "One."}, "v2": {"model": "bot", "system": "Two."}},
            scorers={"quality": {"type": "judge", "model": "grader"}},
            run={"daily_budget_usd": cap},
        )._plan()
        units = make_units(plan)
        with Session(plan.scope, plan.settings, Options(f"{seed}.db")) as session:  # A run, less its report.
            session.run_units(plan, units)
        unscored = {unit.case["case_id"] for unit in units if not unit.done or unit.failures}
        calls = [call for call in session.client.calls if call["case_id"] not in unscored and call["billed_usd"]]
        return calls

    with ThreadPoolExecutor() as pool:
        calls = [call for calls in pool.map(run, [" here", " there"]) for call in calls]
    used = [call for call in calls if not call["error"]]
    return provider.billed / cap, *(sum(call["billed_usd"] for call in some) / cap for some in (calls, used))


def cap(server, trials="200", usd="0.25", hanging="0.01"):
    report([trial(server, seed, float(usd), float(hanging)) for seed in range(int(trials))])


def report(trials):
    billed, scored, uncut = zip(*trials, strict=True)
    print(f"{len(trials)} trials: {sum(share > 1 for share in billed)} passed the cap; the most was {max(billed):.1%}")
    for name, shares in (("scored pairs", scored), ("their uncut replies", uncut)):
        enough = sum(share >= 0.85 for share in shares)
        print(f"{name}: mean {statistics.mean(shares):.1%}, least {min(shares):.1%}, 85% or more in {enough} trials")


if __name__ == "__main__":
    scripted = Server()
    os.environ.update(OPENAI_BASE_URL=scripted.url, OPENAI_API_KEY="none")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stderr(io.StringIO()):
        {"prefix": prefix, "cap": cap}[sys.argv[1]](scripted, *sys.argv[2:])
