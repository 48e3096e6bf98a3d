"""The two promises: a program written against a released commit runs unchanged, and nothing it paid for is paid again.
Judges are the one exception, which the changelog names: they are now shown the prompt, and so are paid once more.

A failure here means that the package broke a promise. Mend the package, not the program or the recordings.
"""

import contextlib
import hashlib
import json
import shutil
import sqlite3
import tarfile
from pathlib import Path

import later_program
import pandas as pd
import program
import pytest
import shop_models

import evalkit as ek

from server import Call

HERE = Path(__file__).parent
COMMITS = dict.fromkeys(program.STEPS, "befea7b") | dict.fromkeys(later_program.STEPS, "c676c2a")
RELEASED = {
    step.__name__: json.loads((HERE / f"{commit}.json").read_text("utf-8"))[step.__name__]
    for step, commit in COMMITS.items()
}


def each(steps):
    return pytest.mark.parametrize("step", steps, ids=lambda step: step.__name__)


@pytest.fixture(autouse=True)
def project():
    shutil.copytree(HERE / "project", ".", dirs_exist_ok=True)


def released_part(now, released):
    """What is left of a result without the columns and keys that were added since."""
    if isinstance(released, dict) and isinstance(now, dict):
        return {key: released_part(now[key], released[key]) for key in released if key in now}
    return now


def assert_gives_the_released_result(step, server):
    shop_models.serve(server, step)
    released = RELEASED[step.__name__]
    assert released_part(step(), released) == released


def is_a_judges(body):
    """A judge's or a verifier's. What correctors, detectors and writers of cases are sent must stay as it was."""
    call = Call(body)
    return call.system.startswith(("You judge one answer", "You compare two answers")) or bool(call.block("claims"))


def cache_key(hashed):
    return hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()


def unpack(step, server):
    """Unpack what a step stored at its release into `stored/`, as if that commit had called this test's server.

    A cache key hashes the server's address, and each test has a new port. So each key is made again from what was
    hashed, with only the address changed. Gives the request bodies that were sent.
    """
    with tarfile.open(HERE / f"{COMMITS[step]}.tar.xz") as archive:
        archive.extractall("archive", filter="data")
    stored = Path("archive", step.__name__).rename("stored")
    requests = json.loads((stored / "requests.json").read_text("utf-8"))
    with contextlib.closing(sqlite3.connect(stored / ".evalkit" / "cache.db")) as cache, cache:
        for key, (address, *rest) in requests["hashed"].items():
            assert cache_key([address, *rest]) == key
            cache.execute("UPDATE replies SET key = ? WHERE key = ?", (cache_key([server.url, *rest]), key))
    for path in stored.rglob("run.json"):
        text = path.read_text("utf-8").replace(requests["address"], server.url)
        # A try keeps a short hash of each of its baseline's settings, the address among them.
        path.write_text(text.replace(cache_key(requests["address"])[:12], cache_key(server.url)[:12]), "utf-8")
    return requests["sent"]


@each(
    [
        program.tries,
        program.python_classes,
        program.reading_results,
        program.commands,
        later_program.own_classes_and_values,
        later_program.holdout_and_promotion,
        later_program.later_commands,
    ]
)
def test_the_program_runs_unchanged(step, server):
    assert_gives_the_released_result(step, server)


@each(
    [
        program.every_scorer,
        program.tools_and_batch,
        program.one_answer,
        later_program.agents,
        later_program.nested_inputs,
        later_program.coverage_and_patterns,
    ]
)
def test_the_released_cache_answers_every_call_but_the_judges(step, server):
    unpack(step, server)
    shutil.copytree("stored/.evalkit", ".evalkit")
    assert_gives_the_released_result(step, server)
    assert [body for body in shop_models.bodies_sent(server) if not is_a_judges(body)] == []
    # A function answers once more: its released key did not hold its code, so that answer may be of other code.
    assert len(list(Path().glob("answered-*"))) == (6 if step is program.every_scorer else 0)


