"""An empty or blocked answer counts against its variant; a judge's own such reply is a missing score."""

import pandas as pd
import pytest

import evalkit as ek

from helpers import kinds, logged, suite
from server import completion, default, error

FAILURES = [
    (completion(" "), "empty"),
    (completion("", "length"), "truncated"),
    (completion(None, refusal="I cannot"), "refused"),
    (completion("Half", "content_filter"), "refused"),
    (error(400, code="content_filter"), "refused"),
    (error(403, "Flagged by moderation"), "refused"),
]


def fail_v2(server, reply, question="question 0"):
    server.respond = lambda call: reply if call.system.startswith("two") and call.user == question else default(call)


@pytest.mark.parametrize(("reply", "kind"), FAILURES)
def test_a_failed_answer_takes_the_lowest_score_and_is_paid_for_once(server, reply, kind):
    fail_v2(server, reply)
    scorers = {"quality": ek.Judge(model="grader", scale=(1, 5)), "polite": ek.Contains(value="rude", negate=True)}
    server.respond = lambda call, bot=server.respond: bot(call) if call.model == "bot" else '{"score": 4}'
    for _ in range(2):
        run = suite(1, scorers=scorers).run()
        assert run.outputs["failure"].fillna("").tolist() == ["", kind]
        assert run.outputs["error"].isna().all()
        assert run.scores["score"].tolist() == [4, 1, 1, 0]
        assert set(run.scores["status"]) == {"ok"}
        assert run.scores["reason"][2].startswith("Failed answer: ")
        assert run.calls["error"].isna().all()
        assert run.calls["cost_usd"].notna().all()
        assert (len(server.to("bot")), len(server.to("grader"))) == (2, 1)


@pytest.mark.parametrize(("reply", "kind"), FAILURES[1::3])
def test_a_blocked_or_cut_judge_leaves_the_score_null(server, reply, kind):
    server.respond = lambda call: reply
    assert kinds(logged(["fine"], {"quality": ek.Judge(model="grader")}).scores) == [kind]


def test_a_failed_answer_can_break_the_gate(server):
    fail_v2(server, completion(""))
    run = suite(12, gate=True).run()
    assert run.gate().exit_code == 1


def test_a_scorer_may_score_a_block_as_usual(server):
    fail_v2(server, error(400, code="content_filter"))
    run = suite(1, scorers={"safe": {"type": "judge", "model": "grader", "failed_answers": "score"}}).run()
    assert run.scores["score"].tolist() == [9, 9]
    assert any("blocked" in call.block("answer") for call in server.to("grader"))


def test_a_function_gives_the_low_end_of_its_inferred_scale_where_it_applies():
    def stars(case, output):
        return None if case.case_id == "c3" else len(output)

    scorers = {"stars": stars, "first": ek.Length(min=1, when={"case_id": "c0"})}
    scores = logged(["abc", "abcde", "", ""], scorers).scores.set_index("scorer")
    assert scores.loc["stars", "score"].fillna(-1).tolist() == [3, 5, 1, -1]
    assert scores.loc["first", "status"].tolist() == ["ok"] + 3 * ["not_applicable"]


def test_rescoring_keeps_a_failed_answer_failed(server):
    fail_v2(server, completion("Half", "content_filter"))
    again = suite(1).run().rescore({"short": ek.Length(max=100)})
    assert again.scores["score"].tolist() == [1, 0]
    assert again.outputs["failure"][1] == "refused"


def test_a_run_stored_without_the_column_reads_it_as_null():
    suite(1).run(out="old")
    path = "old/outputs.parquet"
    pd.read_parquet(path).drop(columns="failure").to_parquet(path)
    assert ek.load("old").outputs["failure"].isna().tolist() == [True, True]


def test_a_cascade_and_a_fact_check_ask_nobody_about_a_failed_answer(server):
    scorers = {"tiers": ek.Cascade(cheap="bot", strong="grader"), "facts": ek.Grounded(model="grader")}
    run = logged([""], scorers, context=["Pans are iron."])
    assert run.scores["score"].tolist() == [0, 0]
    assert run.hallucinations[["silent", "failed_answers"]].to_numpy().tolist() == [[0, 1]]
    assert not server.requests
