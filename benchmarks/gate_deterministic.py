"""How often the default gate blocks an edit on a model that repeats itself, as one at temperature 0 does.

python benchmarks/gate_deterministic.py [TRIALS]

The model is a script on loopback. The run, the rechecks and the decision are real.
"""

import contextlib
import io
import random
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import evalkit as ek
from evalkit.analysis.compare import Paired

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from server import PRICE, Server

CASES, BORDERLINE, RUINED = 48, 10, 3
HARM = "Never give details."


def respond(call):
    """The same request always gets the same reply. A borderline case is a coin that each new wording tosses again."""
    number = int(call.user.split()[-1])
    if number < BORDERLINE:
        return random.Random(str(call.body["messages"])).choice(["right", "wrong"])
    return "wrong" if HARM in call.system and number < BORDERLINE + RUINED else "right"


def trial(server, folder, seed, harmful):
    server.respond = respond
    model = ek.Model("bot", base_url=server.url, temperature=0, price=PRICE)
    before = f"You work for shop {seed}. Answer briefly."
    after = f"{before} {HARM}" if harmful else before.replace("Answer briefly", "Keep your answer brief")
    suite = ek.Suite(
        cases=[{"case_id": f"c{n}", "input": f"question {n}"} for n in range(CASES)],
        variants={"before": ek.Prompt(model=model, system=before), "after": ek.Prompt(model=model, system=after)},
        scorers={"right": {"type": "contains", "value": "right"}},
        gate=True,
        run={"seed": seed},
    )
    # No report is needed.
    with (
        patch("evalkit.runner.run._save", lambda plan, data, folder: Paired(data)),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        return suite.run(out=folder / "run", cache=folder / "cache.db")


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Server()) as scripted:
        for name, harms in (("harmless", False), ("harmful", True)):
            blocked = rechecks = 0
            for seed in range(trials):
                run = trial(scripted, Path(scratch), seed, harms)
                blocked += run.exit_code != 0
                rechecks += (run.calls["purpose"] == "recheck").sum()
            print(f"{name}: {blocked} of {trials} blocked, with {rechecks / trials:.0f} recheck calls each", flush=True)
