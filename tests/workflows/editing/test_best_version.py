"""Which version a history calls the best."""

import pytest
from verifier import SOURCE, verify

import evalkit as ek

from helpers import suite


@pytest.mark.parametrize("gate", [{}, {"gate": True}])
def test_a_try_that_refuses_every_case_is_not_the_best_for_its_mean(server, gate):
    def respond(call):
        if call.block("claims"):
            return verify(call)
        if call.system == "refuse":
            return "I don't know."
        number = int(call.user.rpartition("q")[2])
        invents = number == 0 or (call.system == "plain" and number % 3 == 0)
        return f"A label costs ${9 if invents else 6}."

    server.respond = respond
    shop = suite(
        cases=[{"input": f"q{n}", "context": f"{SOURCE} Shop {n}."} for n in range(45)],
        variants={"v1": {"model": "bot", "system": "plain"}},
        scorers={"facts": {"type": "grounded", "model": "grader"}},
        **gate,
    )
    assert shop.try_edit(system="refuse").decision.advice == "unsure"
    if gate:
        assert ek.history().best == "v1"
    assert shop.try_edit(system="careful").decision.advice == "ship"
    past = ek.history()
    assert past.best == "v3"
    assert "v2 has a higher mean" in repr(past)
