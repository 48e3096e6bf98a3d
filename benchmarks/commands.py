"""Every command, and the notebook's main calls, in processor time at two sizes.

    python benchmarks/commands.py [--cases 50 5000] [--only run report ...]

Six variants answer each case twice, at length, and a third of the cases are conversations. Each prompt has twelve
lines, and the last variant has lost the one that a fifth of the cases need. The scripted server answers at once, from
a process of its own. `growth` is the time at the larger size over that at the smaller, and `imports` is the time at
the smaller size over that of importing pandas and openai. `run` is always timed, as the rest need its folder.
The notebook's cells build on each other, so name the earlier ones too.
"""

import argparse
import compileall
import json
import os
import random
import resource
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed import EVALKIT, Timing, timed

WORDS = [start + end for start in ("re", "pay", "ship", "ac", "de", "in") for end in ("fund", "ment", "count", "al")]
WORDS += ["the", "a", "of", "your", "order", "we", "will", "can", "within", "days", "please", "after", "and", "is"]
NEEDED = "Name the refund policy."
LINES = [NEEDED, *(f"Always mention the {word} when it is asked about." for word in WORDS[:11])]
MODEL, JUDGE = "gpt-6-luna", "gpt-6.2-sol"
COMMANDS = {
    "cases": "cases cases.jsonl",
    "estimate": "estimate",
    "run": "run --out runs/suite/first",
    "run, cached": "run --out runs/suite/second",
    "compare": "compare runs/suite/first",
    "report": "report runs/suite/first -o report.html",
    "report --redact": "report runs/suite/first --redact -o redacted.html",
    "export": "export runs/suite/first -o export.xlsx",
    "gate": "gate runs/suite/first",
    "comment": "comment runs/suite/first",
    "history": "history -o history.html",
    "patterns": "patterns runs/suite/first",
    "select": "select runs/suite/first --size 20",
    "calibrate": "calibrate runs/suite/first --labels labels.csv",
    "collect": "collect log.jsonl -o collected.csv",
    "blame": "blame --variant v6",
    "propose": "propose --variant v6",
    "coverage": "coverage",
    "draft": f"draft --model {JUDGE} --per-line 1 -o drafted.csv",
    "init": "init starter",
    "import promptfoo": "import promptfoo promptfoo.json -o imported",
}
NOTEBOOK = {
    "load, card": "run = ek.load('runs/suite/first'); run._repr_html_()",
    "tables": "run.summary, run.regressions, run.slices(), run.changes, run.spend, run.consistency",
    "case": "run.case('c1')._repr_html_()",
    "plots": "run.plot_scores(), run.plot_differences('v2'), run.plot_tradeoff()",
    "rescore": f"run.rescore({{'again': ek.Judge(model='{JUDGE}', rubric='Is it kind?')}})._repr_html_()",
    "try_edit": "suite.try_edit(system=PROMPT + ' Be brief.')._repr_html_()",
    "try_edit, cached": "suite.try_edit(system=PROMPT + ' Be brief.')._repr_html_()",
    "confirm": "suite.confirm()._repr_html_()",
    "promote": "suite.promote(force=True)",
}


def prose(seed, sentences):
    draw = random.Random(seed)
    return " ".join(" ".join(draw.choices(WORDS, k=12)).capitalize() + "." for _ in range(sentences))


def serve(descriptor):
    from aiohttp import web

    async def complete(request):
        body = await request.json()
        system, user = (str(body["messages"][place]["content"]) for place in (0, -1))
        if body["model"] == MODEL:
            is_lost = "urgently" in user and NEEDED not in system
            text = "No idea. " * is_lost + prose(system + user, 25)
        elif '"cases"' in system:
            text = json.dumps({"cases": [{"input": prose(user, 1), "rubric": "It obeys the line."}]})
        else:
            text = json.dumps({"reason": prose(user, 2), "score": 1 if "No idea." in user else 8 + len(user) % 2})
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": len(str(body["messages"])) // 4, "completion_tokens": len(text) // 4}
        return web.json_response({"object": "chat.completion", "choices": [choice], "usage": usage})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, sock=socket.socket(fileno=descriptor), print=None, access_log=None)


