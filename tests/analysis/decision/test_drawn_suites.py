"""What must hold for any suite, whichever features it combines. EVALKIT_DRAWS sets how many suites each test draws."""

import contextlib
import html
import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from drawn_suites import HARMLESS, RUINED, suites
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import evalkit as ek

from helpers import cli

drawing = settings(max_examples=int(os.environ.get("EVALKIT_DRAWS", 4)), phases=[Phase.generate])
ANY_KINDS = st.lists(st.sampled_from(HARMLESS + RUINED), min_size=1, max_size=2, unique=True)
WITH_A_RUINED_ONE = ANY_KINDS.filter(lambda kinds: set(kinds) & set(RUINED))


def in_a_new_folder():
    return contextlib.chdir(tempfile.mkdtemp(dir=Path.cwd()))


def advice(run, kinds):
    table = run.decision.variants.set_index("variant")["advice"]
    return {kind: table[kind] for kind in kinds}, run.decision.pick


def words(text):
    """Only the letters and digits that a person sees, whatever the markup."""
    text = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", text)
    return re.sub(r"[\W_]", "", html.unescape(re.sub(r"<[^>]+>", "", text)))


def assert_no_harm_passes(drawn, run):
    """Every test checks this of its runs, as making them is what takes the time."""
    # With no gate, stopping early is a choice not to look for harm on a part of the cases, and the sentence says so.
    if drawn.gate or not drawn.stop_early:
        assert run.decision.pick not in RUINED, run.decision
    if drawn.gate and set(drawn.kinds) & set(RUINED):
        assert run.exit_code != 0 and not run.decision, run.decision


@drawing
@given(drawn=suites(WITH_A_RUINED_ONE))
def test_a_ruined_variant_is_never_picked_and_never_passes_a_gate(server, drawn):
    drawn = replace(drawn, gate=drawn.gate or drawn.stop_early)
    with in_a_new_folder():
        run = drawn.run(server)
        assert_no_harm_passes(drawn, run)
        assert_no_harm_passes(drawn, ek.load(run.folder))


@drawing
@given(
    drawn=suites(ANY_KINDS, budget_usd=st.none()),
    change=st.sampled_from(["a loser", "a variant that fails", "reordered", "again"]),
)
def test_advice_depends_on_nothing_beside_the_point(server, drawn, change):
    changed = {
        "a loser": replace(drawn, kinds=tuple(dict.fromkeys([*drawn.kinds, "ruined_whole"]))),
        "a variant that fails": replace(drawn, kinds=("failing", *drawn.kinds)),
        "reordered": replace(drawn, shuffled=True),
        "again": drawn,
    }[change]
    with in_a_new_folder():
        first, second = drawn.run(server), changed.run(server)
        assert_no_harm_passes(drawn, first)
        assert_no_harm_passes(changed, second)
        assert advice(second, drawn.kinds) == advice(first, drawn.kinds), f"{first.decision}\n\n{second.decision}"


@pytest.mark.page
@drawing
@given(drawn=suites(ANY_KINDS, warm_cache=st.just(False)))
def test_every_screen_gives_the_same_advice_and_figures(server, drawn):
    with in_a_new_folder():
        run = drawn.run(server)
        assert_no_harm_passes(drawn, run)
        decision = run.decision
        screens = {
            "terminal": repr(run),
            "gate": cli("gate", run.folder, exits=decision.exit_code).stdout,
            "notebook": run._repr_html_(),
            "stored report": (run.folder / "report.html").read_text("utf-8"),
            "stored summary": (run.folder / "summary.md").read_text("utf-8"),
            "brief": run.report(brief=True).read_text("utf-8"),
            "comment": run.comment(),
            "JUnit": run.junit("junit.xml").read_text("utf-8"),
            "comparison": repr(ek.compare(run)),
        }
        assert [name for name, text in screens.items() if words(decision.sentence) not in words(text)] == [], decision
        past = ek.history("runs").runs
        if len(past):  # A run that scored nothing is left out.
            in_history = dict(zip(past["version"], past["advice"], strict=True))
            expected, _ = advice(run, [kind for kind in drawn.kinds if kind in in_history])
            assert {kind: in_history[kind] for kind in expected} == expected
