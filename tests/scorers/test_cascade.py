"""A cheap judge first, and a strong one for the doubtful cases."""

import json

import pytest
from scipy import stats

from helpers import kinds, suite
from server import completion, error, tokens, verdict

TIERS = {
    "cheap": {"model": "cheap", "price": {"input": 1, "output": 1}, "max_tokens": 50},
    "strong": {"model": "strong", "price": {"input": 10, "output": 10}, "max_tokens": 50},
}


def cascaded(server, cheap, strong, count=4, **keys):
    """`cheap` and `strong` give the score of the answer 'a3' or 'b3', or another reply."""

    def respond(call):
        score = (cheap if call.model == "cheap" else strong)(call.block("answer"))
        return completion(verdict(score), usage=tokens(90, 10)) if isinstance(score, int) else score

    server.respond = respond
    cases = [{"case_id": f"c{n}", "input": "q", "a": f"a{n}", "b": f"b{n}", "hard": str(n == 3)} for n in range(count)]
    scorers = {"quality": {"type": "cascade", "cheap": "cheap", "strong": "strong", **keys}}
    return suite(cases=cases, models=TIERS, variants={v: {"column": v} for v in "ab"}, scorers=scorers).run()


def test_doubtful_and_routed_cases_go_up_with_all_their_variants(server):
    run = cascaded(
        server, lambda answer: {"b1": 5, "a2": "Hm."}.get(answer, 9), lambda _: 8, audit=0, route={"hard": True}
    )
    notes = [json.loads(detail) for detail in run.scores["detail"]]
    assert run.scores["score"].tolist() == [9, 9] + [8] * 6
    assert [note["tier"] for note in notes] == ["cheap"] * 2 + ["strong"] * 6
    assert [note.get("why") for note in notes[::2]] == [None, "band", "no_verdict", "routed"]
    assert "a3" not in [call.block("answer") for call in server.to("cheap")]
    assert "too small to tell" in str(run)


@pytest.mark.page
@pytest.mark.parametrize(("strong", "fitness"), [(8, "fit"), (1, "unfit")])
def test_the_audit_finds_a_confidently_wrong_judge(server, strong, fitness):
    run = cascaded(server, lambda _: 9, lambda _: strong, count=80, audit=0.3)
    found = run.cascades.iloc[0]
    assert found["fitness"] == fitness
    assert 16 <= found["audited"] == len(server.to("strong")) / 2 <= 32
    expected = stats.binomtest(found["agreed"], found["audited"]).proportion_ci(method="wilson")
    assert (found["ci_low"], found["ci_high"]) == pytest.approx(expected)
    assert found["saving"] == pytest.approx(1 - 0.1 - found["audited"] / 80)
    assert ("is unfit" in str(run)) == (fitness == "unfit")
    assert f"is {fitness}" in (run.folder / "report.html").read_text()


def test_a_cached_cascade_has_nothing_left_to_pay(server, capsys):
    for _ in range(2):
        cascaded(server, lambda answer: 5 if answer == "a0" else 9, lambda _: 8, count=20, audit=0.2)
    assert "no call to pay for" in capsys.readouterr().err.split("Estimate")[-1]


def test_a_failed_strong_judge_is_a_null_only_where_there_was_doubt(server):
    run = cascaded(server, lambda answer: 5 if answer == "a0" else 9, lambda _: error(400), count=2, audit=1)
    assert kinds(run.scores) == ["bad_request", "bad_request", None, None]
    assert run.cascades["audited"].tolist() == [0]


@pytest.mark.parametrize(
    ("cluster", "distinct", "audited", "fitness"),
    [(None, 40, 40, "fit"), ("doc", 40, 40, "unknown"), (None, 4, 4, "unknown")],
    ids=["independent", "four clusters", "copies of four"],
)
def test_cases_that_go_together_prove_less_of_the_cheap_judge(server, cluster, distinct, audited, fitness):
    server.respond = lambda call: verdict(9)
    cases = [{"case_id": f"c{n}", "input": f"q{n % distinct}", "doc": n % 4, "a": "Yes."} for n in range(40)]
    scorers = {"quality": {"type": "cascade", "cheap": "cheap", "strong": "strong", "audit": 1}}
    run = suite(cases=cases, models=TIERS, variants={"a": {"column": "a"}}, scorers=scorers, cluster=cluster).run()
    assert run.cascades[["audited", "fitness"]].values.tolist() == [[audited, fitness]]


def test_the_strong_judge_rechecks_a_break_and_the_estimate_allows_for_it(server):
    def respond(call):
        answer = call.block("answer")
        if answer is None:
            is_ruined = call.system.startswith("two") and call.user == "question 3"
            return f"{'BAD' if is_ruined else 'fine'} {call.system}"
        if call.model == "strong":
            return verdict(0 if "BAD" in answer else 9)
        return verdict(5 if answer == "BAD two" else 8)  # The cheap judge has doubts only the first time.

    server.respond = respond
    models = TIERS | {"bot": TIERS["cheap"] | {"model": "bot"}}
    scorers = {"quality": {"type": "cascade", "cheap": "cheap", "strong": "strong", "audit": 0}}
    tiered = suite(20, models=models, scorers=scorers, gate=True)
    strong = suite(20, models=models, scorers={"quality": {"type": "judge", "model": "strong"}}, gate=True)
    assert tiered.estimate().rechecks == strong.estimate().rechecks
    run = tiered.run()
    assert (run.exit_code, run.decision.sentence) == (1, "Hold v2: it broke 1 case on quality (c3).")
