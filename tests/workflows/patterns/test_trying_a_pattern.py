"""A quick try on the cases of one pattern."""

from helpers import suite
from server import verdict


def respond(call):
    """Every prompt but the mended one is rude in the first six cases, and wrong in the next two."""
    if call.model == "bot":
        return f"{call.user.split()[1]} {call.system}"
    number, prompt = call.block("answer").split()
    if prompt == "mended" or int(number) >= 8:
        return verdict(9)
    return verdict(2, "The tone is rude." if int(number) < 6 else "Wrong delivery date.")


def test_a_try_runs_the_cases_of_a_pattern_except_held_out_ones_and_warns_of_a_rebound(server):
    server.respond = respond
    cases = [{"case_id": f"c{n}", "input": f"question {n}", "split": "dev" if n else "test"} for n in range(12)]
    rude = suite(cases=cases).run().patterns()[0]  # Made before the holdout was set.
    assert rude.case_ids == [f"c{n}" for n in range(6)]
    attempt = suite(cases=cases, holdout={"split": "test"}).try_edit(system="mended", only=rude)
    asked = sorted(call.user for call in server.to("bot") if call.system == "mended")
    assert asked == [f"question {n}" for n in range(1, 6)]
    assert "rebound by chance" in repr(attempt)
    assert attempt.run.patterns()[0].cured == {attempt.version: [f"c{n}" for n in range(1, 6)]}
