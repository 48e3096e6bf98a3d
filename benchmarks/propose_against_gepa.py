"""`propose` beside the `gepa` package, on a real model: route five Banking77 intents, from a weak prompt.

It needs `pip install gepa`. One model both answers and proposes. Each tool gets the same 15 cases to work on, and is
tested on 20 others. Replies are kept in the working directory, so running it there again goes on where it stopped.
"""

import argparse
import json
import shelve

import pandas as pd
from openai import OpenAI

import evalkit as ek

INTENTS = ["card_arrival", "change_pin", "exchange_rate", "request_refund", "top_up_failed"]
WEAK = "Route the customer's message to a team. Reply with one short label."
TUNING, HELD_OUT = 3, 4  # Cases of each intent.
ANSWER_TOKENS, PROPOSAL_TOKENS = 8, 350
GEPA_BUDGET = 6 * TUNING * len(INTENTS)


def read_cases(path):
    table = pd.read_csv(path).query("intent in @INTENTS").groupby("intent").sample(TUNING + HELD_OUT, random_state=0)
    splits = table.groupby("intent").cumcount().map(lambda place: "tune" if place < TUNING else "test")
    return pd.DataFrame({"input": table["text"], "expected": table["intent"], "split": splits}).to_dict("records")


def with_gepa(cases, base_url, model):
    import gepa

    client, calls = OpenAI(base_url=base_url, api_key="none", timeout=600), []

    def ask(messages, max_tokens):
        key = json.dumps(messages)
        calls.append(key)
        with shelve.open("gepa-replies") as replies:
            if key not in replies:
                reply = client.chat.completions.create(
                    model=model, messages=messages, max_tokens=max_tokens, temperature=0
                )
                replies[key] = reply.choices[0].message.content
            return replies[key]

    def right(prompt):
        """How many held-out cases the prompt routes to their intent."""
        system = {"role": "system", "content": prompt}
        return sum(
            case["expected"] in ask([system, {"role": "user", "content": case["input"]}], ANSWER_TOKENS)
            for case in cases
            if case["split"] == "test"
        )

    tuning = [
        {"input": case["input"], "answer": case["expected"], "additional_context": {}}
        for case in cases
        if case["split"] == "tune"
    ]
    prompt = gepa.optimize(
        seed_candidate={"system": WEAK},
        trainset=tuning,
        task_lm=lambda messages: ask(messages, ANSWER_TOKENS),
        reflection_lm=lambda text: ask([{"role": "user", "content": text}], PROPOSAL_TOKENS),
        max_metric_calls=GEPA_BUDGET,
    ).best_candidate["system"]
    searched = len(set(calls))
    return right(WEAK), right(prompt), searched, prompt


def with_evalkit(cases, base_url, model):
    def routed(case, output):
        return ek.Score(float(case["expected"] in output), f"The answer must hold the label {case['expected']}.")

    keys = {"base_url": base_url, "temperature": 0, "timeout": 600, "price": {"input": 1, "output": 1}}
    suite = ek.Suite(
        cases=cases,
        variants={"weak": ek.Prompt(model=ek.Model(model, max_tokens=ANSWER_TOKENS, **keys), system=WEAK)},
        scorers={"routed": routed},
        holdout={"split": "test"},
        run={"concurrency": 1},
    )
    proposal = suite.propose(model=ek.Model(model, max_tokens=PROPOSAL_TOKENS, **keys))
    print(proposal)
    calls = proposal.search.calls
    searched = len(calls.drop_duplicates(["case_id", "variant"])) + max((calls["stage"] == "propose").sum() - 1, 0)
    if proposal.summary.empty:  # No candidate came as far as the held-out cases.
        return None, None, searched, WEAK
    row, tested = proposal.summary.iloc[0], proposal.run.outputs["messages"].iloc[-1]
    return (
        round(row["baseline_mean"] * row["n"]),
        round(row["mean"] * row["n"]),
        searched,
        json.loads(tested)[0]["content"],
    )


if __name__ == "__main__":
    tools = {"evalkit": with_evalkit, "gepa": with_gepa}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("intents", help="Banking77's test split, with the columns text and intent")
    parser.add_argument("base_url")
    parser.add_argument("model")
    parser.add_argument("--only", choices=tools)
    given = parser.parse_args()
    for tool in [given.only] if given.only else tools:
        before, after, calls, prompt = tools[tool](read_cases(given.intents), given.base_url, given.model)
        print(f"{prompt}\n\n{tool}: {before} -> {after} of {HELD_OUT * len(INTENTS)} held-out cases right")
        print(f"{calls} distinct calls before the held-out test; a prompt of {len(prompt.split())} words\n", flush=True)
