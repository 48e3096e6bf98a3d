import asyncio
import json
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import evalkit as ek

from helpers import cli, kinds, suite, write_suite
from server import PRICE


def test_a_dict_reaches_the_judge_as_json(server):
    suite(1, variants={"app": lambda case: {"town": "Malmö", "ok": True, "n": None}}).run()
    assert server.requests[0].block("answer") == '{"town": "Malmö", "ok": true, "n": null}'


def test_sync_and_async_functions_run_concurrently():
    threads, tasks = threading.Barrier(4), asyncio.Barrier(4)

    def blocking(case):
        threads.wait(60)
        return case["input"]

    async def waiting(case):
        await tasks.wait()
        return case.input

    for function in (blocking, waiting, waiting):
        run = suite(4, variants={"app": ek.Function(function=function, timeout=60)}).run(concurrency=4)
        assert run.outputs["output"].tolist() == run.cases["input"].tolist()


def test_exceptions_and_timeouts_are_named():
    never = threading.Event()

    def app(case):
        steps = {"c0": lambda: int(os.environ["OPENAI_API_KEY"]), "c1": lambda: None, "c2": exit}
        return steps.get(case.case_id, lambda: "fine")()

    run = suite(4, variants={"app": app, "hangs": ek.Function(function=lambda _: never.wait(), timeout=0.05)}).run()
    never.set()
    scores = run.scores.query("variant == 'app'")
    assert kinds(scores) == ["function_error", None, "function_exit", None]
    assert kinds(run.scores.query("variant == 'hangs'")) == ["timeout"] * 4
    assert run.exit_code == 2
    assert run.outputs.query("variant == 'app'")["failure"].iloc[1] == "empty"
    assert scores["error"].iloc[0].endswith("ValueError: invalid literal for int() with base 10: '[key]'")


def test_an_error_with_no_output_is_a_failure_and_not_an_answer():
    returns = [{"error": "down"}, {"error": "down", "usage": {"cost_usd": 1}}, {"error": "E4", "meaning": "no lid"}]
    app = ek.Function(function=lambda case: returns[int(case.case_id[1:])], version="1")
    run = suite(3, variants={"app": app}, scorers={"short": ek.Length(max=99)}).run()
    assert kinds(run.scores) == ["function_error", "function_error", None]
    assert run.calls["cost_usd"].sum() == 1


def test_retrieved_context_and_every_step_are_kept(server):
    def app(case):
        sizes = [(1000, 100), (1500, 200), (2000, 300)]
        usage = [{"model": "house", "input_tokens": sent, "output_tokens": got} for sent, got in sizes]
        failed = {"error": "step 4 broke"} if case.case_id == "c1" else {}
        return {"output": "yes", "context": ["found 1", "found 2"], "usage": usage, **failed}

    models = {"house": {"model": "house", "price": PRICE}, "grader": {"model": "grader", "price": PRICE}}
    run = suite(2, variants={"app": app}, models=models).run()
    totals = run.calls.query("stage == 'generate'").groupby("case_id")[["input_tokens", "output_tokens", "cost_usd"]]
    assert totals.sum().to_numpy().tolist() == [pytest.approx([4500, 600, 0.0138])] * 2
    assert kinds(run.scores) == [None, "function_error"]
    assert json.loads(run.outputs["context"][0]) == ["found 1", "found 2"]
    assert server.requests[0].block("context") == "found 1\n\nfound 2"


def test_only_a_version_is_cached_and_the_estimate_calls_nothing():
    called = []

    def tried(version):
        function = ek.Function(function=lambda case: called.append(1) or "hi", version=version)
        return suite(1, variants={"app": function})

    assert (tried(None).estimate().calls, called) == (1, [])
    counts = []
    for version in (None, None, "1", "1", "2"):
        run = tried(version).run(budget_usd=1)
        counts.append(len(called))
    assert counts == [1, 2, 3, 3, 4]
    assert run.calls.query("stage == 'generate'")["cost_usd"].isna().all()


@pytest.mark.parametrize(
    ("value", "edit"),
    [("['a']", "SETTING.append('b')"), ("{'k': [1, 2, 1]}", "SETTING['k'][2] = 2"), ("1", "SETTING = 2")],
)
def test_an_edit_to_a_notebooks_global_is_not_answered_from_the_cache(value, edit):
    notebook = {"__name__": "__main__"}
    exec(f"SETTING, LOG = {value}, []\ndef answer(case):\n    LOG.append(1)\n    return str(SETTING)", notebook)
    app = suite(1, variants={"app": ek.Function(function=notebook["answer"], version="1")})
    app.run()
    exec(edit, notebook)
    assert [app.run().outputs["output"][0] for _ in range(2)] == [str(notebook["SETTING"])] * 2
    assert len(notebook["LOG"]) == 2


def test_a_function_is_found_beside_the_suite_file():
    Path("project").mkdir()
    Path("project/shop_app.py").write_text("async def answer(case):\n    return case['input'].upper()\n")
    path = write_suite(1, "project/suite.yaml", variants={"app": {"function": "shop_app:answer"}})
    cli("run", path, "--out", "out")
    assert ek.load("out").outputs["output"].tolist() == ["QUESTION 0"]
    with pytest.raises(ek.EvalkitError, match=r"variants\.app: cannot load 'shop_ap:answer'"):
        suite(variants={"app": {"function": "shop_ap:answer"}}).run()


def test_a_dask_cluster_gives_the_same_tables_though_a_worker_is_killed(tmp_path):
    from distributed import Client, LocalCluster

    home, mark = os.getpid(), tmp_path / "killed"

    def app(case):
        if case.case_id == "c6" and os.getpid() != home and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), 9)
        return {"output": case.input * 2, "context": "found"}

    async def size(case, output):
        return len(output), f"for {case.case_id}"

    tried = suite(12, variants={"app": app}, scorers={"size": size})
    here = tried.run()
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        there = tried.run(executor=client.get_executor(), concurrency=4)
    assert mark.exists()
    assert there.scores.equals(here.scores)
    assert there.outputs.drop(columns="latency_s").equals(here.outputs.drop(columns="latency_s"))


def test_further_keys_a_stream_and_a_cancellation():
    async def answer(case):
        if case["case_id"] == "c0":
            return {"output": "text", "context": ["passage"], "trace_id": "t"}
        if case["case_id"] == "c1":
            return (word for word in "ab")
        raise asyncio.CancelledError

    outputs = suite(3, variants={"app": answer}).run().outputs
    assert (outputs["output"][0], outputs["context"][0]) == ("text", '["passage"]')
    assert kinds(outputs) == [None, "function_error", "function_error"]


def test_a_worker_finds_a_function_that_lies_beside_the_suite():
    Path("sub").mkdir()
    Path("sub/beside_the_suite.py").write_text("def answer(case):\n    return case.input.upper()\n")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(int).result()  # It starts before the folder is known.
        write_suite(1, "sub/suite.yaml", variants={"app": {"function": "beside_the_suite:answer"}})
        assert list(ek.Suite.from_yaml("sub/suite.yaml").run(executor=pool).outputs["output"]) == ["QUESTION 0"]


def test_an_exception_outside_the_usual_kinds_fails_its_case_and_hangs_nothing():
    run = suite(2, variants={"v": lambda case: pytest.fail("no such customer")}).run()
    assert run.outputs["error"].str.match("function_error: .*no such customer").all()
