"""A user's program, written against commit c676c2a. It uses what that release added to befea7b.

Do not edit it to make a test pass: users cannot edit theirs. `c676c2a.json` holds what the steps returned there.
"""

import json
from pathlib import Path

from program import PRICE, columns, evalkit, outcome

import evalkit as ek

BOT = ek.Model("bot", price=PRICE, max_tokens=100)
GRADER = ek.Model("grader", price=PRICE, max_tokens=300)


class Tone(ek.Scorer):
    banned: tuple[str, ...] = ("obviously",)

    def score(self, case, answer):
        used = [word for word in self.banned if word in answer.output.lower()]
        return {"polite": ek.Score(not used, reason=f"Banned words: {used}"), "brief": len(answer.output) < 30}


class Search(ek.Variant):
    passages: int = 1

    def generate(self, case):
        retrieved = ["Shipping takes 3 days.", "Obviously, returns are open for 30 days."][: self.passages]
        return ek.Answer(output=" ".join(retrieved), context=retrieved)


def refund(order: int) -> str:
    """Pay an order back."""
    return f"Refunded order {order}."


def agents():
    suite = ek.Suite(
        cases=[
            {"case_id": "fixed", "input": "Refund order 42.", "turns": ["Thank you."], "goal": ""},
            {"case_id": "simulated", "input": "Hello.", "goal": "Get order 42 refunded."},
            {"case_id": "photo", "input": "Refund this pan.", "files": ["pan.png"], "goal": ""},
        ],
        variants={
            "v1": ek.Prompt(model=ek.Model("agent", price=PRICE), system="Use a tool.", tools=[refund], max_steps=4),
            "v2": ek.Prompt(model=BOT, system="Use words."),
        },
        scorers={"steps": ek.ToolCall(calls=["refund"], in_order=True), "quality": ek.Judge(model=GRADER)},
        simulated_user={"model": ek.Model("customer", price=PRICE), "max_turns": 3},
        run={"repeats": 2},
    )
    run = suite.run(out="run")
    turns = list(run.conversations["turns"].round(2))
    return outcome(run) | {"turns": turns} | columns(run, "conversations", "consistency", "outputs", "calls")


def own_classes_and_values():
    own = ek.Suite(
        cases=[{"input": "How long are returns open?", "expected": "30 days"}],
        variants={"narrow": Search(), "wide": Search(passages=2)},
        scorers={"right": ek.Contains(), "tone": Tone(), "days": ek.Number(value="30", tolerance=0.5)},
    ).run()
    expected = ["delivery", "billing"] * 40 + ["safety", "privacy"] * 4
    old, new = ["delivery"] * 40 + expected[40:], expected[:80] + ["Delivery."] * 8
    routed = ek.Suite(
        cases=[{"input": f"message {n}", "expected": expected[n], "v1": old[n], "v2": new[n]} for n in range(88)],
        variants={"v1": ek.Column(column="v1"), "v2": ek.Column(column="v2")},
        scorers={"intent": ek.Classification()},
        gate=True,
    ).run()
    invoice = {
        "input": "Brill & Sons, due 4 March 2025, total $1,250.50",
        "expected": {"total": 1250.5, "due": "2025-03-04", "vendor": {"name": "Brill & Sons"}},
        "logged": '{"total": "$1,250.50", "due": "March 4th, 2025", "vendor": {"name": "Brill"}}',
    }
    fields = ek.Suite(cases=[invoice], variants={"v1": ek.Column(column="logged")}, scorers={"invoice": ek.Fields()})
    assert routed.plot_confusion("v2", scorer="intent").data
    return {
        "own": outcome(own),
        "routed": outcome(routed) | {"advice": routed.decision.advice, "pick": routed.decision.pick},
        "fields": outcome(fields.run()),
        "json": dict.fromkeys(routed.decision.to_dict(), "present"),
        **columns(routed, "classes"),
        **columns(routed.decision, "variants", "checks"),
    }


def nested_inputs():
    """A question inside an object reaches a prompt as plain words, and a template or a function can name its parts."""
    cases = [{"input": {"question": f"Can I return pan {n}?"}, "Plan": "gold", "expected": "pan"} for n in range(2)]
    suite = ek.Suite(
        cases=cases,
        variants={"v1": ek.Prompt(model=BOT, system="Help."), "v2": ek.Prompt(model=BOT, system="Plan: {{ plan }}.")},
        scorers={"right": ek.Contains()},
    )
    return outcome(suite.run(out="run")) | {"ids": list(suite.cases["case_id"]), "preview": suite.preview()}


def coverage_and_patterns():
    suite = ek.Suite.from_yaml()
    assert suite.estimate_coverage("v2", scorer="quality").cost_usd is not None
    coverage = suite.coverage("v2", scorer="quality", budget_usd=1, out="covered")
    run = suite.run(out="run")
    patterns = run.patterns()
    assert run.report(brief=True, what_if="gpt-6-luna").exists() and isinstance(patterns.notes, list)
    assert "what_if_monthly_usd" in run.what_if("gpt-6-luna", answers_per_day=10)
    return {
        "run": outcome(run),
        "statuses": coverage.lines[["text", "status"]].to_numpy().tolist(),
        **columns(coverage, "lines"),
        **columns(patterns, "summary"),
    }


def holdout_and_promotion():
    with Path("suite.yaml").open("a") as file:
        file.write("holdout: {category: returns}\n")
    suite = ek.Suite.from_yaml()
    tried = suite.try_edit(system="Be terse.", note="terse")
    confirmed = suite.confirm(tried.version)
    promotion = suite.promote(tried.version)
    history = ek.history("runs")
    return {
        "tried": [tried.version, sorted(tried.run.cases["case_id"])],
        "confirmed": outcome(confirmed.run),
        "written": [[file.as_posix(), file.read_text().strip()] for file in promotion.files],
        "kinds": list(history.runs["kind"]),
        **columns(history, "runs", "versions"),
    }


def later_commands():
    requests = [f"Where is my {thing}?" for thing in ("pan", "refund", "invoice", "gift card", "kettle")]
    log = [
        {"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": "Soon."}]}
        for text in requests
    ]
    Path("log.jsonl").write_text("\n".join(map(json.dumps, log)))
    lines = [
        "collect log.jsonl -o collected.csv",
        "init mine --from prompts/v1.md --logs log.jsonl",
        "run suite.yaml --out run",
        "gate run --json",
        "patterns run --json",
        "report run --brief -o brief.html",
        "coverage suite.yaml --estimate",
        "history . -o history.html",
    ]
    return {line: evalkit(line) for line in lines} | {"collected": sorted(ek.collect("log.jsonl")["input"])}


# The runs and caches that these steps made at c676c2a are stored, so the tests can open and reuse them.
STORED_STEPS = [agents, nested_inputs, coverage_and_patterns, holdout_and_promotion]
STEPS = [*STORED_STEPS, own_classes_and_values, later_commands]
