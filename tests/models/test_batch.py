import pytest

import evalkit as ek
from evalkit.core.text import dollars

from batch_api import BatchApi
from helpers import cli, kinds, suite, write_suite
from server import PRICE, Raw, completion, default, error, verdict

MODELS = {name: {"model": name, "price": PRICE, "max_tokens": 100, "backend": "batch"} for name in ("bot", "grader")}

RULE, DAY = {"short": {"type": "length", "max": 9}}, {"daily_budget_usd": 0.012}


@pytest.fixture
def api(server):
    return BatchApi(server)


def until_done(tried, **options):
    for _ in range(60):
        if (run := tried.run(**options)).status != "waiting":
            return run
    raise AssertionError("the run never ended")


def test_two_waves_give_the_live_scores_at_half_the_price(server, api):
    server.respond = lambda call: verdict(len(call.block("answer")) % 11) if call.model == "grader" else default(call)
    live = suite(12).run(cache="live.db")
    api.polls = 2
    run = suite(12, models=MODELS).run(wait=True)
    assert run.scores.equals(live.scores)
    assert (len(api.batches), len(api.lines), len(server.requests)) == (2, 48, 48)
    assert run.calls["billed_usd"].sum() == pytest.approx(live.calls["billed_usd"].sum() / 2)
    assert suite(12, models=MODELS).run().calls["billed_usd"].sum() == 0


def test_a_batch_from_a_new_snapshot_orders_the_stale_side_once(server, api):
    server.respond = lambda call: completion("old") | {"model": "bot-01"}
    suite(4, variants={"v1": {"model": "bot", "system": "one"}}, scorers=RULE).run()
    server.respond, server.billed, api.polls = lambda call: completion("new") | {"model": "bot-06"}, 0, 2
    run = until_done(suite(4, models=MODELS, scorers=RULE))
    assert (run.status, set(run.outputs["output"]), len(api.lines)) == ("complete", {"new"}, 8)
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)


@pytest.mark.page
def test_the_command_exits_3_and_never_orders_twice(server, api):
    api.polls = 2
    write_suite(models=MODELS)
    assert "--wait" in cli("run", exits=3).stderr
    waiting = ek.Suite.from_yaml().run()
    assert set(waiting.scores["status"]) == {"not_run"}
    run = ek.Suite.from_yaml().run()
    assert (run.status, run.folder, len(api.lines)) == ("complete", waiting.folder, 16)
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)


@pytest.mark.parametrize("cache", [True, False])
def test_failures_and_second_asks_come_to_an_end(server, api, cache):
    def respond(call):
        if call.model == "bot":
            return error(400, code="context_length_exceeded") if call.user == "question 0" else "fine"
        return "Hm." if call.block("input") == "question 1" else verdict(9)

    server.respond, api.polls = respond, 2
    tried = suite(3, models=MODELS, variants={"v": {"model": "bot"}})
    run = until_done(tried, cache=cache)
    assert kinds(run.scores) == ["context_length", "judge_unparseable", None]
    assert len(api.lines) == 6
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)
    server.respond = default
    assert until_done(tried, cache=cache).scores["score"].tolist() == [9, 9, 9]


def test_an_expired_batch_keeps_its_replies_and_orders_the_rest(api):
    api.ending = lambda batch, lines: ("expired", lines[:5]) if batch["id"] == "batch_0" else ("completed", lines)
    run = until_done(suite(models=MODELS))
    assert run.scores["score"].tolist() == [9] * 8
    assert len(api.lines) == 16 + 3


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        ("failed", "invalid_json_line", "batch_failed"),
        ("cancelled", None, "batch_cancelled"),
        ("failed", "token_limit_exceeded", None),
    ],
)
def test_a_batch_that_does_not_run(api, status, code, kind):
    def ending(batch, lines):
        if batch["id"] != "batch_0":
            return "completed", lines
        batch["errors"] = code and {"data": [{"code": code, "message": "No"}]}
        return status, []

    api.ending = ending
    assert kinds(until_done(suite(models=MODELS)).scores) == [kind] * 8


def test_a_batch_whose_confirmation_was_lost_is_found_by_its_tag(api):
    api.created = lambda batch: Raw(0)
    assert suite(models=MODELS).run().status == "waiting"
    api.batches["someone_elses"] = {"id": "someone_elses", "metadata": None}
    assert until_done(suite(models=MODELS)).scores["score"].tolist() == [9] * 8
    assert len(api.lines) == 16


def test_a_wave_is_split_at_the_providers_limit(api, monkeypatch):
    monkeypatch.setattr("evalkit.models.backends.batch_order.MOST_LINES", 3)
    assert until_done(suite(models=MODELS)).scores["score"].count() == 8
    assert len(api.batches) == 6


