import json
import sqlite3
from contextlib import closing

import pytest
from limited import answers

from helpers import kinds, suite
from server import Raw, completion, default, tokens, verdict


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ("<think>Is it 5?</think>\n\nIt is 4.", "It is 4."),
        ("Is it 5? No.\n</think>\n\nIt is 4.", "It is 4."),
        ("<thought>Is it 5?</thought>It is 4.", "It is 4."),
        ("<thinking>Is it 5?</thinking>\nIt is 4.", "It is 4."),
        ("Is it 5?</think>It is 4.", "It is 4."),
        ("<think>Hm.</think> <think>Well.</think>It is 4.", "It is 4."),
        ([{"type": "thinking", "thinking": [{"text": "5?"}]}, {"type": "text", "text": "It is 4."}], "It is 4."),
        ("End it with `</think>`.", None),
        ("The </think> tag ends it.", None),
        ("Write <think>so</think> first.", None),
        ('{"tag": "a</think>b"}', None),
    ],
)
def test_thinking_is_not_the_answer(server, content, answer):
    server.respond = lambda call: completion(content, usage=tokens(10, 10))
    for _ in ("fresh", "cached"):
        assert answers().outputs["output"].tolist() == [answer or content]


def test_a_reply_that_is_all_thinking_is_no_answer(server):
    server.respond = lambda call: completion("<think>Let me see", "length")
    assert answers().outputs["failure"].tolist() == ["truncated"]


def test_a_judge_does_not_see_the_thinking_and_its_own_is_no_verdict(server):
    server.respond = lambda call: (
        f"Maybe {verdict(1)}?\n</think>{default(call)}" if call.block("answer") else "<think>BAD</think>ok"
    )
    assert suite(1).run().scores["score"].tolist() == [9, 9]


def test_geminis_filter_is_a_blocked_answer(server):
    server.respond = lambda call: Raw(200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]})
    assert (answers().outputs["failure"].tolist(), len(server.requests)) == (["refused"], 1)


@pytest.mark.parametrize(
    "fields", [{"tool_calls": "none"}, {"tool_calls": [1]}, {"tool_calls": [{"function": "f"}]}, {"finish_reason": {}}]
)
def test_an_odd_reply_is_paid_for_and_never_cached(server, fields):
    server.respond = lambda call: completion("fine", **fields)
    run = answers()
    assert kinds(run.scores) == ["api_error"]
    assert run.calls["billed_usd"].sum() == pytest.approx(server.billed)
    server.respond = default
    assert (answers().status, len(server.requests)) == ("complete", 3)


def rewrite_cache(change):
    with closing(sqlite3.connect(".evalkit/cache.db")) as db, db:
        for key, row in db.execute("SELECT key, CAST(reply AS BLOB) FROM replies LIMIT 2").fetchall():
            db.execute("UPDATE replies SET reply = CAST(? AS TEXT) WHERE key = ?", (change(row), key))


def without_checksum(row, **changes):
    return json.dumps({name: value for name, value in json.loads(row).items() if name != "crc32"} | changes).encode()


@pytest.mark.parametrize(
    "change",
    [
        lambda row: row.replace(b"question", b"quest\xffon"),
        lambda row: row.replace(b"question", b"questiom"),
        lambda row: row[:-9],
        lambda row: without_checksum(row, tool_calls="none"),
        lambda row: without_checksum(row, cost_usd="1"),
    ],
)
def test_a_damaged_cache_entry_is_fetched_again_with_one_warning(server, capsys, change):
    first = answers(4)
    rewrite_cache(change)
    assert answers(4).outputs["output"].equals(first.outputs["output"])
    assert (len(server.requests), capsys.readouterr().err.count("damaged")) == (6, 1)


@pytest.mark.parametrize(
    ("prompt", "counted", "is_told"),
    [
        ("The pan is warm. " * 1000, 2050, True),
        ("雪が降っている。" * 1000, 2050, True),
        ("The pan is warm. " * 1000, 5000, False),
        ("total" + (" " * 200 + "-" * 40) * 100, 400, False),
    ],
    ids=["English", "Japanese", "whole", "padding"],
)
def test_a_prompt_that_the_server_trimmed_is_told(server, prompt, counted, is_told):
    server.respond = lambda call: completion("fine", usage=tokens(counted, 1))
    tried = suite(3, variants={"v": {"model": "bot", "system": prompt}}, scorers={"any": {"type": "length", "min": 1}})
    for _ in ("fresh", "cached"):
        assert sum("trimmed" in warning for warning in tried.run().decision.warnings) == is_told
