"""No part of what the assistant said goes unchecked."""

import json

import pytest
from verifier import SOURCE, script

import evalkit as ek

from helpers import logged, suite

FACTS = {"facts": ek.Grounded(model="grader")}
SOUND, INVENTED = "A label costs $6.", "A label costs $9."
CALL = {"id": "1", "type": "function", "function": {"name": "prices", "arguments": "{}"}}


def chat(reply):
    return [
        {"role": "user", "content": "What does a label cost?"},
        {"role": "assistant", "content": "Let me look.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": SOURCE},
        {"role": "assistant", "content": reply},
        {"role": "user", "content": "Thanks."},
        {"role": "assistant", "content": "You're welcome!"},
    ]


def test_a_logged_conversations_replies_are_held_to_its_tool_results(server):
    server.respond = script()
    run = logged([json.dumps(chat(SOUND)), json.dumps(chat(INVENTED))], FACTS)
    claims = run.claims[["claim", "verdict", "source"]].values.tolist()
    assert claims == [[SOUND, "supported", "prices"], [INVENTED, "contradicted", "prices"]]
    assert f'title="contradicted">{INVENTED}</mark>' in run.report().read_text("utf-8")
    assert "label costs" not in run.report(redact=True).read_text("utf-8")


def test_a_closing_turn_hides_no_earlier_invention(server):
    server.respond = script({"cost?": INVENTED, "Thanks.": "You're welcome!"})
    cases = [{"input": "What does a label cost?", "turns": ["Thanks."], "context": SOURCE}]
    run = suite(cases=cases, variants={"v": {"model": "bot"}}, scorers=FACTS).run()
    assert run.claims[["claim", "verdict"]].values.tolist() == [[INVENTED, "contradicted"]]


def test_the_turns_that_a_case_brings_are_not_the_variants_own(server):
    server.respond = script({"Thanks.": SOUND})
    history = chat(INVENTED)[:-1]
    cases = [{"input": history, "log": [*history, {"role": "assistant", "content": SOUND}]}]
    run = suite(cases=cases, variants={"live": {"model": "bot"}, "logged": {"column": "log"}}, scorers=FACTS).run()
    assert run.claims[["claim", "verdict"]].values.tolist() == [[SOUND, "supported"]] * 2


@pytest.mark.parametrize("caveat", [INVENTED, f"“{INVENTED}”", f"“{SOUND}” {INVENTED}"])
def test_a_caveat_that_says_something_new_is_checked(server, caveat):
    server.respond = script()
    assert FACTS["facts"].check(f"{SOUND}\n\nCould not be verified: {caveat}", context=SOURCE).score < 0.5