@each([program.gate_blame_and_labels])
def test_only_rechecks_and_blame_that_varied_no_prompt_are_sampled_anew(step, server):
    unpack(step, server)
    shutil.copytree("stored/.evalkit", ".evalkit")
    assert_gives_the_released_result(step, server)
    paid = ek.load("run").calls.query("not from_cache and stage != 'judge'")
    assert set(paid["purpose"]) == {"recheck", "blame"}
    assert sum(not is_a_judges(call.body) for call in server.requests) == len(paid)


@each([program.every_scorer, program.tools_and_batch, later_program.agents])
def test_with_no_cache_the_prompts_send_the_same_requests(step, server):
    def distinct(bodies):
        return {json.dumps(body, sort_keys=True) for body in bodies if not is_a_judges(body)}

    sent_at_release = unpack(step, server)
    assert_gives_the_released_result(step, server)
    assert distinct(shop_models.bodies_sent(server)) == distinct(sent_at_release)


@pytest.mark.parametrize(
    ("step", "folder", "sections"),
    [
        (program.every_scorer, "run", ["claims", "corrections", "cascade", "pairwise"]),
        (program.gate_blame_and_labels, "run", ["gate", "blame", "calibration"]),
        (program.gate_blame_and_labels, "rescored", ["calibration"]),
        (program.tools_and_batch, "run", []),
        (later_program.agents, "run", []),
        (later_program.coverage_and_patterns, "run", ["gate"]),
    ],
)
def test_a_released_run_opens_whole(step, folder, sections, server):
    unpack(step, server)
    run = ek.load(Path("stored", folder))
    for name in program.RUN_TABLES:
        if (path := run.folder / f"{name}.parquet").exists():
            table = pd.read_parquet(path)
            pd.testing.assert_frame_equal(getattr(run, name)[table.columns], table, check_dtype=False)
    released = RELEASED[step.__name__].get(folder, RELEASED[step.__name__])
    assert all(value == released[key] for key, value in program.outcome(run).items())
    page = run.report().read_text("utf-8")
    assert [section for section in sections if f'id="{section}' in page] == sections
    assert run.comment()


def test_released_labels_still_belong_to_their_answers(server):
    unpack(program.gate_blame_and_labels, server)
    calibration = ek.load("stored/run").calibrate("stored/labels.csv", random=True)
    count, bias, _ = RELEASED["gate_blame_and_labels"]["agreement"]
    assert (calibration.summary["n"][0], calibration.summary["bias"][0]) == (count, pytest.approx(bias, abs=0.001))


def test_released_tries_keep_their_numbers_and_their_history(server):
    unpack(program.tries, server)
    shop_models.serve(server, program.tries)
    shutil.copytree("stored", ".", dirs_exist_ok=True)
    assert list(ek.history().cases.columns) == list(RELEASED["tries"]["cases"])
    suite = ek.Suite.from_yaml()
    first = suite.try_edit(system="Guess.", only=["c1", "c4"])
    second = suite.try_edit(system="Be terse.", temperature=0.2, only="regressions")
    assert [first.version, second.version] == RELEASED["tries"]["numbers"][:2]
    assert all(is_a_judges(call.body) for call in server.requests)


def test_a_released_coverage_opens(server):
    unpack(later_program.coverage_and_patterns, server)
    lines = ek.load("stored/covered").coverage.lines
    assert lines[["text", "status"]].to_numpy().tolist() == RELEASED["coverage_and_patterns"]["statuses"]


def test_a_released_confirmation_can_still_be_promoted(server):
    unpack(later_program.holdout_and_promotion, server)
    shutil.copytree("stored", ".", dirs_exist_ok=True)
    with Path("suite.yaml").open("a") as file:
        file.write("holdout: {category: returns}\n")
    released = RELEASED["holdout_and_promotion"]
    assert list(ek.history().runs["kind"]) == released["kinds"]
    ek.Suite.from_yaml().promote(released["tried"][0])
    assert Path("prompts/v1.md").read_text().strip() == "Be terse."
