"""How often `propose` repairs a planted hunk, and how often it claims a gain that is not there.

python benchmarks/propose_trials.py [TRIALS]

Each trial is a whole `propose` over HTTP. The answers are simulated scores, of about 6 on a scale of 10, with noise 1.
"""

import contextlib
import io
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import evalkit as ek

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from server import PRICE, Server

CASES = 30
RULES = ["Help the customer.", "Quote the policy.", "Sign off."]
GOOD, HARMFUL = ["Name the next step.", "Use plain words."], "Guess when unsure."
IDLE = [{"reason": "It may help.", "passage": "", "replacement": f"Take care, way {n}."} for n in range(4)]


def respond_with(server, seed, harmed):
    """Each good line adds half a point. The harmful one takes 5 from the harmed cases."""
    asked = Counter()

    def respond(call):
        if call.model == "writer":
            return json.dumps({"edits": IDLE})
        asked[call.system, call.user] += 1
        mean = 6 + sum(line in call.system for line in GOOD) / 2 - 5 * (HARMFUL in call.system and call.user in harmed)
        dice = random.Random(f"{seed} {call.system} {call.user} {asked[call.system, call.user]}")
        return str(min(max(round(dice.gauss(mean, 1)), 0), 10))

    server.respond = respond


def propose(server, prompts, **keys):
    def score(case, output):
        return int(output)

    models = {name: {"model": name, "base_url": server.url, "price": PRICE} for name in ("bot", "writer")}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stderr(io.StringIO()):
        return ek.Suite(
            cases=[{"case_id": f"c{n}", "input": f"question {n}"} for n in range(CASES)],
            models=models,
            variants={f"v{n}": {"model": "bot", "system": "\n".join(lines)} for n, lines in enumerate(prompts, 1)},
            scorers={"quality": {"type": "function", "function": score, "scale": [0, 10], "pass_at": 7}},
        ).propose(**keys)


def is_repaired(server, seed):
    """Whether exactly the harmful line of three is taken out. It harms from 3 to 12 of the cases."""
    dice = random.Random(seed)
    respond_with(server, seed, {f"question {n}" for n in dice.sample(range(CASES), dice.randint(3, 12))})
    added = dice.sample([*GOOD, HARMFUL], 3)
    edit = [line for pair in zip(RULES, added, strict=True) for line in pair]
    proposal = propose(server, [RULES, edit])
    wanted = "\n".join(line for line in edit if line != HARMFUL)
    return proposal.outcome == "repaired" and proposal.prompt["system"] == wanted


def claims_a_gain(server, seed):
    """With a proposing model whose edits do nothing."""
    respond_with(server, seed, set())
    proposal = propose(server, [RULES], model="writer")
    return proposal.outcome != "nothing" or proposal.decision.advice == "ship"


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    with contextlib.closing(Server()) as server:
        for trial in (is_repaired, claims_a_gain):
            seeds = [seed for seed in range(trials) if trial(server, seed)]
            print(f"{trial.__name__}: {len(seeds)} of {trials}", flush=True)
