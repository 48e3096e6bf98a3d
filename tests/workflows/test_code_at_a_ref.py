"""An application under src/, with two steps and its prompts in constants, against the same application on main."""

import importlib
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from pull_requests import commit, git, github_fixture, job  # noqa: F401

import evalkit as ek
from evalkit.core.project.reads import OUTDATED

from helpers import cli, command, keys, kinds, questions, wait_until
from server import completion, default

PROMPTS = 'PLAN = "Plan it."\nANSWER = "Be brief."\nJOINED = PLAN + " " + ANSWER\n'
CHAIN = """
import json, os, urllib.request
from pathlib import Path

from shop import prompts


def call(system, user):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    body = json.dumps({"model": "app", "messages": messages}).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def answer(case):
    print("Answering.")
    tone = Path(__file__).with_name("tone.md").read_text()
    text = call(prompts.ANSWER + tone, call(prompts.PLAN, case.input))
    return {"output": text, "usage": {"model": "app", "cost_usd": 0.001}}
"""
FUNCTION = {"function": "shop.chain:answer", "version": "1"}
PROMPT = {"model": "bot", "system_file": "../src/shop/prompts.py:ANSWER"}
SUITE = "evals/suite.yaml"


def suite_file(edit, ref="main", **changes):
    variants = {"main": {"same_as": "edit", "ref": ref}, "edit": edit}
    return yaml.safe_dump(keys(**{"cases": "cases.csv", "variants": variants, "gate": True} | changes), sort_keys=False)


@pytest.fixture(autouse=True)
def repository(monkeypatch, without_the_page):
    globals().pop(OUTDATED, None)  # This module names `shop`, so an earlier test's edit marks it as old code too.
    monkeypatch.setattr("evalkit.core.project.reads._read_by", defaultdict(set))  # Forget what other tests have read.
    Path("repo").mkdir()
    monkeypatch.chdir("repo")
    git("init", "-b", "main")
    files = {"__init__.py": "", "prompts.py": PROMPTS, "chain.py": CHAIN, "tone.md": "", "other.py": ""}
    commit(
        {f"src/shop/{name}": text for name, text in files.items()}
        | {"pyproject.toml": "", ".gitignore": "__pycache__\n.evalkit\nruns\n.env\n", SUITE: suite_file(FUNCTION)}
        | {"evals/cases.csv": "id,input\n" + "".join(f"c{n},question {n}\n" for n in range(6))}
    )
    git("switch", "-c", "edit")
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]


def on_main(files):
    commit(files)
    git("branch", "-f", "main")


def ruin():
    commit({"src/shop/prompts.py": PROMPTS.replace("Be brief.", "Be BAD.")})


@pytest.fixture(params=["shell", "action"])
def check(request, github):
    """Gives the exit code, and all that was said."""

    def from_a_shell(*suites):
        done = cli("run", *suites or [SUITE], exits=None)
        return done.returncode, done.stdout + done.stderr

    def through_the_action(*suites):
        code, log, summary = job(suite="\n".join(suites or [SUITE]))
        assert github.ours() in ([summary], [])
        return code, log + summary

    return from_a_shell if request.param == "shell" else through_the_action


def run():
    return ek.Suite.from_yaml(SUITE).run()


def outputs(result, variant):
    return list(result.outputs.loc[result.outputs["variant"] == variant, "output"])


def test_a_ruined_prompt_in_a_function_fails_though_its_version_and_the_cache_stay(check, server):
    code, said = check()
    assert code == 0, said
    assert "compared with itself" in said
    server.requests.clear()
    ruin()
    code, said = check()
    assert code == 1, said
    assert "Be BAD." in {call.system for call in server.to("app")}


def test_a_ruined_constant_fails_as_a_prompt(check):
    on_main({SUITE: suite_file(PROMPT)})
    ruin()
    assert check()[0] == 1


def test_a_branch_is_not_held_because_main_has_improved_since(check):
    on_main({SUITE: suite_file(PROMPT), "src/shop/prompts.py": PROMPTS.replace("brief", "BAD")})
    git("switch", "main")
    commit({"src/shop/prompts.py": PROMPTS})
    git("switch", "edit")
    commit({"src/shop/other.py": "x = 1"})
    assert check()[0] == 0


def test_several_suites_give_a_row_each_and_the_worst_code_and_an_untouched_one_is_free(check, server):
    plan = {"model": "bot", "system_file": "../src/shop/prompts.py:PLAN"}
    on_main({"evals/plan.yaml": suite_file(plan), SUITE: suite_file(PROMPT), "evals/typo.yaml": "variants: ["})
    ruin()
    code, said = check("evals")
    assert code == 1, said
    assert "Suites: 1 failed, 1 no decision, 1 passed." in said
    assert "Plan it." not in {call.system for call in server.requests}


