"""Whole suites, drawn at random, whose truth is known: each variant's name says what it does to the answers."""

import random
import re
import tempfile
from dataclasses import dataclass, replace

from hypothesis import strategies as st

import evalkit as ek

from server import PRICE, completion, error, verdict

HARMLESS = ["same", "better"]
RUINED = ["ruined_whole", "ruined_slice", "ruined_few", "cut_off"]
CATEGORIES = ["refund", "shipping", "gifts"]


@dataclass(frozen=True)
class Drawn:
    kinds: tuple[str, ...]  # The variants beside the baseline.
    count: int = 48
    seed: int = 0
    rule_scorer: bool = False
    repeats: int = 1
    clusters: bool = False
    holdout: bool = False
    stop_early: bool = False
    budget_usd: float | None = None
    gate: bool = True
    warm_cache: bool = False
    failures: str = "none"  # Or the judge is `unreadable` on, or the bot `refuses`, just the answers that matter most.
    labels: str = "none"  # Or all answers are labelled, and the judge is `right` or `blind` to every harm.
    shuffled: bool = False

    @property
    def harmed_cases(self):
        return random.Random(self.seed).sample(range(self.count), 3)

    def quality(self, kind, number):
        usual = 7 + number % 2
        if kind == "ruined_whole":
            return usual - 3
        if kind == "ruined_slice":  # The other cases gain more than these lose.
            return usual - 3 if CATEGORIES[number % 3] == "refund" else usual + 2
        if kind == "ruined_few" and number in self.harmed_cases:
            return 0
        return usual if kind in ("base", "same") else usual + 2

    def respond(self, call):
        if call.model == "grader":
            kind, number = re.search(r"(\w+) on (\d+)", call.block("answer")).groups()
            if self.failures == "unreadable" and kind != "base" and int(number) in self.harmed_cases:
                return "I cannot say."
            is_fooled = self.labels == "blind" and kind in RUINED
            return verdict(self.quality("better" if is_fooled else kind, int(number)))
        kind, number = re.search(r"Be (\w+)", call.system)[1], int(re.search(r"question (\d+)", call.user)[1])
        is_refused = self.failures == "refuses" and kind != "base" and number in self.harmed_cases
        if is_refused or (kind == "failing" and number % 6):
            return error(400, "The prompt is too long.", code="context_length_exceeded")
        return completion(f"{kind} on {number}.", "length" if kind == "cut_off" else "stop")

    def suite(self):
        cases = [
            {"case_id": f"c{n}", "input": f"question {n}", "category": CATEGORIES[n % 3], "document": f"d{n // 2}"}
            for n in range(self.count)
        ]
        if self.shuffled:
            random.Random(self.seed).shuffle(cases)
        scorers = {"quality": ek.Judge(model="grader")}
        if self.rule_scorer:
            scorers["answers"] = ek.Contains(value=" on ")
        return ek.Suite(
            cases=cases,
            models={name: ek.Model(name, price=PRICE, max_tokens=100, retries=0) for name in ("bot", "grader")},
            variants={kind: ek.Prompt(model="bot", system=f"Be {kind}.") for kind in ("base", *self.kinds)},
            scorers=scorers,
            run={"repeats": self.repeats, "seed": self.seed, "stop_early": self.stop_early},
            gate=self.gate,
            cluster="document" if self.clusters else None,
            holdout=0.3 if self.holdout else None,
        )

    def run(self, server):
        """Run in the working directory, and so with its cache."""
        server.respond = self.respond
        if self.warm_cache:
            replace(self, kinds=("same",), stop_early=False).suite().run(
                limit=self.count // 2, out=tempfile.mkdtemp(dir=".")
            )
        run = self.suite().run(budget_usd=self.budget_usd)
        answered = run.outputs.dropna(subset="output")[["case_id", "variant", "repeat"]]
        if self.labels != "none" and len(answered):
            truth = [self.quality(row.variant, int(row.case_id[1:])) for row in answered.itertuples()]
            run.calibrate(answered.assign(score=truth), scorer="quality", random=True)
        return run


def suites(kinds, **fixed):
    choices = {
        "count": st.sampled_from([48, 60]),
        "seed": st.integers(0, 99),
        "rule_scorer": st.booleans(),
        "repeats": st.sampled_from([1, 1, 2]),
        "clusters": st.booleans(),
        "holdout": st.booleans(),
        "stop_early": st.booleans(),
        "budget_usd": st.sampled_from([None, None, 0.03, 0.08]),
        "gate": st.sampled_from([True, True, False]),
        "warm_cache": st.booleans(),
        "failures": st.sampled_from(["none", "none", "unreadable", "refuses"]),
        "labels": st.sampled_from(["none", "none", "right", "blind"]),
    }
    return st.builds(Drawn, kinds=kinds.map(tuple), **choices | fixed)
