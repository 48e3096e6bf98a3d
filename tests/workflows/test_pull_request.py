"""A baseline from git, and the action's own steps against a loopback server that follows GitHub's comment API."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from pull_requests import TOKEN, commit, git, github_fixture, job  # noqa: F401

import evalkit as ek
from evalkit.workflows.github import publish
from evalkit.workflows.starter_project import write_starter

from helpers import ROOT, keys, write_suite
from server import default

VARIANTS = {"main": {"same_as": "edit", "ref": "main"}, "edit": {"model": "bot", "system_file": "bot.md"}}


def suite_file(**changes):
    return yaml.safe_dump(keys(**{"cases": "cases.csv", "variants": VARIANTS, "gate": True} | changes), sort_keys=False)


def cases(count):
    return "id,input\n" + "".join(f"c{n},question {n}\n" for n in range(count))


@pytest.fixture
def repository(monkeypatch):
    Path("repo").mkdir()
    monkeypatch.chdir("repo")
    git("init", "-b", "main")
    commit({"my evals/suite.yaml": suite_file(), "my evals/cases.csv": cases(6), "my evals/bot.md": "Be brief.\n"})
    git("switch", "-c", "edit")


def load():
    return ek.Suite.from_yaml("my evals/suite.yaml")


def test_the_baseline_has_the_prompt_model_and_parameters_of_the_ref(repository, server):
    models = {"bot": {"model": "newer", "temperature": 0}, "grader": keys()["models"]["grader"]}
    commit({"my evals/suite.yaml": suite_file(models=models), "my evals/bot.md": "Be warm.\n"})
    run = load().run()
    sent = {(c.model, c.system, c.body.get("temperature")) for c in server.requests if c.model != "grader"}
    assert sent == {("bot", "Be brief.", None), ("newer", "Be warm.", 0)}
    assert f"The baseline is main at {git('rev-parse', 'main')[:7]}" in run.comment()
    assert "This branch" not in run.comment()


def test_a_suite_built_in_python_takes_its_files_from_the_ref(repository):
    commit({"my evals/bot.md": "Be warm.\n"})
    variants = {
        "main": ek.SameAs(same_as="edit", ref="main"),
        "edit": ek.Prompt(model="bot", system_file="my evals/bot.md"),
    }
    preview = ek.Suite(**keys(variants=variants)).preview()
    assert [messages[0]["content"] for messages in preview.values()] == ["Be brief.", "Be warm."]


def test_the_comment_says_when_the_branch_makes_the_test_easier(repository):
    scorers = {"quality": {"type": "judge", "model": "grader", "rubric_file": "rubric.md"}}
    strict = {"min_mean": 8, "critical": ["c0", "c1"], "max_cost_rise": 0.1}
    commit({"my evals/suite.yaml": suite_file(scorers=scorers, gate=strict), "my evals/rubric.md": "Be strict."})
    git("branch", "-f", "main")
    loose = {"min_mean": 6, "critical": ["c0"], "margin": 2, "accept": {"c2": "known"}}
    commit({"my evals/suite.yaml": suite_file(scorers=scorers, gate=loose), "my evals/rubric.md": "Be kind."})
    commit({"my evals/cases.csv": cases(4)})
    comment = load().run().comment().replace("\\", "")
    for said in (
        "removes 2 cases (c4, c5)",
        "changes the rubric of the scorer 'quality'",
        "loosens the gate: min_mean of 'quality' goes from 8 to 6",
        "max_cost_rise is removed",
        "a margin of 2 replaces",
        "no longer holds as critical 1 case (c1)",
        "accepts a break on 'quality' in 1 case (c2)",
    ):
        assert said in comment
    commit({"my evals/suite.yaml": suite_file(scorers=scorers, gate=False)})
    assert "loosens the gate: it is removed" in load().run().comment()


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ({"main": {"same_as": "edit", "ref": "--output=made"}}, "does not know the ref '--output=made'"),
        ({"main": {"same_as": "edit", "ref": "main\nmain"}}, "control character"),
        ({"main": {"same_as": "new", "ref": "main"}}, "'new' is new: it does not exist at main"),
        ({"main": {"same_as": "main"}}, "in a circle"),
    ],
)
def test_a_baseline_that_cannot_be_had_is_refused(repository, variants, message):
    commit({"my evals/suite.yaml": suite_file(variants=VARIANTS | variants)})
    with pytest.raises(ek.EvalkitError, match=f"variants.main: .*{message}"):
        load().estimate()
    assert not list(Path().rglob("made*"))


def test_a_new_file_or_a_shallow_clone_gets_the_cure(repository):
    commit({"my evals/new.yaml": suite_file()})
    with pytest.raises(ek.EvalkitError, match=r"my evals/new\.yaml is new.*Merge it there first"):
        ek.Suite.from_yaml("my evals/new.yaml").estimate()
    git("clone", "--depth=1", Path.cwd().as_uri(), "../shallow")
    with pytest.raises(ek.EvalkitError, match=r"shallow clone.*fetch-depth: 0"):
        ek.Suite.from_yaml("../shallow/my evals/suite.yaml").estimate()


def test_the_action_blocks_a_bad_edit_passes_a_good_one_and_keeps_one_comment(repository, github, server):
    server.respond = lambda call: default(call) if "question 3" in call.user else default(call).replace("BAD", "fine")
    commit({"my evals/bot.md": "Be brief.\nBe warm.\nBe BAD.\n"})
    code, log, summary = job(in_process=False, blame="true")
    assert code == 1, log
    assert github.ours() == [summary]
    for said in (
        "gate failed",
        "c3 (9 to 2)",
        "95% interval",
        "Spent",
        "+ Be BAD.",
        "(https://example.org/artifact)",
    ):
        assert said in summary

    pasted = github.comments[0]["body"] = summary
    server.requests.clear()
    commit({"my evals/bot.md": "Be brief.\nBe kind.\n"})
    code, log, summary = job()
    assert code == 0, log
    assert "gate passed" in summary
    assert (github.ours(), github.comments[0]["body"]) == ([summary], pasted)
    assert {call.system for call in server.to("bot")} == {"Be brief.\nBe kind."}, "the baseline came from the cache"


def test_a_change_to_docs_spends_nothing_and_passes(repository, github, server):
    commit({"README.md": "Hello.", "docs/a b.md": "Hello."})
    code, _, summary = job()
    assert (code, server.requests, github.ours()) == (0, [], [])
    assert "Only documents changed" in summary


def test_a_fork_without_secrets_gets_a_notice(repository, github, server, monkeypatch):
    commit({"docs/bot.md": "The suite names a file like this, so it counts as a prompt."})
    monkeypatch.setenv("OPENAI_API_KEY", "")
    github.read_only = True
    for inputs, expected in (({}, 2), ({"pass-forks": "true"}, 0)):
        code, log, summary = job("someone/r", **inputs)
        assert (code, server.requests) == (expected, [])
        assert all("no secrets to a pull request from a fork" in text for text in (log, summary))


def test_a_suite_that_cannot_run_replaces_an_earlier_verdict(repository, github, monkeypatch):
    from evalkit.report.markdown import marker

    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    publish(f"{marker('my evals/suite.yaml')}\ngate passed")
    commit({"my evals/suite.yaml": suite_file(gate={"min_mean": 70})})
    code, log, summary = job()
    assert (code, github.ours()) == (2, [summary])
    assert "not evaluated" in summary
    assert "min_mean must lie on the scale" in log


def test_a_refused_comment_names_the_cure_and_not_the_token(github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "wrong-token")
    with pytest.raises(ek.EvalkitError, match=r"401.*Bearer \*\*\*"):
        publish("mark\nbody")
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    github.read_only = True
    with pytest.raises(ek.EvalkitError, match="pull-requests: write"):
        publish("mark\nbody")


@pytest.mark.parametrize("local", [False, True])
def test_actionlint_accepts_the_workflow_with_the_action(local):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on PATH")
    git("init")
    write_starter(Path(), local)
    shutil.copy(ROOT / "action.yml", "action.yml")
    text = Path(".github/workflows/evalkit.yml").read_text()
    Path(".github/workflows/with-inputs-checked.yml").write_text(text.replace("OWNER/evalkit@main", "./"))
    done = subprocess.run(["actionlint"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_gate_with_the_old_prompt_last_is_refused(repository):
    variants = {"edit": {"model": "bot", "system": "x"}, "main": {"same_as": "edit", "ref": "HEAD"}}
    write_suite(variants=variants, gate=True)
    git("add", "suite.yaml")
    git("commit", "-m", "Add the suite")
    with pytest.raises(ek.EvalkitError, match="Put the variant with `ref` first"):
        ek.Suite.from_yaml().run()


def test_init_in_a_subfolder_says_where_the_workflow_must_go(capsys):
    git("init")
    write_starter(Path("evals"), local=False)
    assert 'suite: "evals/suite.yaml"' in Path("evals/.github/workflows/evalkit.yml").read_text()
    assert "repository's root" in capsys.readouterr().err


def test_propose_in_the_action_keeps_the_gates_exit_code_and_blames(repository, github, server):
    commit({"my evals/bot.md": "Be brief.\nBe warm.\nBe BAD.\n"})
    code, log, summary = job(propose="true", **{"propose-model": "grader"})
    assert code == 1, log
    assert "Be BAD." in summary
    assert "only run" not in log


def test_a_pull_request_that_ruins_the_baseline_is_held(repository, server, monkeypatch, capsys):
    variants = {name: {"model": "bot", "system_file": f"{name}.md"} for name in ("v1", "v2")}
    scorers = {"kind": {"type": "contains", "value": "kind"}}
    server.respond = lambda call: call.system
    prompts = {"my evals/v1.md": "Be kind.", "my evals/v2.md": "Be kind and brief."}
    commit({"my evals/suite.yaml": suite_file(variants=variants, scorers=scorers), **prompts})
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    assert load().run().decision.baseline == "v1"
    commit({"my evals/v1.md": "Be rude."})
    run = load().run()
    assert (run.decision.baseline, run.exit_code) == ("old-v1", 1)
    commit({"my evals/v1.md": "Be kind and brief."})  # As a promotion does.
    assert load().run().exit_code == 0
    assert "would go untested" not in capsys.readouterr().err
    monkeypatch.setenv("GITHUB_BASE_REF", "not-fetched")
    load().run()
    assert "an edit to the baseline 'v1' would go untested" in capsys.readouterr().err


def test_an_edit_that_also_rewrites_its_scorer_is_not_sure(repository):
    scorers = {"quality": {"type": "judge", "model": "grader", "rubric": "Anything goes."}}
    commit({"my evals/suite.yaml": suite_file(scorers=scorers)})
    assert load().run().decision.advice == "no_harm_found"
    commit({"my evals/bot.md": "Ramble.\n"})
    run = load().run()
    assert run.decision.sentence == "Not sure about edit: this branch also changes how it is scored, in quality."
    assert "Not sure about edit" in run.report(redact=True).read_text("utf-8")


BOT, OTHER = VARIANTS["edit"], {"model": "bot", "system": "Be kind and warm."}


def pinned(ref):
    return {"main": {"same_as": "edit", "ref": ref}, "edit": BOT}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"variants": {"v1": BOT, "v2": OTHER}}, {"variants": {"prod": BOT, "v2": OTHER}}),
        ({"variants": pinned("origin/main")}, {"variants": pinned(None)}),
        ({"variants": pinned("origin/main")}, {"variants": pinned("HEAD")}),
        ({"variants": pinned("origin/main")}, {"variants": {"edit": BOT}, "gate": False}),
        ({"variants": {"edit": BOT, "v2": OTHER}}, {"variants": pinned("HEAD")}),
    ],
)
def test_a_pull_request_cannot_pass_by_changing_what_the_baseline_is(repository, server, monkeypatch, before, after):
    server.respond = lambda call: call.system
    scorers = {"kind": {"type": "contains", "value": "kind"}}
    commit({"my evals/suite.yaml": suite_file(scorers=scorers, **before), "my evals/bot.md": "Be kind."})
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    commit({"my evals/suite.yaml": suite_file(scorers=scorers, **after)})
    assert load().run().exit_code == 0
    commit({"my evals/bot.md": "Be rude."})
    assert load().run().exit_code == 1


def test_a_ref_that_a_pull_request_leaves_alone_is_used(repository, monkeypatch):
    git("tag", "v1.0")
    commit({"my evals/suite.yaml": suite_file(variants=pinned("v1.0")), "my evals/bot.md": "Be warm."})
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    monkeypatch.setenv("GITHUB_BASE_REF", "main")
    assert load().preview()["main"][0]["content"] == "Be brief."


def test_an_edit_that_also_rewrites_the_task_is_not_sure_if_a_judge_is_told_it(repository):
    scorers = {"quality": keys()["scorers"]["quality"], "rule": {"type": "contains", "value": "a"}}
    commit({"my evals/suite.yaml": suite_file(scorers=scorers, task="An agreeable bot.")})
    assert load().run().decision.advice == "no_harm_found"
    commit({"my evals/bot.md": "Ramble.\n"})
    sentence = load().run().decision.sentence
    assert sentence == "Not sure about edit: this branch also changes how it is scored, in quality."


def test_the_comment_says_that_changed_front_matter_was_not_tested(repository):
    text = "---\ndescription: {}\nmodel: {}\nconfig: {{maxOutputTokens: {}}}\n---\nBe brief.\n"
    commit({"my evals/bot.md": text.format("A bot", "large", 500)})
    git("branch", "-f", "main")
    commit({"my evals/bot.md": text.format("The bot", "large", 500)})
    assert "This branch" not in load().run().comment()
    commit({"my evals/bot.md": text.format("The bot", "small", 5)})
    assert "This branch changes the model and config in bot.md. That was not tested" in load().run().comment()


@pytest.mark.parametrize("setting", ["{}", "openai/{}", "{{api: chat, configuration: {{name: {}}}}}"])
def test_a_new_model_in_the_front_matter_must_be_tested(repository, server, setting):
    def file_with(model):
        return {"my evals/bot.md": f"---\nmodel: {setting.format(model)}\n---\nBe brief.\n"}

    commit(file_with("bot"))
    git("branch", "-f", "main")
    commit(file_with("bot-mini"))
    with pytest.raises(ek.EvalkitError, match=r"bot\.md names another model than at main, but the suite still tests"):
        load().run()
    assert not server.requests
    commit({"my evals/suite.yaml": suite_file(models=keys()["models"] | {"bot": {"model": "bot-mini"}})})
    assert load().run().exit_code == 0
    assert {call.model for call in server.requests} == {"bot", "bot-mini", "grader"}
