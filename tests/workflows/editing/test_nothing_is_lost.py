"""A version is its content: no work is overwritten, and no text is vouched for that was not tested."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import evalkit as ek

from helpers import cli, questions, suite, write_suite
from server import default

FILES = {name: {"model": "bot", "system_file": f"{name}.md"} for name in ("v1", "v2")}


@pytest.fixture(autouse=True)
def good_where_the_prompt_is_wise_or_names_the_case(server):
    def respond(call):
        if call.block("answer") is not None:
            return default(call)
        words, case = call.system.split(), "c" + call.user.split()[-1]
        is_good = (case in words or "wise" in words) and f"-{case}" not in words
        return f"{'fine' if is_good else 'BAD'}: {case}"

    server.respond = respond


def project(v1="weak", v2="wise", count=12, **keys):
    Path("v1.md").write_text(v1)
    Path("v2.md").write_text(v2)
    return ek.Suite.from_yaml(write_suite(count, **{"variants": FILES} | keys))


def python(program):
    return subprocess.Popen(
        [sys.executable, "-c", f"import evalkit as ek\n{program}"], stdout=subprocess.PIPE, text=True
    )


def test_work_on_the_baseline_is_overwritten_only_by_force_and_then_copied():
    shop = project()
    shop.run()
    Path("v1.md").write_text("An afternoon's work.")
    with pytest.raises(ek.EvalkitError, match=r"baseline has changed since v2 was tried \(v1.md\)"):
        shop.promote("v2")
    assert Path("v1.md").read_text() == "An afternoon's work."
    promotion = shop.promote("v2", force=True)
    assert Path("v1.md").read_text() == "wise"
    assert [copy.read_text() for copy in promotion.backup.iterdir()] == ["An afternoon's work."]


KILLED = """
import os, signal, sys

def kill_before_the_second_write(event, arguments):
    if event == "os.rename" and os.path.basename(arguments[1]) in ("v1.md", "suite.yaml"):
        if written:
            os.kill(os.getpid(), signal.SIGKILL)
        written.append(arguments[1])

written = []
sys.addaudithook(kill_before_the_second_write)
ek.Suite.from_yaml().promote()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
def test_a_kill_between_two_writes_is_undone():
    shop = project(count=2)
    shop.try_edit(system="wise too", temperature=0.5)
    files = [Path("v1.md"), Path("suite.yaml")]
    before = [file.read_bytes() for file in files]
    with python(KILLED) as killed:
        assert killed.wait(120) == -signal.SIGKILL
    assert [file.read_bytes() == old for file, old in zip(files, before, strict=True)].count(True) == 1
    ek.Suite.from_yaml()
    assert [file.read_bytes() for file in files] == before
    assert not list(Path().glob(".*.new"))
    assert sorted(shop.promote().files) == sorted(files)


def test_a_write_that_fails_takes_the_other_back():
    shop = project(count=2)
    shop.try_edit(system="wise too", temperature=0.5)
    replace = Path.replace

    def disk_is_full(draft, target):
        if target.name == "suite.yaml":
            raise OSError(28, "No space left on device", str(target))
        return replace(draft, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ek.EvalkitError, match="No space left"):
        patch.setattr(Path, "replace", disk_is_full)
        shop.promote()
    assert Path("v1.md").read_text() == "weak"


def test_a_confirmation_vouches_only_for_the_text_that_it_tested():
    shop = project()
    confirmed = shop.confirm("v2")
    Path("v2.md").write_text("never tested")
    with pytest.raises(ek.EvalkitError, match="v2 has changed since it was tested"):
        shop.promote("v2")
    assert "Ship v2" in repr(shop.promote(confirmed))
    assert Path("v1.md").read_text() == "wise"
    assert "Ship v2" not in repr(shop.promote("v2", force=True))


def test_two_tries_at_once_get_two_numbers_and_the_held_one_is_refused(server):
    shop = project("wise -c0", variants={"v1": FILES["v1"]})
    both_running, respond = {"wise": threading.Event(), "weak": threading.Event()}, server.respond

    def wait_for_the_other(call):
        if call.system in both_running:
            both_running[call.system].set()
            assert all(event.wait(120) for event in both_running.values())
        return respond(call)

    server.respond = wait_for_the_other
    processes = [python(f"print(ek.Suite.from_yaml().try_edit(system={text!r}).version)") for text in both_running]
    good, held = (process.communicate(timeout=200)[0].strip() for process in processes)
    assert {good, held} == {"v2", "v3"}
    with pytest.raises(ek.EvalkitError, match=f"{held} was held"):
        shop.promote(held)
    assert "Wrote" in cli("promote", good).stdout
    assert Path("v1.md").read_text() == "wise"


