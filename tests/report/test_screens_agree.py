"""Every screen gives the same sentence and figures."""

import html
import re

import pytest

import evalkit as ek
from evalkit.core.text import dollars

from helpers import questions, suite


def plain(screen):
    return " ".join(html.unescape(re.sub(r"<[^>]*>|\\", "", screen)).split())


def score(case, output):
    return ek.Score(float(output), f"Worth {output}.")


def screens(run):
    page = run.report().read_text("utf-8")
    return {
        "terminal": repr(run),
        "notebook": run._repr_html_(),
        "comment": run.comment(),
        "summary.md": (run.folder / "summary.md").read_text("utf-8"),
        "page": page[page.index("<main>") : page.index("<nav")],
        "brief": run.report(brief=True).read_text("utf-8"),
    }


def test_the_means_are_those_of_the_pair_whatever_a_third_variant_lacks():
    """v2 has no score on the five cases where v1 has 0.9, and v3 has scores on eight cases only."""
    cases = [
        row | {"v1": "0.9" if n < 5 else "0.2", "v2": "?" if n < 5 else "0.7", "v3": "0.1" if n < 8 else "?"}
        for n, row in enumerate(questions(40))
    ]
    run = suite(
        cases=cases, variants={name: {"column": name} for name in ("v1", "v2", "v3")}, scorers={"q": score}
    ).run()
    assert run.decision.leader.variant == "v2"
    for name, screen in screens(run).items():
        text = plain(screen)
        assert run.decision.sentence[:200] in text, name
        assert all(figure in text for figure in ("0.20", "0.70", "35 of 35")), name


def test_the_brief_names_what_holds_the_edit_however_many_warnings_there_are():
    cases = [row | {"v1": "1", "v2": "?" if n == 9 else "0.6"} for n, row in enumerate(questions(10))]
    variants = {name: {"column": name} for name in ("v1", "v2")}
    run = suite(cases=cases, variants=variants, scorers={"q": score}, gate={"min_mean": 0.9}).run()
    [floor] = run.decision.checks.query("rule == 'min_mean'")["message"]
    assert all(floor in plain(screen) for screen in screens(run).values())


def test_an_answer_in_the_brief_stands_beside_its_own_score_and_not_a_mean(server):
    answers = {"one": iter(["1", "0.8"] * 9), "two": iter(["0.4", "0"] * 9)}
    server.respond = lambda call: next(answers[call.system])
    run = suite(1, scorers={"q": score}, run={"repeats": 2}).run()
    brief = plain(run.report(brief=True).read_text("utf-8"))
    assert "v1, scored 1: 1" in brief
    assert "v2, scored 0: 0" in brief


def test_a_run_from_the_cache_does_not_say_that_it_spent_nothing_on_nothing():
    suite().run()
    assert "Every reply came from the cache, saving $0.00" in repr(suite().run())


@pytest.mark.parametrize(
    ("amount", "written"),
    [
        (0.319, "$0.32"),
        (0.0999, "$0.10"),
        (0.05, "$0.05"),
        (0.0228, "$0.023"),
        (4.5e-5, "$0.000045"),
        (1234, "$1,234.00"),
    ],
)
def test_money_is_written_as_people_write_it(amount, written):
    assert dollars(amount) == written
