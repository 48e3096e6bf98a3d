"""How often the gate blocks a harmless edit, and names a lost instruction, when its judge is sometimes wrong.

    python benchmarks/instruction_trials.py [TRIALS]

The replies are simulated, at $2 and $8 for a million tokens. The requests, rechecks and decision are real.
"""

import contextlib
import io
import json
import random
import re
import socket
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import evalkit as ek
from evalkit.analysis.compare import Paired
from evalkit.models import BoundClient, Reply

CASES, APPLIES_TO, LOST_IN = 30, 12, 5
RULES = [
    f"When the customer asks about topic {n}, explain the policy on it before you offer anything." for n in range(25)
]
PROMPT = "\n".join(RULES)
ADDED = "Keep every answer short."
UNUSED = socket.create_server(("127.0.0.1", 0))  # The model needs an address, which is never called.
FILLER = "We are sorry to hear that, and here is what our policy says about it. " * 4


class World:
    """The two models. Each verdict is wrong with the chance `wrong`, and a harmful edit always loses the first rule."""

    def __init__(self, seed, wrong, is_harmful):
        self.dice, self.wrong = random.Random(seed), wrong
        self.cases_of = {rule: self.dice.sample(range(CASES), APPLIES_TO) for rule in RULES} | {ADDED: range(CASES)}
        self.lost = self.cases_of[RULES[0]][:LOST_IN] if is_harmful else []
        self.calls, self.dollars = Counter(), Counter()

    def reply(self, text, is_judge):
        case = int(re.search(r"question (\d+)", text)[1])
        if not is_judge:
            return FILLER + ("OMITS" if ADDED in text and case in self.lost else "")
        if '"instructions"' not in text:
            return json.dumps(
                {"reason": "It explains the policy, and is correct and polite. Nothing is missing.", "score": 8}
            )
        verdicts = []
        for n, rule in re.findall(r"(?m)^(\d+)\. (.*)", text):
            if case in self.cases_of[rule]:
                is_followed = not (rule == RULES[0] and "OMITS" in text)
                is_wrong = self.dice.random() < self.wrong
                verdicts.append({"n": int(n), "reason": "Explains the policy.", "followed": is_followed != is_wrong})
        return json.dumps({"instructions": verdicts})

    def run(self, scorer, edited=f"{PROMPT}\n{ADDED}"):
        async def ask(llm, request, *, parse, **_):
            text = "\n".join(message["content"] for message in request.messages)
            reply = self.reply(text, llm.stage == "judge")
            kind = "recheck" if llm.purpose == "recheck" else llm.stage
            self.calls[kind] += 1
            self.dollars[kind] += (2 * len(text) + 8 * len(reply)) / 4e6
            return parse(Reply(reply))

        model = ek.Model("simulated", base_url=f"http://127.0.0.1:{UNUSED.getsockname()[1]}/v1")
        suite = ek.Suite(
            cases=[{"input": f"question {n}"} for n in range(CASES)],
            variants={"v1": ek.Prompt(model=model, system=PROMPT), "v2": ek.Prompt(model=model, system=edited)},
            scorers={"follows": scorer(model=model)},
            gate=True,
        )
        with (
            patch("evalkit.runner.run._save", lambda plan, data, folder: Paired(data)),  # No report, and no estimate.
            patch("evalkit.runner.session.Session.announce"),
            patch.object(BoundClient, "ask", ask),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            return suite.run(out=Path("run"), cache=False).decision


def judging_cost(scorer, edited):
    world = World(0, 0, is_harmful=False)
    world.run(scorer, edited)
    return world.dollars["judge"]


def main(trials):
    for name, edited in {"moves a sentence": "\n".join(RULES[::-1]), "adds a sentence": f"{PROMPT}\n{ADDED}"}.items():
        ratio = judging_cost(ek.Instructions, edited) / judging_cost(ek.Judge, edited)
        print(f"an edit that {name}: {ratio:.2f} times the cost of a plain judge", flush=True)
    for wrong in (0.15, 0.03):
        for is_harmful in (True, False):
            count, calls, dollars = 0, Counter(), Counter()
            for seed in range(trials):
                world = World(seed, wrong, is_harmful)
                decision = world.run(ek.Instructions)
                is_named = decision.advice == "hold" and RULES[0].rstrip(".") in decision.sentence
                count += is_named if is_harmful else decision.exit_code != 0
                calls.update(world.calls)
                dollars.update(world.dollars)
            outcome = "harmful edits held and named" if is_harmful else "harmless edits blocked"
            print(
                f"judge wrong {wrong:.0%}: {count} of {trials} {outcome}; "
                f"rechecks take {calls['recheck'] / trials:.0f} calls, "
                f"{dollars['recheck'] / (dollars['generate'] + dollars['judge']):.2f} times the run's cost",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