def test_a_live_bot_and_a_batch_judge_make_one_batch(server, api):
    server.hold_until_at_once(3)
    assert suite(20, models=MODELS | {"bot": "bot"}).run(concurrency=3).status == "complete"
    assert (len(api.batches), server.most_at_once) == (1, 3)


def test_the_budget_holds_across_commands(server, api):
    api.polls = 2
    run = until_done(suite(60, models=MODELS), budget_usd=0.02)
    assert run.status == "partial"
    assert 0.01 < server.billed <= 0.02
    assert run.scores["score"].count() == run.outputs["output"].count() == len(api.lines) / 2


@pytest.mark.parametrize(("backend", "cap"), [("live", 0.3), ("batch", 0.15)])
def test_so_it_does_when_an_earlier_command_paid_for_cut_replies(server, api, backend, cap):
    server.respond = lambda call: verdict(9) if call.block("answer") else f"{call.user} " + "word " * 4000
    api.polls = 2
    models = MODELS | {"bot": {"model": "bot", "price": PRICE, "backend": backend}}
    run = until_done(suite(12, models=models, variants={"v": {"model": "bot"}}), budget_usd=cap)
    assert run.status == "partial"
    assert cap / 2 < server.billed <= cap


def test_a_server_without_the_api_says_so():
    run = suite(models=MODELS).run()
    assert (run.status, set(kinds(run.scores))) == ("failed", {"no_batch_api"})


@pytest.mark.parametrize("live", ["bot", "grader"])
@pytest.mark.parametrize("cache", [True, False])
def test_one_budget_covers_every_command_of_a_run_that_is_partly_live(server, api, live, cache):
    server.respond, api.polls = lambda call: verdict(9, "x" * 300) if call.block("answer") else call.user * 30, 2
    tried = suite(60, models=MODELS | {live: MODELS[live] | {"backend": "live"}})
    run = until_done(tried, budget_usd=0.03, cache=cache)
    assert run.scores["score"].count() > 0
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)
    assert server.billed <= 0.03


def test_pending_batches_count_against_the_day(server, api):
    api.polls = 2
    suites = [
        suite(
            10, name=f"s{n}", models=MODELS, variants={"v": {"model": "bot", "system": f"{n}"}}, scorers=RULE, run=DAY
        )
        for n in range(6)
    ]
    assert [tried.run().status for tried in suites][::5] == ["waiting", "partial"]
    assert len(api.lines) * 100 * PRICE["output"] / 2e6 <= DAY["daily_budget_usd"]
    assert suites[0].run().status == "complete"


def test_polling_adds_nothing_to_the_days_total(server, api, capsys):
    server.respond, api.polls = lambda call: "Hm." if call.block("answer") else call.user, 4
    until_done(suite(models=MODELS))
    spent = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Spent")]
    assert f"; {dollars(server.billed)} today" in spent[-1]


@pytest.mark.parametrize("spoil", [lambda text: "<html>Back soon</html>", lambda text: text[:500], lambda text: ""])
def test_results_that_arrive_spoiled_are_fetched_again_and_not_ordered_again(server, api, spoil):
    downloads = []

    def route(method, path, *rest):
        raw = api.route(method, path, *rest)
        if path.endswith("/content"):
            downloads.append(path)
            return Raw(200, spoil(raw.body)) if len(downloads) == 1 else raw
        return raw

    server.routes = route
    api.created = lambda batch: Raw(200, batch.update(request_counts={"completed": 8}) or batch)
    assert until_done(suite(models=MODELS)).scores["score"].tolist() == [9] * 8
    assert len(api.lines) == 16


@pytest.mark.parametrize("fault", [Raw(200, "<html>Back soon</html>"), error(403, "Request blocked: firewall")])
def test_results_that_cannot_be_had_for_a_while_stay_on_order(server, api, fault):
    server.routes = lambda method, path, *rest: fault if "/content" in path else api.route(method, path, *rest)
    assert suite(models=MODELS).run().scores["score"].count() == 0
    server.routes = api.route
    assert until_done(suite(models=MODELS)).scores["score"].tolist() == [9] * 8
    assert len(api.lines) == 16


@pytest.mark.parametrize("errors", [[{"message": "Bad file"}], {"data": ["Bad file"]}, {"message": "Bad file"}])
def test_the_errors_of_a_failed_batch_are_read_in_any_shape(api, errors):
    api.ending = lambda batch, lines: batch.update(errors=errors) or ("failed", [])
    assert "Bad file" in suite(models=MODELS).run().scores["error"][0]