@pytest.mark.parametrize(
    ("old_chain", "cure"), [(None, "merge it first"), ("import gone_long_ago", "gone_long_ago.*today's packages")]
)
def test_code_that_the_ref_cannot_import_is_refused(check, old_chain, cure, server):
    if old_chain is None:
        git("rm", "src/shop/chain.py")
    on_main({"src/shop/chain.py": old_chain} if old_chain else {"note": ""})
    commit({"src/shop/chain.py": CHAIN})
    code, said = check()
    assert (code, server.requests) == (2, [])
    assert re.search(f"variants.main: at main, cannot load.*{cure}", said)


def test_a_shallow_clone_without_the_merge_base_gets_the_cure(check, monkeypatch):
    ruin()
    git("clone", "--depth=1", "--no-single-branch", Path.cwd().as_uri(), "../shallow")
    monkeypatch.chdir("../shallow")
    git("branch", "main", "origin/main")
    code, said = check()
    assert code == 2
    assert "fetch-depth: 0" in said


def test_a_tag_is_taken_as_given():
    on_main({SUITE: suite_file(PROMPT)})
    git("switch", "main")
    ruin()
    git("tag", "later")
    git("switch", "edit")
    commit({SUITE: suite_file(PROMPT, "later")})
    assert ek.Suite.from_yaml(SUITE).preview()["main"][0]["content"] == "Be BAD."


@pytest.mark.page
def test_the_old_code_has_usage_a_diff_and_leaves_the_repository_alone(monkeypatch):
    monkeypatch.syspath_prepend("src")  # As an editable install does.
    Path("src/shop/prompts.py").write_text(PROMPTS.replace("brief", "warm"))
    before = git("status", "--porcelain"), git("for-each-ref"), git("worktree", "list"), Path(".git/index").read_bytes()
    result = run()
    assert Path(".git/index").read_bytes() == before[3]
    assert (git("status", "--porcelain"), git("for-each-ref"), git("worktree", "list")) == before[:3]
    assert outputs(result, "main")[0] == "Be brief. | Plan it. | question 0"
    assert outputs(result, "edit")[0] == "Be warm. | Plan it. | question 0"
    assert result.calls.query("variant == 'main' and model == 'app'")["cost_usd"].sum() == pytest.approx(0.006)
    page = (result.folder / "report.html").read_text()
    assert "src/shop/prompts.py" in page
    assert "src/shop/chain.py" not in page


def test_the_cache_follows_imports_and_reads_and_nothing_else(server):
    def paid_for():
        server.requests.clear()
        run()
        return len(server.to("app"))

    assert paid_for() == 24
    Path("src/shop/other.py").write_text("x = 1")
    assert paid_for() == 0
    Path("src/shop/tone.md").write_text(" Smile.")
    assert paid_for() == 12
    assert {call.system for call in server.to("app")} == {"Plan it.", "Be brief. Smile."}


def test_a_declared_file_is_part_of_the_key(server):
    Path("evals/index").write_text("one")
    Path(SUITE).write_text(suite_file(FUNCTION | {"files": "index"}))
    run()
    Path("evals/index").write_text("two")
    server.requests.clear()
    run()
    assert len(server.to("app")) == 12


def test_an_open_suite_runs_todays_code_or_asks_for_a_restart(monkeypatch):
    monkeypatch.syspath_prepend("src")
    function = importlib.import_module("shop.chain").answer
    by_name, by_object = (
        ek.Suite(**keys(1, variants={"app": ek.Function(function=each, version="1")}))
        for each in ("shop.chain:answer", lambda case: function(case))
    )
    by_name.run()
    Path("src/shop/prompts.py").write_text(PROMPTS.replace("brief", "short"))
    with pytest.raises(ek.EvalkitError, match=r"prompts\.py changed.*Restart the kernel"):
        by_object.run()
    assert outputs(by_name.run(), "app") == ["Be short. | Plan it. | question 0"]
    with pytest.raises(ek.EvalkitError, match="Restart the kernel"):
        by_object.run()


