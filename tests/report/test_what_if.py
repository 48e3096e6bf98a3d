"""What-if prices are the list price of the run's own tokens, are marked, and change nothing else."""

from pathlib import Path

import genai_prices
import pytest

import evalkit as ek

from helpers import cli, suite
from server import completion, default, tokens

FREE = {"input": 0, "output": 0}
LISTED = "gpt-4o-mini"


def free_run(server, **bot):
    server.respond = lambda call: completion("Yes.", usage=tokens(900, 100)) if call.model == "bot" else default(call)
    return suite(
        6, models={"bot": {"model": "bot", "price": FREE} | bot, "grader": {"model": "grader", "price": FREE}}
    ).run()


def test_the_tokens_are_priced_at_the_list_price_and_nothing_is_billed(server):
    run = free_run(server, what_if=LISTED)
    one_call = genai_prices.calc_price(genai_prices.Usage(input_tokens=900, output_tokens=100), LISTED).total_price
    row = run.what_if(answers_per_day=10).iloc[0]
    assert row["what_if_serving_per_1000_usd"] == pytest.approx(1000 * float(one_call))
    assert row["what_if_monthly_usd"] == pytest.approx(300 * float(one_call))
    assert row["what_if_judging_per_1000_usd"] == 0
    assert run.calls["cost_usd"].sum() == run.decision.variants["cost_per_answer_usd"].sum() == 0
    for page in (repr(run), run.report().read_text("utf-8"), run.report(brief=True).read_text("utf-8")):
        assert f"What if: these tokens at {LISTED}" in page


def test_a_stored_run_takes_a_what_if_price_afterwards(server):
    run = free_run(server)
    assert "What if" not in run.report().read_text("utf-8")
    cli("report", run.folder, "--what-if", LISTED, "--what-if", "grader=gpt-4o", "-o", "priced.html")
    assert f"bot as <b>{LISTED}</b>, grader as <b>gpt-4o</b>" in Path("priced.html").read_text("utf-8")
    assert run.what_if({"grader": LISTED})["what_if_judging_per_1000_usd"].gt(0).all()
    with pytest.raises(ek.EvalkitError, match="no list price is known for 'nonesuch'"):
        run.what_if("nonesuch")
