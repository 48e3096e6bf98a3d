"""Whole processes against a bare aiohttp loop, as ratios taken in one run.

    python benchmarks/speed.py [small] [large] [start] [compare]

The workload is 500 cases x 2 prompts, each generated and judged: 2,000 calls at 50 ms, 64 at a time.
`large` is ten times that. The server is scripted and runs in a process of its own.
The baseline mostly waits and evalkit mostly computes, so the ratios hold only with two cores free.
"""

import asyncio
import compileall
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

AT_ONCE = 64
DELAY_S = 0.05
EVALKIT = str(Path(sys.executable).with_name("evalkit"))


def serve(descriptor):
    from aiohttp import web

    async def complete(request):
        body = await request.json()
        asked = body["messages"][0]["content"] + body["messages"][-1]["content"]
        text = f"About {asked[-60:]}: " + "An answer of ordinary length. " * 11
        if body["model"] == "gpt-6.2-sol":
            text = json.dumps({"reason": "It is right in the main, and clear.", "score": hash(asked) % 11})
        await asyncio.sleep(DELAY_S)
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": len(asked) // 4, "completion_tokens": len(text) // 4}
        return web.json_response({"object": "chat.completion", "choices": [choice], "usage": usage})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, sock=socket.socket(fileno=int(descriptor)), print=None, access_log=None)


def bare(cases):
    import aiohttp

    async def main():
        slots = asyncio.Semaphore(AT_ONCE)

        async def ask(model, system, user):
            body = {
                "model": model,
                "messages": [{"role": "system", "content": system}, {"role": "user", "content": user}],
            }
            async with slots, session.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body) as response:
                return (await response.json())["choices"][0]["message"]["content"]

        async def judged(system, case):
            return json.loads(await ask("gpt-6.2-sol", "Judge.", await ask("gpt-6-luna", system, f"Question {case}")))

        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(judged(system, case) for case in range(int(cases)) for system in ("One.", "Two.")))

    asyncio.run(main())


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def timed(*command, folder=None, exit_codes=(0,)):
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in exit_codes, command
    return Timing(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def write_workload(folder, cases):
    rows = "".join(f"c{n},Question {n},group {n % 6}\n" for n in range(cases))
    Path(folder, "cases.csv").write_text(f"id,input,category\n{rows}")
    suite = {
        "cases": "cases.csv",
        "variants": {"v1": {"model": "gpt-6-luna", "system": "One."}, "v2": {"model": "gpt-6-luna", "system": "Two."}},
        "scorers": {"quality": {"type": "judge", "model": "gpt-6.2-sol"}},
        "run": {"concurrency": AT_ONCE},
    }
    Path(folder, "suite.yaml").write_text(json.dumps(suite))


def report(name, ours, baseline):
    seconds, base = (statistics.median(run.seconds for run in runs) for runs in (ours, baseline))
    cpu, base_cpu = (statistics.median(run.cpu_seconds for run in runs) for runs in (ours, baseline))
    print(
        f"{name}: {seconds:.2f} s against {base:.2f} s, ratio {seconds / base:.2f}, "
        f"CPU {cpu:.2f} s against {base_cpu:.2f} s, {max(run.peak_megabytes for run in ours):.0f} MB",
        flush=True,
    )


def workload(cases, rounds):
    baseline, cold, cached = [], [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            write_workload(folder, cases)
            baseline.append(timed(sys.executable, __file__, "bare", str(cases)))
            cold.append(timed(EVALKIT, "run", folder=folder))
            cached.append(timed(EVALKIT, "run", folder=folder))
    report(f"{4 * cases:,} calls", cold, baseline)
    report(f"{4 * cases:,} calls, all cached", cached, baseline)


def start():
    baseline = [timed(sys.executable, "-c", "import pandas, openai") for _ in range(5)]
    report("evalkit --help", [timed(EVALKIT, "--help") for _ in range(5)], baseline)
    report("import evalkit", [timed(sys.executable, "-c", "import evalkit") for _ in range(5)], baseline)


def compare():
    import numpy as np
    import pandas as pd

    ids = np.char.add("case-", np.arange(500_000).astype(str))
    scores = np.random.default_rng(0).integers(0, 11, 1_000_000)
    table = pd.DataFrame({"case_id": np.tile(ids, 2), "variant": np.repeat(["v1", "v2"], len(ids)), "score": scores})
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("csv", "parquet"):
            path = f"{folder}/scores.{kind}"
            getattr(table, f"to_{kind}")(path, index=False)
            pivot = (
                f"import pandas; pandas.read_{kind}({path!r}).pivot(index='case_id', columns='variant', values='score')"
            )
            baseline = [timed(sys.executable, "-c", pivot) for _ in range(3)]
            report(f"compare, a million scores, {kind}", [timed(EVALKIT, "compare", path) for _ in range(3)], baseline)


def main(names):
    parts = {"small": lambda: workload(500, 5), "large": lambda: workload(5000, 3), "start": start, "compare": compare}
    compileall.compile_dir(Path(__file__).parent.parent / "evalkit", quiet=1)  # As pip does when it installs.
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", OPENAI_API_KEY="none")
        server = subprocess.Popen(
            [sys.executable, __file__, "serve", str(listener.fileno())], pass_fds=[listener.fileno()]
        )
        try:
            timed(sys.executable, __file__, "bare", "1")  # Until the server is up.
            for name in names or parts:
                parts[name]()
        finally:
            server.kill()


if __name__ == "__main__":
    roles = {"serve": serve, "bare": bare}
    roles[sys.argv[1]](sys.argv[2]) if sys.argv[1:] and sys.argv[1] in roles else main(sys.argv[1:])
