"""A try is written where the baseline came from, and an open suite follows its files."""

import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import evalkit as ek

from helpers import suite
from server import verdict

SUITE = """\
# The shop's bot.
cases: cases.csv
models:
  bot: {model: bot, max_tokens: 50}  # The judge uses it too.
variants:
%s
# Keep these last.
scorers:
  quality: {type: judge, model: bot}
"""
PROMPT = 'Be brief: say "yes".\n\n- Één regel # alleen\n'


def opened(variants="  v1: {model: bot, system_file: prompt.md}"):
    Path("cases.csv").write_text("input\nOne?\nTwo?\n")
    Path("prompt.md").write_bytes(b"Old.\r\n")
    Path("suite.yaml").write_text(SUITE % variants)
    return ek.Suite.from_yaml()


def test_the_prompt_goes_into_its_file_and_its_answers_are_not_paid_for_again(server, capsys):
    shop = opened()
    shop.try_edit(system=PROMPT)
    before = Path("suite.yaml").read_text()
    assert shop.promote("v2").files == [Path("prompt.md")]
    assert Path("prompt.md").read_bytes() == PROMPT.replace("\n", "\r\n").encode()
    assert Path("suite.yaml").read_text() == before
    assert "-Old.\n+Be brief" in capsys.readouterr().out
    server.requests.clear()
    shop.run()
    assert all(call.block("answer") for call in server.requests)  # Only the judge, which now sees the new baseline.
    assert "already has" in repr(shop.promote("v2"))


def settings_of_judge(server):
    return {str(call.body | {"messages": None}) for call in server.requests if call.block("answer")}


WARMER = {"system": PROMPT, "temperature": 0.2}


@pytest.mark.parametrize(
    ("variants", "edit"),
    [
        ("  v1: {model: bot, system: Old.}", WARMER),
        ("  v1: {model: bot}", {"system": "no", "model": "other"}),
        ("  v1:\n    system: |\n      Old.\n      Older.\n\n    model: bot", WARMER),
        ("  v1:\n    system: Old.  # Why.\n    model:\n      model: bot\n      seed: 3", WARMER),
        ("  v1:\n    model: bot\n    system_file: prompt.md", {"system": None, "max_tokens": None}),
        ("  v1: {same_as: live}\n  live: {model: bot, system: Old.}", WARMER),
    ],
)
def test_the_suite_file_keeps_its_comments_and_its_judge(server, variants, edit):
    shop = opened(variants)
    shop.try_edit(**edit)
    assert not shop.promote().to_paste
    text = Path("suite.yaml").read_text("utf-8")
    assert all(comment in text for comment in ("# The shop's bot.", "# The judge uses it too.", "# Keep these last."))
    judged_with = settings_of_judge(server)
    server.requests.clear()
    assert shop.run().scores["score"].notna().all()
    # The baseline now asks just what the try asked. The judge keeps its own settings, and sees the new baseline.
    assert all(call.block("answer") for call in server.requests)
    assert settings_of_judge(server) <= judged_with
    assert not shop.promote(len(shop.preview()) + 1).files


def test_a_file_that_changed_since_the_try_is_left_alone():
    shop = opened()
    shop.try_edit(system=PROMPT)
    Path("prompt.md").write_text("A colleague's work.")
    with pytest.raises(ek.EvalkitError, match=r"changed since v2 was tried \(prompt.md\)"):
        shop.promote("v2")
    assert Path("prompt.md").read_text() == "A colleague's work."


def test_what_cannot_be_written_is_printed_to_paste(capsys):
    suite().try_edit(system=PROMPT, temperature=0)
    promotion = suite().promote("v3")
    assert promotion.to_paste in capsys.readouterr().out
    assert eval(f"dict({promotion.to_paste})") == {"system": PROMPT, "model": {"model": "bot", "temperature": 0}}

    shared = opened("  v1: &shared {model: bot, system: Old.}\n  twin: *shared")
    before = Path("suite.yaml").read_text()
    shared.try_edit(system="New.")
    assert shared.promote().to_paste == "system: New."
    assert Path("suite.yaml").read_text() == before


def test_an_open_suite_notices_its_changed_files(capsys):
    shop = opened()
    Path("suite.yaml").write_text(SUITE % "  mine: {model: bot, system_file: prompt.md}")
    assert list(shop.preview()) == ["mine"]
    Path("prompt.md").write_text("New.")
    Path("cases.csv").write_text("input\nThree?\n")
    assert [message["content"] for message in shop.preview()["mine"]] == ["New.", "Three?"]
    shop.preview()
    notes = [line for line in capsys.readouterr().err.splitlines() if "changed on disk" in line]
    assert [note.rpartition(": ")[2] for note in notes] == ["suite.yaml.", "cases.csv, prompt.md."]


def test_front_matter_and_other_messages_stay_in_the_prompt_file():
    text = "---\nname: Shop\n---\nsystem:\n%s\n\nuser:\nQ: {{ input }}\n"
    Path("shop.prompty").write_text(text % "Old.")
    shop = opened("  v1: {model: bot, system_file: shop.prompty}")
    shop.try_edit(system="New.")
    shop.promote()
    assert Path("shop.prompty").read_text() == text % "New."