def test_after_a_failed_confirmation_the_same_try_does_not_say_ship():
    shop = project(count=40, holdout=0.3)
    memorised = " ".join(shop.try_edit(system="look").run.cases["case_id"])
    tried = shop.try_edit(system=memorised)
    assert tried.decision.advice == "ship"
    assert shop.confirm(tried).decision.advice != "ship"
    again = shop.try_edit(system=memorised)
    assert again.decision.sentence == f"Not sure about {tried.version}: it has already failed its confirmation."


def test_a_notebook_gives_the_same_result_each_time_it_is_run_from_the_top(server):
    project(count=40, holdout=0.4, variants={"v1": FILES["v1"]})

    def run_all():
        shop, results = ek.Suite.from_yaml(), []
        for text in (" ".join(f"c{n}" for n in range(0, 40, 2)), "wise"):
            tried = shop.try_edit(system=text)
            confirmed = shop.confirm()
            shop.promote(tried)
            results += [tried.decision.sentence, confirmed.decision.sentence, "used 2 times" in repr(confirmed)]
        return results, Path("v1.md").read_text()

    first = run_all()
    server.requests.clear()
    assert run_all() == first
    assert (first[0][4][:7], first[1], server.requests) == ("Ship v3", "wise", [])
    assert list(ek.history().versions["version"]) == ["v1", "v2", "v3"]
    assert "v2, or a fix of it, has been promoted" in repr(ek.Suite.from_yaml().confirm("v2"))


def test_a_hold_stands_in_the_history_until_a_confirmation_lifts_it():
    strict = {"critical": ["c0"]}
    project(v1="c0", v2="wise -c0", gate=strict).run()
    lax = project(v1="c0", v2="wise -c0", gate={"max_breaks": "any"})
    lax.run()
    past = ek.history()
    assert list(past.runs["advice"]) == ["baseline", "hold", "baseline", "ship"]
    assert past.best == "v1"
    assert "Hold v2" in repr(past)
    with pytest.raises(ek.EvalkitError, match="v2 was held"):
        lax.promote("v2")
    lax.confirm("v2")
    assert ek.history().best == "v2"
    assert lax.promote("v2").files


@pytest.mark.parametrize("holdout", [0.5, {"split": "test"}])
def test_a_copy_of_a_held_out_case_is_held_out(holdout):
    cases = [row | {"split": "test" if n < 6 else "dev"} for n, row in enumerate(questions(12))]
    copies = [{"case_id": f"again-{n}", "input": f"Question  {n}", "split": "dev"} for n in range(12)]
    seen = set(suite(cases=cases + copies, holdout=holdout).try_edit(system="look").run.cases["case_id"])
    assert 0 < len(seen) < 24
    assert all((f"c{n}" in seen) == (f"again-{n}" in seen) for n in range(12))


def test_neither_a_judges_examples_nor_the_history_show_a_held_out_case(server):
    cases = [row | {"split": "test" if n < 2 else "dev"} for n, row in enumerate(questions(6))]
    examples = [{"input": f"question {n}", "output": f"labelled {n}", "score": 9} for n in (0, 2)]
    keys = {"cases": cases, "scorers": {"quality": {"type": "judge", "model": "grader", "examples": examples}}}
    project("wise", "wise -c0 -c3", **keys).run()
    server.requests.clear()
    project("wise", "wise -c0 -c3", holdout={"split": "test"}, **keys).try_edit(system="look")
    sent = str([call.body for call in server.requests])
    assert "labelled 2" in sent and "labelled 0" not in sent
    past = ek.history()
    assert sorted(past.cases.index) == ["c2", "c3", "c4", "c5"]
    assert "c0" not in {*past.breaks["case_id"], *past.plot_cases().layout.yaxis.ticktext}
    assert "c0" not in past._repr_html_().partition("<div")[2]
