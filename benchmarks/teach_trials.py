"""How often teaching calls a judge improved: python benchmarks/teach_trials.py [TRIALS]

The judges are scripted, and all else is the product. Each trial draws 60 labels from one run of 600 answers.
"""

import contextlib
import io
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import evalkit as ek

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from helpers import told
from server import PRICE, Server, verdict

ANSWERS, LABELS = 600, 60
# The share of answers that the judge is biased on, its rate of random slips, whether examples cure the bias, and
# whether the labels were picked from its mistakes.
WORLDS = {
    "learns nothing": (0.3, 0.05, False, False),
    "learns nothing, and slips on 25%": (0.3, 0.25, False, False),
    "the same, labelled where it was wrong": (0.3, 0.25, False, True),
    "cured of a bias on 30%": (0.3, 0.05, True, False),
    "cured of a bias on 15%": (0.15, 0.05, True, False),
}


def scripted_judge(slips, learns):
    """It passes a promise, which people fail. It always knows an answer that is among its examples."""

    def respond(call):
        answer = call.block("answer")
        kind = answer.split()[0]
        if answer in told(call):
            return verdict(9 if kind == "good" else 2)
        is_cured = learns and re.search(r"Answer: promise [^<]*</[^<]*<label[^>]*>\nLabel: fail", told(call))
        passes = kind == "good" or (kind == "promise" and not is_cured)
        return verdict(9 if passes != (luck.random() < slips) else 2)

    luck = random.Random(0)
    return respond


def verdicts(server, trials, biased, slips, learns, picked):
    server.respond = scripted_judge(slips, learns)
    kinds = random.Random(0).choices(["good", "bad", "promise"], [0.5, 0.5 - biased, biased], k=ANSWERS)
    cases = [{"case_id": f"c{n}", "input": f"question {n}.", "reply": f"{kind} {n}."} for n, kind in enumerate(kinds)]
    judge = ek.Judge(model=ek.Model("judge", base_url=server.url, price=PRICE))
    suite = ek.Suite(cases=cases, variants={"v": {"column": "reply"}}, scorers={"q": judge}, run={"concurrency": 1})
    run = suite.run(cache=False)
    labels = [{"case_id": f"c{n}", "score": "pass" if kind == "good" else "fail"} for n, kind in enumerate(kinds)]
    if picked:
        passed = set(run.scores.query("score >= 7").case_id)
        labels = [label for label in labels if (label["case_id"] in passed) != (label["score"] == "pass")]
    counts = Counter()
    for seed in range(trials):
        calibration = run.calibrate(random.Random(seed).sample(labels, LABELS), random=not picked)
        counts[calibration.teach(cache=False).verdict] += 1
        server.requests.clear()
    return counts


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), contextlib.closing(Server()) as server:
        for name, world in WORLDS.items():
            with contextlib.redirect_stderr(io.StringIO()):
                counts = verdicts(server, trials, *world)
            print(
                f"{name}: improved {counts['improved'] / trials:.1%}, worse {counts['worse'] / trials:.1%}", flush=True
            )