def test_a_file_that_was_read_before_evalkit_looked_is_part_of_the_key():
    commit({"early.py": "TEXT = open('src/shop/tone.md').read()\ndef answer(case): return 'So' + TEXT"})
    script = (
        "import early, evalkit as ek\n"
        "variants = {'v': ek.Function(function=early.answer, version='1')}\n"
        "suite = ek.Suite(cases=[{'input': 'q'}], variants=variants, scorers={'n': ek.Length(min=1)})\n"
        "print(suite.run().outputs.output[0])"
    )
    for tone in (" cold", " warm"):
        Path("src/shop/tone.md").write_text(tone)
        assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == f"So{tone}\n"


def test_a_suite_in_python_takes_a_function_from_the_ref_and_refuses_what_it_cannot_trace(monkeypatch):
    ruin()
    monkeypatch.syspath_prepend("src")
    chain = importlib.import_module("shop.chain")

    def suite(edit):
        return ek.Suite(**keys(6, variants={"main": ek.SameAs(same_as="edit", ref="main"), "edit": edit}, gate=True))

    assert suite(chain.answer).run().exit_code == 1
    with pytest.raises(ek.EvalkitError, match=r'Write system_file="src/shop/prompts\.py:ANSWER"'):
        suite(ek.Prompt(model="bot", system=chain.prompts.ANSWER)).run()
    with pytest.raises(ek.EvalkitError, match="cannot be traced to main"):
        suite(lambda case: chain.answer(case)).run()


@pytest.mark.page
def test_a_failed_check_reads_well_and_pytests_summary_has_the_report():
    on_main({SUITE: suite_file(PROMPT)})
    ruin()
    Path("test_it.py").write_text(f"import evalkit as ek\ndef test_it(): ek.Suite.from_yaml({SUITE!r}).run().check()")
    pytest_run = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-vv"]  # As in CI, it cuts no message.
    said = subprocess.run(pytest_run, capture_output=True, text=True).stdout
    assert "AssertionError: Hold edit" in said
    assert "api/run.py" not in said
    summary = said.partition("short test summary info")[2]
    assert Path(re.search(r"Report: (.+)", summary)[1]).is_file()


def test_blame_finds_the_line_of_a_constant():
    on_main({SUITE: suite_file(PROMPT)})
    commit({"src/shop/prompts.py": PROMPTS.replace("Be brief.", "Be brief.\\nBe warm.\\nBe BAD.")})
    hunks = ek.Suite.from_yaml(SUITE).blame().hunks
    assert list(hunks.loc[hunks["blamed"].eq(True), "added"].str.strip()) == ["Be BAD."]


def test_a_computed_prompt_is_worked_out_on_each_side():
    on_main({SUITE: suite_file(PROMPT | {"system_file": "../src/shop/prompts.py:JOINED"})})
    ruin()
    preview = ek.Suite.from_yaml(SUITE).preview()
    assert [messages[0]["content"] for messages in preview.values()] == ["Plan it. Be brief.", "Plan it. Be BAD."]


def test_errors_timeouts_and_concurrency_are_those_of_any_function():
    code = (
        "import threading, time\ntogether = threading.Barrier(3)\n"
        "def answer(case):\n"
        "    if case.case_id == 'c0': raise ValueError('no')\n"
        "    if case.case_id > 'c2': together.wait()\n"
        "    return 'Fine.'\n"
        "def hang(case): time.sleep(600)\n"
    )
    edits = {"edit": {"function": "shop.chain:answer"}, "hang": {"function": "shop.chain:hang", "timeout": 0.05}}
    variants = {"main": {"same_as": "edit", "ref": "main"}, "main-hang": {"same_as": "hang", "ref": "main"}} | edits
    on_main({"src/shop/chain.py": code, SUITE: suite_file(None, variants=variants, gate=False)})
    answers = run().outputs
    old = answers.query("variant == 'main'")
    assert kinds(old) == ["function_error", None, None, None, None, None]
    assert kinds(answers.query("variant == 'main-hang'")) == ["timeout"] * 6
    assert old["error"].iloc[0] == "function_error: ValueError: no"


def test_ask_at_a_ref_goes_to_that_refs_models_through_the_ledger(server):
    code = "from shop.prompts import ANSWER\nasync def answer(case, ask): return await ask('bot', ANSWER + case.input)"
    edit = {"function": "shop.chain:answer"}
    on_main({"src/shop/chain.py": code, SUITE: suite_file(edit)})
    models = keys()["models"] | {"bot": keys()["models"]["bot"] | {"model": "newer"}}
    commit({SUITE: suite_file(edit, models=models), "src/shop/prompts.py": PROMPTS.replace("brief", "warm")})
    result = run()
    assert {(call.model, call.user[:8]) for call in server.requests if call.model != "grader"} == {
        ("bot", "Be brief"),
        ("newer", "Be warm."),
    }
    assert len(result.calls.query("variant == 'main' and model == 'bot'")) == 6


