"""A function's cached and stored answers: never stale, and with no key in them."""

from pathlib import Path

import evalkit as ek

from helpers import suite

APP = """
from pathlib import Path

def answer(case):
    Path("calls.log").open("a").write("x")
    own = Path("prompts", case["input"] + ".md")
    return (own if own.exists() else Path("prompts/default.md")).read_text()
"""
SCORERS = {"short": lambda case, answer: len(answer.output) < 99}


def test_a_file_that_it_looked_for_in_vain_ends_the_cached_answer_once_it_is_there():
    Path("picky_app.py").write_text(APP)
    Path("prompts").mkdir()
    Path("prompts/default.md").write_text("Usual.")

    def answered():
        variants = {"app": {"function": "picky_app:answer", "version": "1"}}
        return suite(cases=[{"input": "refund"}], variants=variants, scorers=SCORERS).run().outputs["output"].item()

    assert (answered(), answered(), Path("calls.log").read_text()) == ("Usual.", "Usual.", "x")
    Path("prompts/refund.md").write_text("Special.")
    assert answered() == "Special."


def test_a_key_in_its_answer_is_not_stored_but_a_weak_password_stays_a_word(monkeypatch):
    key = "sk-live-4f9a8b7c6d5e"
    monkeypatch.setenv("SHOP_API_KEY", key)
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    app = ek.Function(function=lambda case: {"output": f"postgres refused {key}", "context": key}, version="1")
    run = suite(1, variants={"app": app}, scorers=SCORERS).run()
    assert run.outputs[["output", "context"]].values.tolist() == [["postgres refused [key]", "[key]"]]
    assert not [file for file in Path().rglob("*") if file.is_file() and key.encode() in file.read_bytes()]