def messages(number):
    earlier = [{"role": role, "content": prose(f"{role}{number}", 3)} for role in ("user", "assistant")]
    question = prose(number, 2) + " I need it urgently." * (number % 5 == 0)
    return [*(earlier if number % 3 == 0 else []), {"role": "user", "content": question}]


def write_project(folder, count):
    cases = [{"id": f"c{n}", "input": messages(n), "category": f"group {n % 6}"} for n in range(count)]
    prompts = [LINES, *([*LINES, f"Sign as agent {n}."] for n in range(4)), LINES[1:]]
    suite = {
        "cases": "cases.jsonl",
        "variants": {f"v{n}": {"model": MODEL, "system_file": f"v{n}.txt"} for n in range(1, 7)},
        "scorers": {"quality": {"type": "judge", "model": JUDGE}},
        "run": {"concurrency": 64, "repeats": 2},
        "gate": True,
    }
    tests = [{"vars": {"question": prose(n, 2)}, "assert": [{"type": "contains", "value": "a"}]} for n in range(count)]
    files = {
        "cases.jsonl": "\n".join(map(json.dumps, cases)),
        "log.jsonl": "\n".join(json.dumps({"messages": messages(n)}) for n in range(4 * count)),
        "labels.csv": "case_id,variant,label\n" + "".join(f"c{n},v6,{9 if n % 5 else 1}\n" for n in range(count)),
        "suite.yaml": json.dumps(suite, indent=2),
        "promptfoo.json": json.dumps({"prompts": ["{{question}}"], "providers": [f"openai:{MODEL}"], "tests": tests}),
        **{f"v{n}.txt": "\n".join(lines) for n, lines in enumerate(prompts, 1)},
    }
    for name, text in files.items():
        Path(folder, name).write_text(text)


def notebook(names):
    """Runs in a process of its own, as a kernel would, and writes the timings to a file."""
    import evalkit as ek

    names_in_scope = {"ek": ek, "PROMPT": "\n".join(LINES), "suite": ek.Suite.from_yaml()}
    timings = {}
    for name in names:
        start, cpu_start = time.perf_counter(), time.process_time()
        exec(NOTEBOOK[name], names_in_scope)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        timings[name] = Timing(time.perf_counter() - start, time.process_time() - cpu_start, peak)
    Path("timings.json").write_text(json.dumps(timings))


def measure(count, wanted):
    with tempfile.TemporaryDirectory() as folder:
        write_project(folder, count)
        for name, command in COMMANDS.items():
            if name in wanted:  # The last variant fails the gate, and some commands say so with their exit code.
                yield name, timed(EVALKIT, *command.split(), folder=folder, exit_codes=(0, 1))
        if cells := [name for name in NOTEBOOK if name in wanted]:
            timed(sys.executable, Path(__file__).resolve(), "--notebook", *cells, folder=folder)
            for name, timing in json.loads(Path(folder, "timings.json").read_text()).items():
                yield name, Timing(*timing)


def main(small, large, wanted):
    compileall.compile_dir(Path(__file__).parent.parent / "evalkit", quiet=1)  # As pip does when it installs.
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", OPENAI_API_KEY="none")
        command = [sys.executable, __file__, "--serve", str(listener.fileno())]
        server = subprocess.Popen(command, pass_fds=[listener.fileno()])
        try:
            imports = timed(sys.executable, "-c", "import pandas, openai").cpu_seconds
            at_small = dict(measure(small, wanted))
            print(f"{'':18}{small:>7,} cases{'imports':>9}{large:>7,} cases{'growth':>8}{'peak':>9}")
            for name, timing in measure(large, wanted):
                before, after = at_small[name].cpu_seconds, timing.cpu_seconds
                at_both = f"{before:11.2f} s{before / imports:9.1f}{after:11.2f} s{after / before:8.1f}"
                print(f"{name:18}{at_both}{timing.peak_megabytes:6.0f} MB", flush=True)
        finally:
            server.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs=2, type=int, default=[50, 5000])
    parser.add_argument("--only", nargs="+", choices=[*COMMANDS, *NOTEBOOK], default=[*COMMANDS, *NOTEBOOK])
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--notebook", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve)
    elif arguments.notebook:
        notebook(arguments.notebook)
    else:
        main(*arguments.cases, {"run", *arguments.only})