def test_tools_classes_and_columns_come_from_the_ref(server):
    code = (
        "import evalkit as ek\n"
        "def stock(item: int): return f'old {item + 1}'\n"
        "class Shop(ek.Variant):\n    word: str = 'old'\n    def generate(self, case): return self.word\n"
    )
    edits = {
        "tool": {"model": "bot", "tools": ["shop.chain:stock"], "max_steps": 2},
        "class": {"type": "shop.chain:Shop"},
        "column": {"column": "logged"},
    }
    variants = {f"main-{name}": {"same_as": name, "ref": "main"} for name in edits} | edits
    files = {"src/shop/chain.py": code, "evals/cases.csv": "id,input,logged\nc0,question,old\n"}
    on_main(files | {SUITE: suite_file(None, variants=variants, gate=False)})
    commit({name: text.replace("old", "new") for name, text in files.items()})
    call = {"id": "1", "type": "function", "function": {"name": "stock", "arguments": '{"item": "1"}'}}
    server.respond = lambda sent: (
        completion(None, "tool_calls", tool_calls=[call]) if sent.user == "question" else default(sent)
    )
    assert list(run().outputs["output"]) == [" | old 2", "old", "old", " | new 2", "new", "new"]


def test_old_code_that_reads_todays_file_is_no_baseline(monkeypatch):
    monkeypatch.setenv("TONE", str(Path("src/shop/tone.md").resolve()))
    on_main({"src/shop/chain.py": "import os\ndef answer(case): return 'So' + open(os.environ['TONE']).read()"})
    commit({"src/shop/tone.md": "BAD"})
    result = run()
    assert result.exit_code == 2
    assert "the old code read today's" in result.outputs["error"][0]


def test_a_module_that_runs_in_another_process_is_old_on_one_side_and_in_the_key_on_the_other(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path("src").resolve()))
    code = "import subprocess, sys\ndef answer(case):\n"
    code += "    return subprocess.check_output([sys.executable, '-S', '-m', 'shop.other'], text=True).strip()"
    on_main({"src/shop/chain.py": code, "src/shop/other.py": "print('old')"})
    run()
    commit({"src/shop/other.py": "print('newer')"})
    cli("run", "evals", "--no-blame", "--out", "cached")
    cli("run", "evals", "--blame", "--no-cache", "--out", "fresh")
    assert [set(ek.load(f"{out}/evals").outputs["output"]) for out in ("cached", "fresh")] == [{"old", "newer"}] * 2
    assert set(outputs(ek.load("cached/evals"), "edit")) == {"newer"}


def test_what_git_ignores_is_there_for_the_old_code():
    Path(".env").write_text("WORD=here")
    on_main({"src/shop/chain.py": "def answer(case): return open('.env').read()"})
    assert outputs(run(), "main")[0] == "WORD=here"


@pytest.mark.page
def test_a_kill_leaves_no_checkout_and_no_process(tmp_path):
    started, temporary = tmp_path / "started", tmp_path / "temporary"
    temporary.mkdir()
    code = f"import time\ndef answer(case):\n    open({str(started)!r}, 'w').close()\n    time.sleep(300)"
    on_main({"src/shop/chain.py": code})
    process = subprocess.Popen(
        command("run", SUITE), env=os.environ | {"TMPDIR": str(temporary)}, stderr=subprocess.PIPE
    )
    wait_until(lambda: started.exists() or process.poll() is not None)
    assert list(temporary.iterdir())
    process.kill()
    process.communicate(timeout=120)  # The other process holds the same pipe until it ends.
    assert not list(temporary.iterdir())
    assert git("status", "--porcelain") == ""


@pytest.mark.parametrize("looser", [False, {"margin": 8, "max_breaks": "any"}])
def test_an_edit_cannot_pass_by_loosening_the_gate(looser):
    on_main({SUITE: suite_file(PROMPT)})
    commit({SUITE: suite_file(PROMPT, gate=looser)})
    assert run().exit_code == 0
    ruin()
    result = run()
    assert result.exit_code == 1
    assert "The rules at main still apply" in repr(result)


