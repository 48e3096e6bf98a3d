"""How often the default gate blocks an edit. The scores are simulated; the run, rechecks and decision are real.

python benchmarks/gate_trials.py [TRIALS]
"""

import contextlib
import io
import json
import random
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import evalkit as ek
from evalkit.analysis.compare import Paired

CASES = 60
REFUNDS = 20  # The first cases are in this category, and the others in two more.
SCORERS = ("quality", "facts", "tone")


def trial(folder, seed, flaky=4, collapsed=0, refunds_change=0, others_change=0):
    """One edit's decision, with three scorers and two slicing columns. The edit changes only the first scorer.

    Cases score about 6.5 of 10, give or take 1. A flaky one fails half the time, and a collapsed one always.
    """
    dice = random.Random(seed)
    levels = [dice.uniform(6, 7) for _ in range(CASES)]
    unsteady, broken = set(dice.sample(range(CASES), flaky)), set(dice.sample(range(CASES), collapsed))

    def variant(is_edit):
        async def answer(case):
            n = int(case["input"])
            means = dict.fromkeys(SCORERS, levels[n])
            if is_edit:
                means["quality"] += refunds_change if n < REFUNDS else others_change
            if (is_edit and n in broken) or (n in unsteady and dice.random() < 0.5):
                means["quality"] = -3
            return {name: min(max(round(dice.gauss(mean, 1)), 0), 10) for name, mean in means.items()}

        return answer

    def scorer(name):
        async def read(case, output):
            return json.loads(output)[name]

        return ek.FunctionScorer(function=read, scale=(0, 10))

    categories = ["refund"] * REFUNDS + ["order", "account"] * CASES
    suite = ek.Suite(
        cases=[{"input": str(n), "category": categories[n], "language": "abcd"[n // 2 % 4]} for n in range(CASES)],
        variants={"before": variant(is_edit=False), "after": variant(is_edit=True)},
        scorers={name: scorer(name) for name in SCORERS},
        gate=True,
    )
    # No report is needed.
    with (
        patch("evalkit.runner.run._save", lambda plan, data, folder: Paired(data)),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        return suite.run(out=folder / "run", cache=False).decision


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    edits = {
        "changes nothing": (trials, {}),
        "refunds lose 3 points and the others gain 3": (trials // 10, {"refunds_change": -3, "others_change": 3}),
        "three cases collapse": (trials // 10, {"collapsed": 3}),
    }
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, (count, edit) in edits.items():
            blocked = sum(trial(Path(scratch), seed, **edit).exit_code != 0 for seed in range(count))
            print(f"{name}: {blocked} of {count} blocked ({blocked / count:.1%})", flush=True)
