"""A secret, wherever a user puts it, reaches no file, page or log."""

import json
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek

from helpers import cli, cli_process, kinds, suite, write_suite
from server import PRICE, Call, Raw, completion, default, error

SECRET = "s3cr3t-98765"


def everything(run):
    """All the text that a run leaves behind."""
    run.export("results.csv")
    texts = [repr(run), run._repr_html_(), run.comment()]
    for path in Path().rglob("*"):
        if path.suffix == ".parquet":
            texts.append(pd.read_parquet(path).to_csv())
        elif path.is_file() and path.name != "suite.yaml":
            texts.append(path.read_bytes().decode(errors="replace"))
    return "\n".join(texts)


def variants(**second):
    bot = {"model": "bot", "price": PRICE, "max_tokens": 100, "retries": 0}
    return {"v1": {"model": bot, "system": "one"}, "v2": {"model": bot | second, "system": "one"}}


def test_a_secret_in_the_address_is_sent_and_stored_nowhere(server):
    in_query = "qu3ry-54321"

    def respond(call):
        return error(400, f"Nothing at {SECRET} or {in_query}") if call.user == "question 1" else default(call)

    server.respond = respond
    server.routes = lambda method, path, headers, data: server._chat(Call(json.loads(data)))
    write_suite(variants=variants(base_url=f"{server.origin}/{SECRET}/v1?code={in_query}"))
    done = cli_process("run", "--verbose", "--out", "out")
    run = ek.load("out")
    assert run.scores["score"].notna().sum() == 6
    left_behind = everything(run) + done.stdout + done.stderr
    assert SECRET not in left_behind
    assert in_query not in left_behind
    assert server.origin in (run.folder / "run.json").read_text()


def test_a_header_that_the_server_echoes_is_stored_nowhere(server, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Team: blue\nX-Gateway: Bearer {SECRET}")
    server.respond = lambda call: error(400, f"Bad token {SECRET}") if call.user == "question 1" else default(call)
    run = suite().run()
    assert "Bad token [key]" in run.scores["error"].dropna().iloc[0]
    assert SECRET not in everything(run) + capsys.readouterr().err


@pytest.mark.parametrize("body", ["x" * 192 + SECRET + " and more", {"error": "x" * 392 + SECRET + " and more"}])
def test_no_part_of_a_secret_stays_where_a_long_reply_is_shortened(server, body):
    server.respond = lambda call: Raw(200, body)
    run = suite(1, variants=variants(base_url=f"{server.url}?code={SECRET}")).run()
    assert SECRET[:4] not in "".join(run.outputs["error"])


@pytest.mark.parametrize(
    "params",
    [
        {"api_key": SECRET},
        {"metadata": {"headers": {"X-Mine": f"Bearer {SECRET}"}}},
        {"api_keys": [SECRET]},
        {"cookie": SECRET},
        {"endpoint": f"https://search.test/v1?key={SECRET}"},
        {"database": f"postgres://app:{SECRET}@db/shop"},
    ],
)
def test_a_secret_in_params_is_sent_and_is_not_in_the_diff(server, params):
    run = suite(variants=variants(params=params)).run()
    assert sum(SECRET in json.dumps(call.body) for call in server.requests) == 4
    assert SECRET not in everything(run)
    assert "[hidden-" in (run.folder / "report.html").read_text("utf-8")


def test_a_stored_try_gets_its_secret_back_from_the_suite(server):
    edited = suite(models={}, variants={"v1": variants(params={"api_key": SECRET})["v2"]})
    edited.try_edit(system="two")
    server.requests.clear()
    edited.confirm()
    assert {call.body["api_key"] for call in server.to("bot")} == {SECRET}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("STRIPE_API_KEY", SECRET),
        ("DB_PASS", SECRET),
        ("db_password", SECRET),
        ("DATABASE_URL", f"postgres://app:{SECRET}@db/shop"),
    ],
)
def test_a_secret_in_a_functions_error_is_stored_nowhere(monkeypatch, name, value):
    def raises(case):
        raise ConnectionError("x" * 975 + value)

    monkeypatch.setenv(name, value)
    run = suite(variants={"raises": raises, "returns": lambda case: {"error": f"refused: {value}"}}).run()
    assert set(kinds(run.outputs)) == {"function_error"}
    assert SECRET[:6] not in everything(run)


def test_a_secret_that_a_tool_returns_reaches_neither_the_model_nor_a_file(server, monkeypatch):
    def settings():
        """The shop's settings."""
        monkeypatch.setenv("STRIPE_API_KEY", f"late-{SECRET[::-1]}")
        return {"currency": "EUR", "stripe": f"late-{SECRET[::-1]}"}

    calls = [{"id": "c1", "type": "function", "function": {"name": "settings", "arguments": "{}"}}]
    server.respond = lambda call: call.user if "EUR" in call.user else completion(None, tool_calls=calls)
    agent = {"model": "bot", "system": "Help.", "tools": [settings], "max_steps": 2}
    run = suite(1, variants={"v1": agent}, scorers={"any": ek.Regex(pattern=".")}).run()
    assert run.outputs["output"][0] == '{"currency": "EUR", "stripe": "[key]"}'
    assert SECRET[::-1] not in everything(run) + json.dumps([call.body for call in server.requests])


def test_a_secret_among_the_tool_results_of_an_application_is_stored_nowhere(monkeypatch):
    monkeypatch.setenv("STRIPE_API_KEY", SECRET)
    transcript = [{"role": "tool", "content": f"key={SECRET}"}, {"role": "assistant", "content": "Done."}]
    run = suite(1, variants={"app": lambda case: {"output": "Done.", "transcript": transcript}}).run()
    assert "key=[key]" in run.outputs["transcript"][0] and SECRET not in everything(run)


def test_a_redacted_report_keeps_no_column_and_is_a_file_of_its_own():
    cases = [
        {
            "input": f"question {n}",
            "category": ["refund", "shipping"][n % 2] if n else "PRIVATE-category",
            "note": f"PRIVATE-note {max(n, 2)}",
            "rubric": f"PRIVATE-rubric {n % 2}",
            "customer": f"PRIVATE-name {n % 3}",
            "telephone": 5550100 + n % 2,
            "stars": n % 3,
        }
        for n in range(12)
    ]
    run = suite(cases=cases).run()
    whole = (run.folder / "report.html").read_text("utf-8")
    redacted = Path(cli("report", run.folder, "--redact").stdout.strip()).read_text("utf-8")
    assert (run.folder / "report.html").read_text("utf-8") == whole
    assert all(text in whole for text in ("PRIVATE-note", "PRIVATE-name", "5550100"))
    assert "PRIVATE-" not in redacted
    assert "5550100" not in redacted
    assert not any(text in redacted for text in ("shipping", '"stars"'))
