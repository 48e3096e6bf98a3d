"""A git repository, GitHub's comment API on loopback, and a runner for the action's own steps."""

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

from helpers import ROOT, cli
from server import Raw

ACTION = yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))
TOKEN = "fake-token-77"
# A process takes seconds to start, so a step's `evalkit` hands its arguments to the test, and waits for the exit code.
HAND_OVER = """evalkit() {
  printf '%s\\0' "$@" >"$RUNNER_TEMP/arguments"; echo >&9; read -r status
  cat "$RUNNER_TEMP/stdout"; cat "$RUNNER_TEMP/stderr" >&2; return "$status"
}
exec 9>&1 >"$RUNNER_TEMP/log" 2>&1
"""


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
    git("add", *files)
    git("commit", "-m", "change")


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


@pytest.fixture(name="github")
def github_fixture(server, tmp_path, monkeypatch):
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


def run_step(script, variables, in_process):
    """Its exit code and its log."""
    temp = Path(os.environ["RUNNER_TEMP"])
    script = HAND_OVER + ("" if in_process else "unset -f evalkit\n") + script
    shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    with pytest.MonkeyPatch.context() as patch:
        for name, text in variables.items():
            patch.setenv(name, text)
        with subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as step:
            for _ in step.stdout:
                done = cli(*(temp / "arguments").read_text("utf-8").split("\0")[:-1], exits=None)
                (temp / "stdout").write_text(done.stdout, "utf-8")
                (temp / "stderr").write_text(done.stderr, "utf-8")
                print(done.returncode, file=step.stdin, flush=True)
    return step.returncode, (temp / "log").read_text("utf-8")


def job(source="o/r", in_process=True, **inputs):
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
            for run in Path(settings["path"]).rglob("run.json"):
                assert {"report.html", "junit.xml"} <= {path.name for path in run.parent.iterdir()}
            output.write_text("artifact-url=https://example.org/artifact\n")
        elif not uses:
            assert "${{" not in step["run"], "inputs reach a script through env only"
            code, said = run_step(step["run"], filled(step.get("env", {})), in_process)
            log += said
            assert code == 0 or step is ACTION["runs"]["steps"][-1], log
        pairs = (line.split("=", 1) for line in output.read_text().splitlines())
        known |= {f"steps.{step.get('id')}.outputs.{name}": text for name, text in pairs}
    assert "Traceback" not in log, log
    assert TOKEN not in log
    return code, log, summary.read_text("utf-8")