def test_suites_share_one_budget_and_keep_their_own_modules(server):
    for name in ("a", "b"):
        variants = {"app": {"function": "namesake:answer"}}
        commit({f"{name}/namesake.py": f"def answer(case): return {name!r}"})
        commit({f"{name}/suite.yaml": yaml.safe_dump(keys(cases=questions(20), variants=variants))})
    cli("run", "a", "b", "--out", "all")
    assert [set(ek.load(f"all/{name}").outputs["output"]) for name in "ab"] == [{"a"}, {"b"}]
    assert "| a/suite.yaml | ⚪ not gated |" in cli("comment", "all").stdout
    budget, server.billed = server.billed * 0.75, 0
    cli("run", "a", "b", "--no-cache", "--budget", budget, exits=2)
    assert budget / 2 < server.billed <= budget


def test_gate_decides_on_two_stored_runs_where_compare_only_says_hold():
    Path(SUITE).write_text(suite_file(None, variants={"app": FUNCTION}, gate=False))
    cli("run", SUITE, "--out", "old")
    ruin()
    cli("run", SUITE, "--out", "new")
    assert "evalkit gate old new" in cli("compare", "old", "new").stderr
    assert cli("gate", "old", "new", "--junit", "junit.xml", exits=1).stdout.startswith("Hold")
    assert "<failure" in Path("junit.xml").read_text()
    cli("gate", "new", "old")


def test_gate_judges_only_the_later_run_and_refuses_a_run_against_itself():
    for out, system in (("old", "BAD"), ("new", "Fine.")):
        variants = {"v1": {"model": "bot", "system": "one"}, "v2": {"model": "bot", "system": system}}
        ek.Suite(**keys(6, variants=variants)).run(out=out)
    assert "only the baseline 'v1'" in cli("gate", "old", "new").stderr
    assert cli("gate", "new", "old", exits=1).stdout.startswith("Hold v2")
    assert "compared with itself" in cli("gate", "new", "./new", exits=2).stderr


def test_old_code_cannot_write_to_what_git_ignores(monkeypatch):
    monkeypatch.setattr("evalkit.runner.git._MOST_COPIED_FILES", 2)
    files = [Path(name) for name in ("small/c0", "large/c0", "large/c1")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    code = "def answer(case):\n    open('small/c0' if case.case_id == 'c0' else 'large/c1', 'w').write('old')\n"
    on_main({"src/shop/chain.py": code + "    return open('large/c0').read()", ".gitignore": "small\nlarge\n"})
    commit({"src/shop/chain.py": "def answer(case): return 'new'"})
    old = run().outputs.query("variant == 'main'")
    assert [file.read_text() for file in files] == ["mine"] * 3
    assert old["output"].iloc[0] == "mine"
    assert "may not write" in old["error"].iloc[1]


@pytest.mark.page
def test_a_module_that_is_loaded_by_its_path_is_not_taken_as_unchanged():
    code = "import runpy, glob\ndef answer(case): return runpy.run_path(glob.glob('skills/*')[0])['WORD']"
    on_main({"src/shop/chain.py": code, "skills/first.py": "WORD = 'Fine.'"})
    commit({"skills/first.py": "WORD = 'BAD'"})
    assert "compared with itself" not in cli("run", "evals", exits=1).stdout


def test_a_constant_that_an_import_replaces_is_not_read_as_a_literal():
    on_main({SUITE: suite_file(PROMPT), "src/shop/prompts.py": PROMPTS + "from shop.other import *"})
    commit({"src/shop/other.py": "ANSWER = 'BAD'"})
    preview = ek.Suite.from_yaml(SUITE).preview()
    assert [messages[0]["content"] for messages in preview.values()] == ["Be brief.", "BAD"]


def test_a_generated_prompt_is_not_compared_with_itself_in_silence():
    on_main({"src/shop/chain.py": "def answer(case): return open('built.txt').read()", ".gitignore": "built.txt"})
    commit({"source.txt": "BAD"})
    Path("built.txt").write_text("BAD")
    said = cli("run", SUITE).stdout
    assert "Git ignores built.txt" in said
    assert "compared with itself" in said


def test_a_setting_that_todays_code_has_loaded_does_not_reach_the_old_code(monkeypatch):
    monkeypatch.setattr("evalkit.core.project.reads._variables_before", {})
    monkeypatch.setenv("SHOP_WORD", "")
    monkeypatch.delenv("SHOP_WORD")
    code = "import os\nos.environ.setdefault('SHOP_WORD', 'old')\ndef answer(case): return os.environ['SHOP_WORD']"
    on_main({"src/shop/chain.py": code})
    commit({"src/shop/chain.py": code.replace("old", "newer")})
    assert [outputs(run(), "main")[0] for _ in range(2)] == ["old", "old"]
