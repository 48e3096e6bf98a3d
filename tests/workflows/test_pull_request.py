"""A baseline from git, and the action's own steps against a loopback server that follows GitHub's comment API."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

import evalkit as ek
from evalkit.workflows.github import publish
from evalkit.workflows.starter_project import write_starter

from helpers import ROOT, keys, write_suite
from server import Raw, default

ACTION = yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))
TOKEN = "fake-token-77"
VARIANTS = {"main": {"same_as": "edit", "ref": "main"}, "edit": {"model": "bot", "system_file": "bot.md"}}


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
    git("add", *files)
    git("commit", "-m", "change")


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


class GitHub:
    """The comments of pull request 7, after 130 by other people."""

    def __init__(self, server):
        self.origin = server.origin
        self.comments = [{"id": n, "body": "Nice.", "user": {"login": "visitor", "type": "User"}} for n in range(130)]
        self.read_only = False
        server.routes = self.route

    def ours(self):
        return [comment["body"] for comment in self.comments if comment["user"]["type"] == "Bot"]

    def route(self, method, path, headers, data):
        address = urlsplit(path)
        if headers["Authorization"] != f"Bearer {TOKEN}":
            return Raw(401, {"message": f"Bad credentials: {headers['Authorization']}"})
        if address.path == "/user" or (self.read_only and method != "GET"):
            return Raw(403, {"message": "Resource not accessible by integration"})
        if method == "GET" and address.path in ("/repos/o/r/issues/7/comments", "/repositories/1/issues/7/comments"):
            query = {name: int(values[0]) for name, values in parse_qs(address.query).items()}
            size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
            link = f'<{self.origin}/repositories/1/issues/7/comments?per_page={size}&page={page + 1}>; rel="next"'
            more = {"Link": link} if page * size < len(self.comments) else {}
            return Raw(200, self.comments[(page - 1) * size : page * size], more)
        body = json.loads(data)["body"]
        if len(body) > 65_536:
            return Raw(422, {"message": "Body is too long"})
        if (method, path) == ("POST", "/repos/o/r/issues/7/comments"):
            user = {"login": "github-actions[bot]", "type": "Bot"}
            self.comments.append({"id": len(self.comments), "body": body, "user": user})
            return Raw(201, self.comments[-1])
        if method == "PATCH" and (found := re.fullmatch(r"/repos/o/r/issues/comments/(\d+)", path)):
            self.comments[int(found[1])]["body"] = body
            return Raw(200, self.comments[int(found[1])])
        return Raw(404, {"message": "Not Found"})


@pytest.fixture
def github(server, tmp_path, monkeypatch):
    (tmp_path / "event.json").write_text('{"pull_request": {"number": 7}}')
    for name, value in {
        "API_URL": server.origin,
        "REPOSITORY": "o/r",
        "ACTOR": "visitor",
        "ACTION_PATH": ROOT,
        "EVENT_PATH": tmp_path / "event.json",
        "STEP_SUMMARY": tmp_path / "summary.md",
        "OUTPUT": tmp_path / "output",
    }.items():
        monkeypatch.setenv(f"GITHUB_{name}", str(value))
    monkeypatch.setenv("RUNNER_TEMP", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return GitHub(server)


def job(source="o/r", **inputs):
    """Run action.yml as a runner would, on a clean checkout. Returns the exit code, the log and the summary."""
    temp = Path(os.environ["RUNNER_TEMP"])
    output, summary = temp / "output", temp / "summary.md"
    summary.write_text("")
    git("clean", "-fdx")
    known = {"github.token": TOKEN, "github.repository": "o/r", "github.run_id": git("rev-parse", "HEAD")}
    known["github.event.pull_request.base.sha"] = git("rev-parse", "main")
    known["github.event.pull_request.head.repo.full_name"] = source

    def value(expression):
        code = re.sub(r"\b(?:steps|inputs|github)\.[\w.-]+", lambda name: repr(known.get(name[0], "")), expression)
        code = code.replace("||", "or").replace("&&", "and").replace("always()", "True").replace("!cancelled()", "True")
        return eval(code)

    def filled(texts):
        return {k: re.sub(r"\$\{\{(.*?)\}\}", lambda found: value(found[1]), str(text)) for k, text in texts.items()}

    given = {name: spec["default"] for name, spec in ACTION["inputs"].items()} | {"suite": "my evals/suite.yaml"}
    known |= {f"inputs.{name}": text for name, text in filled(given | inputs).items()}
    log = ""
    for step in ACTION["runs"]["steps"]:
        if not value(step.get("if", "True").removeprefix("${{").removesuffix("}}")):
            continue
        output.write_text("")
        uses, settings = step.get("uses", ""), filled(step.get("with", {}))
        if "cache/save" in uses and Path(settings["path"]).exists():
            shutil.copytree(settings["path"], temp / "cache", dirs_exist_ok=True)
        elif "cache/restore" in uses and (temp / "cache").exists():
            shutil.copytree(temp / "cache", settings["path"])
        elif "upload-artifact" in uses:
            assert {"report.html", "junit.xml"} <= {path.name for path in Path(settings["path"]).iterdir()}
            output.write_text("artifact-url=https://example.org/artifact\n")
        elif not uses:
            assert "${{" not in step["run"], "inputs reach a script through env only"
            shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
            done = subprocess.run(shell, env=os.environ | filled(step.get("env", {})), capture_output=True, text=True)
            log += done.stdout + done.stderr
            assert done.returncode == 0 or step is ACTION["runs"]["steps"][-1], log
        pairs = (line.split("=", 1) for line in output.read_text().splitlines())
        known |= {f"steps.{step.get('id')}.outputs.{name}": text for name, text in pairs}
    assert "Traceback" not in log, log
    assert TOKEN not in log
    return done.returncode, log, summary.read_text("utf-8")


def test_the_action_blocks_a_bad_edit_passes_a_good_one_and_keeps_one_comment(repository, github, server):
    server.respond = lambda call: default(call) if "question 3" in call.user else default(call).replace("BAD", "fine")
    commit({"my evals/bot.md": "Be brief.\nBe warm.\nBe BAD.\n"})
    code, log, summary = job(blame="true")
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
