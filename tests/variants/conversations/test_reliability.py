import itertools
import re

import numpy as np
import pandas as pd
import pytest
from refund_shop import agent, calls_to, clerk, shop

import evalkit as ek

from helpers import reference


@pytest.mark.page
def test_the_airline_rewards_give_the_published_figures_in_a_table_and_in_words():
    rewards = pd.read_csv(reference("traffic/airline_rewards.csv"))
    trials = {str(task): iter(rows["reward"]) for task, rows in rewards.groupby("task_id")}
    run = ek.Suite(
        cases=[{"case_id": task, "input": task} for task in trials],
        variants={"agent": lambda case: str(next(trials[case["case_id"]]))},
        scorers={"reward": lambda case, output: float(output)},
    ).run(repeats=4)
    assert list(run.consistency["pass_all"].round(3)) == [0.420, 0.273, 0.220, 0.200]
    sentence = "solves 42% of tasks once, and 20% four times out of four."
    assert sentence in repr(run) and sentence in (run.folder / "report.html").read_text("utf-8")


def test_pass_all_and_pass_any_match_every_draw_and_a_missing_score_is_no_try():
    tries = {"a": [1, 1, 1], "b": [1, 0, 1], "c": [0, 0, 0], "d": [0, 1, None], "e": [None] * 3}
    rows = [
        {"case_id": case_id, "variant": variant, "repeat": repeat, "score": score}
        for variant in ("v1", "v2")
        for case_id, scores in tries.items()
        for repeat, score in enumerate(scores)
    ]
    table = ek.compare(pd.DataFrame(rows)).consistency
    assert list(table["k"]) == [1, 2, 3] * 2 and list(table["cases"]) == [4, 4, 3] * 2
    for row in table.itertuples():
        known = ([score for score in scores if score is not None] for scores in tries.values())
        draws = [list(itertools.combinations(scores, row.k)) for scores in known if len(scores) >= row.k]
        expected = [np.mean([np.mean(list(map(rule, case))) for case in draws]) for rule in (all, any)]
        assert [row.pass_all, row.pass_any] == pytest.approx(expected)


def test_each_variant_has_its_steps_tool_errors_and_cost(server):
    def respond(call):
        if call.model == "customer":
            return "[DONE]"
        return calls_to(("guess", {})) if call.system == "Loop." else clerk(call)

    server.respond = respond
    variants = {"v1": agent(), "v2": agent("Loop.", max_steps=4)}
    run = shop(2, case={"goal": "A refund."}, variants=variants, simulated_user={"model": "customer"}).run()
    table = run.conversations.set_index("variant")
    counts = table[["conversations", "turns", "steps", "tool_calls", "tool_errors", "out_of_steps"]]
    assert counts.to_numpy().tolist() == [[2, 1, 3, 2, 0, 0], [2, 1, 4, 4, 3, 2]]
    assert 2 * table[["cost_usd", "simulated_user_usd"]].sum().sum() == pytest.approx(server.billed)
    assert "v2 ran out of steps in 2 of 2 conversations" in repr(run)
    assert "steps taken  tool errors  per conversation" in repr(run)
    assert "· steps taken: 3.0 · tool errors: 0.00 · per" in re.sub("<[^>]*>", "", run._repr_html_())
