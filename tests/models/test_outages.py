from collections import Counter
from urllib.parse import urlsplit

import pytest
from limited import Outage, answers

import evalkit as ek

from helpers import cli, kinds, suite, write_suite
from server import PRICE, Raw, Server, default, error

QUICK = {name: {"model": name, "price": PRICE, "max_tokens": 100, "retries": 1} for name in ("bot", "grader")}


@pytest.mark.parametrize("fault", [error(500), error(529, type="overloaded_error"), Raw(0), Raw(200, "<html>")])
@pytest.mark.parametrize("concurrency", [1, 16])
def test_an_outage_longer_than_the_retries_loses_nothing(server, clock, fault, concurrency):
    server.respond = outage = Outage(after=20, seconds=0.5, fault=fault, clock=clock)
    run = answers(60, concurrency, retries=1)
    assert (run.status, run.scores["score"].count(), outage.answered) == ("complete", 60, 60)
    assert outage.refusals <= 2 * concurrency + 10


def test_the_progress_line_says_how_long_an_outage_is_waited_for(server, capsys):
    told = []

    def respond(call):
        told.append(capsys.readouterr().err)
        return "fine" if "for bot to come back" in "".join(told) else error(503)

    server.respond = respond
    assert answers(12, 16, retries=1).status == "complete"
    assert "waiting up to 5 min for bot to come back" in "".join(told)


@pytest.mark.parametrize(
    ("fault", "cases"), [(error(503), 1), (error(500), 3), (error(503), 30), (error(500), 30), (Raw(0), 30)]
)
@pytest.mark.parametrize("options", [{}, {"budget_usd": 1, "cache": False}])
def test_so_does_one_that_begins_with_the_first_request(server, clock, fault, cases, options):
    server.respond = outage = Outage(after=0, seconds=0.5, fault=fault, clock=clock)
    run = answers(cases, 16, options=options, retries=1)
    assert (run.status, run.scores["score"].count(), outage.answered) == ("complete", cases, cases)


def test_so_does_one_near_the_end(server, clock):
    server.respond = Outage(after=17, seconds=1.5, fault=error(500), clock=clock)
    assert answers(20, retries=1).status == "complete"


def test_so_does_a_server_that_starts_late(server, clock, monkeypatch):
    server.close()
    started = []
    monkeypatch.setattr(
        "evalkit.models.traffic.health.notify", lambda _: started.append(Server(urlsplit(server.url).port))
    )
    assert answers(20, 4, retries=1).status == "complete"
    started[0].close()


@pytest.mark.parametrize("after", [0, 8])
def test_so_does_one_that_begins_before_the_judge_has_ever_answered(server, clock, after):
    server.respond = Outage(after, seconds=0.5, fault=error(503), respond=default, clock=clock)
    assert suite(8, models=QUICK).run().scores["score"].count() == 16


@pytest.mark.page
def test_an_outage_that_lasts_stops_the_run_and_the_same_command_finishes_it(server, clock):
    server.respond = outage = Outage(after=30, seconds=600, fault=error(503), respond=default, clock=clock)
    write_suite(20, models=QUICK, run={"max_wait_s": 1, "concurrency": 4})
    assert "raise run.max_wait_s" in cli("run", "--out", "out", exits=2).stderr
    assert ek.load("out").status == "failed"
    assert outage.refusals < 30
    outage.seconds = 0
    assert ek.Suite.from_yaml().run(out="out").status == "complete"
    assert outage.answered == 80


@pytest.mark.parametrize("concurrency", [1, 16])
def test_requests_that_crash_the_server_fail_alone_and_are_not_waited_for(server, clock, concurrency):
    crashing = {"question 1", "question 4", "question 7"}
    server.respond = lambda call: error(500) if call.user in crashing else "fine"
    run = answers(12, concurrency, retries=1)
    assert Counter(kinds(run.scores)) == {None: 9, "api_error": 3}
    assert sum(call.user in crashing for call in server.requests) <= 9  # Two attempts each, and one at the end.
    assert clock.elapsed < 1  # One short pause before each second attempt.
    assert sum(call.user not in crashing for call in server.requests) == 9
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)


@pytest.mark.page
def test_a_variant_that_always_crashes_the_server_does_not_hold_back_the_other(server, clock):
    server.respond = lambda call: error(500) if call.system == "two" else default(call)
    scores = suite(24, models=QUICK).run().scores
    assert scores.groupby("variant")["score"].count().to_dict() == {"v1": 24, "v2": 0}


def test_no_retries_means_no_waiting(server, clock):
    server.respond = Outage(after=3, seconds=600, fault=error(503), clock=clock)
    assert Counter(kinds(answers(20, retries=0).scores)) == {None: 3, "api_error": 17}


def test_a_run_with_missing_scores_says_so_and_the_same_command_finishes_it(server, clock):
    server.respond = lambda call: error(500) if call.user == "question 2" else default(call)
    write_suite(8, models=QUICK)
    assert "2 of 16 scores are missing" in cli("run", "--out", "out").stderr
    assert ek.load("out").status == "incomplete"
    server.respond, server.requests = default, []
    cli("run", "--out", "out")
    assert (ek.load("out").status, len(server.requests)) == ("complete", 4)