SECRET = "hush-hush-5150"


def test_a_new_secret_reaches_neither_the_file_nor_the_screen(capsys):
    shop = opened()
    shop.try_edit(system="New.", params={"metadata": {"token": SECRET}})
    promotion = shop.promote()
    assert promotion.files == [Path("prompt.md")]
    assert "token: [key]" in promotion.to_paste
    for text in (Path("suite.yaml").read_text(), capsys.readouterr().out):
        assert SECRET not in text
        assert "[hidden-" not in text


def test_a_secret_that_the_file_holds_stays_as_it_is(server, capsys):
    address = f"{server.url}?code={SECRET}"
    shop = opened(f"  v1: {{model: {{model: other, base_url: '{address}'}}}}")
    shop.try_edit(temperature=0.5)
    assert not shop.promote().to_paste
    assert "[hidden-" not in Path("suite.yaml").read_text()
    assert SECRET not in capsys.readouterr().out
    server.requests.clear()
    ek.Suite.from_yaml().run(cache=False)
    assert {(call.query, call.body["temperature"]) for call in server.to("other")} == {(f"code={SECRET}", 0.5)}


def test_a_tool_that_only_the_kernel_knows_is_not_written(monkeypatch):
    def look_up() -> str:
        return "found"

    look_up.__module__, look_up.__qualname__ = "__main__", "look_up"
    monkeypatch.setattr("__main__.look_up", look_up, raising=False)
    shop = opened()
    shop.try_edit(tools=[look_up])
    promotion = shop.promote()
    assert not promotion.files
    assert "run: __main__:look_up" in promotion.to_paste


def test_a_price_that_was_added_after_the_try_is_neither_undone_nor_missed():
    shop = opened()
    shop.try_edit(system="New.", retries=1)
    Path("suite.yaml").write_text(Path("suite.yaml").read_text().replace("50}", "50, price: {input: 2, output: 8}}"))
    assert shop.confirm().run.calls["cost_usd"].notna().all()
    shop.promote()
    assert "model: {model: bot, retries: 1}" in Path("suite.yaml").read_text()


def test_with_a_baseline_from_git_tries_build_on_the_working_files(server):
    shop = opened("  main: {same_as: edit, ref: HEAD}\n  edit: {model: bot, system_file: prompt.md}")
    identity = "-c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false"
    for command in ("init", "add suite.yaml cases.csv prompt.md", f"{identity} commit -m first"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    shop.try_edit(system="New.")
    shop.promote()
    shop.try_edit(temperature=0.5)
    assert {call.system for call in server.requests if call.body.get("temperature") == 0.5} == {"New."}
    assert shop.promote().files == [Path("suite.yaml")]
    shop.try_edit(system="Newer.")
    Path("prompt.md").write_text("A colleague's edit.")
    with pytest.raises(ek.EvalkitError, match="has changed since v5"):
        shop.promote()


def test_promote_names_the_variants_that_the_next_run_will_still_compare():
    shop = opened("  v1: {model: bot, system_file: prompt.md}\n  v2: {model: bot, system: Older.}")
    shop.try_edit(system="New.")
    assert "the next run compares v2 with this prompt" in repr(shop.promote())


def test_a_string_of_a_python_file_is_written_with_the_settings_and_the_code_stays():
    code = '# The prompts.\nANSWER = %s\nOTHER = "Old."\n'
    Path("prompts.py").write_text(code % '"Old."')
    shop = opened("  v1: {model: bot, system_file: 'prompts.py:ANSWER'}")
    promotion = shop.promote(shop.try_edit(system=PROMPT, temperature=0.5))
    assert sorted(promotion.files) == [Path("prompts.py"), Path("suite.yaml")]
    names = runpy.run_path("prompts.py")
    assert (names["ANSWER"], names["OTHER"]) == (PROMPT, "Old.")
    assert [copy.read_text() for copy in promotion.backup.glob("*.py")] == [code % '"Old."']


@pytest.mark.parametrize("fate", ["kept", "deleted", "taken"])
def test_a_hold_that_was_stored_elsewhere_counts_while_its_run_is_there(server, fate):
    server.respond = lambda call: verdict(9 * (call.block("answer") == "Old.")) if call.block("answer") else call.system
    opened("  v1: {model: bot, system_file: prompt.md}\n  v2: {model: bot, system: Bad.}")
    Path("cases.csv").write_text("input\n" + "".join(f"Question {n}\n" for n in range(12)))
    shop = ek.Suite.from_yaml()
    assert shop.run(out="out").decision.advice == "hold"
    if fate == "kept":
        with pytest.raises(ek.EvalkitError, match="v2 was held"):
            shop.promote("v2")
        return
    shutil.rmtree("out")
    if fate == "taken":
        shutil.copytree(".", "other")
        assert ek.Suite.from_yaml("other/suite.yaml").run(out="out").decision.advice == "hold"
    assert shop.promote("v2").files == [Path("prompt.md")]
