"""A redacted page holds nothing of the cases but the columns that are kept, and gives the run's own decision."""

import base64
import functools
import gzip
import html
import json
import random
import re
from pathlib import Path
from urllib.parse import unquote_plus

import pandas as pd
import pytest

import evalkit as ek
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.tables import comparisons
from evalkit.report.redaction import redacted

from browser import opened
from helpers import cli, questions, suite
from server import completion, error, verdict

CANARY = "zqcanary"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
RULES = "Be brief. Never promise a date."
PACKED = re.compile(r"(?:H4sI|base64,)[\w+/]{40,}")


@functools.cache
def unpacked(encoded):
    content = base64.b64decode(encoded.removeprefix("base64,") + "==")
    text = (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content).decode(errors="replace")
    return f"{encoded}\n{text}".lower()


def readable(path):
    """The page, with what is escaped, encoded or compressed in it spelt out."""
    page = Path(path).read_text("utf-8")
    rest = unquote_plus(html.unescape(PACKED.sub("", page))).lower()
    return "\n".join([rest, *map(unpacked, PACKED.findall(page))])


def leaks(page):
    """Each canary or salary, with the words around it."""
    found = [*re.finditer(CANARY, page), *re.finditer(r"7654(?<![\w.]7654)\d{3}\b", page)]
    return [page[max(each.start() - 60, 0) : each.end() + 20] for each in found]


def drawn_run(seed, server):
    """A run with a canary in every cell, id, label, file name, answer, reason, tool call and error."""
    dice = random.Random(seed)
    size, has_agent = dice.choice([22, 26]), seed % 2
    Path(f"{CANARY}.png").write_bytes(base64.b64decode(PNG))
    rows = [
        {
            "id": f"{CANARY}{dice.randrange(1000)}-{n}@example.org",
            "question": f"{CANARY} question {n}.",
            "context": f"{CANARY} passage {n % 4}.",
            "expected": f"{CANARY}-diagnosis-{n % 3}",
            "category": f"{CANARY}-{'refund' if n % 3 else 'legacy'}",
            "customer": f"{CANARY} {n % 11}",
            "salary": 7_654_000 + dice.randrange(1000),
            "notes": f"{CANARY} " * 12 + str(n % 2),
            "files": f"{CANARY}.png" if n == 1 else "",
            "tool_results": json.dumps({f"find_{CANARY}": f"{CANARY} result"}),
        }
        for n in range(size)
    ]
    rows.append(rows[4] | {"id": f"{CANARY}-copy"})
    pd.DataFrame(rows).to_csv(f"{CANARY}.csv", index=False)
    failing = dice.randrange(5, size)

    def respond(call):
        sent = json.dumps(call.body["messages"])
        if call.model == "judge":
            is_bad = "sorry" in (call.block("answer") or "")
            if f"question {failing - 1}." in sent and is_bad:
                return f"{CANARY} is no verdict"
            if '\\"followed\\"' in sent:
                return json.dumps({"instructions": [{"n": 2, "reason": f"{CANARY} said", "followed": not is_bad}]})
            return verdict(1 if is_bad else 9, f"{CANARY} is rude and has no tracking number")
        n = int(re.search(r"question (\d+)", sent)[1])
        if n == failing and "Edited" in sent:
            return error(400, f"{CANARY} is refused")
        if has_agent and call.body["messages"][-1]["role"] != "tool" and "Edited" in sent:
            function = {"name": f"find_{CANARY}", "arguments": json.dumps({CANARY: CANARY})}
            return completion(None, tool_calls=[{"id": CANARY, "type": "function", "function": function}])
        return f"{CANARY} sorry, {CANARY} no" if "Edited" in sent and n % 3 == 0 else f"{CANARY}-diagnosis-{n % 3}"

    server.respond = respond
    prompt = {"model": "bot", "user": "{{ question }} for {{ customer }}"}
    if has_agent:
        prompt |= {"tools": [{"name": "find", "parameters": {}}], "max_steps": 3}
    scorers = {
        "quality": {"type": "judge", "model": "judge", "rubric": f"As {CANARY} would say it."},
        "route": {"type": "classification"},
        "follows": {"type": "instructions", "model": "judge"},
        "own": lambda case, answer: ek.Score(float("sorry" not in answer.output), answer.output, {CANARY: 7_654_321}),
    }
    gates = [
        True,
        {"accept": {f"category={CANARY}-legacy": f"{CANARY} agreed"}},
        {"critical": {"customer": f"{CANARY} 3"}, "accept": {rows[0]["id"]: CANARY}, "max_breaks": "any"},
        {"critical": [rows[1]["id"], rows[6]["id"]], "margin": 2},
    ]
    run = suite(
        cases=f"{CANARY}.csv",
        variants={"v1": prompt | {"system": RULES}, "v2": prompt | {"system": f"{RULES} Edited."}},
        scorers={"quality": scorers.pop("quality"), **dict(dice.sample(sorted(scorers.items()), 2))},
        gate=gates[seed % 4],
        **dice.choice([{}, {"cluster": "customer"}, {"cluster": "context"}]),
    ).run(repeats=dice.choice([1, 2]), out=f"{CANARY}-run")
    labels = [
        {"case_id": row["id"], "variant": variant, "score": dice.choice([2, 9, 9]), "rater": f"{CANARY} {rater}"}
        for row in rows[: dice.choice([8, size])]
        for variant in ("v1", "v2")
        for rater in range(2)
    ]
    pd.DataFrame(labels).assign(comment=CANARY, repeat=0).to_csv(f"{CANARY}-labels.csv", index=False)
    run.calibrate(f"{CANARY}-labels.csv")
    return ek.load(run.folder)


def findings(decision):
    return [
        (
            each.variant,
            each.advice,
            [(check.rule, check.scorer, check.status) for check in (*each.checks, *each.doubts)],
        )
        for each in decision.standings
    ]


@pytest.mark.parametrize("seed", range(4))
def test_no_canary_is_in_a_redacted_page_and_its_figures_are_the_runs(seed, server):
    run = drawn_run(seed, server)
    whole = "".join(leaks(readable(run.report())))
    assert CANARY in whole and "7654" in whole
    other = run.scores.query("variant == 'v2' and scorer == 'quality'").assign(variant="table")
    other[["case_id", "variant", "scorer", "repeat", "score"]].to_csv(f"{CANARY}-scores.csv", index=False)
    merged = ek.compare(run.folder, f"{CANARY}-scores.csv")
    for result, brief in ((run, False), (run, True), (merged, bool(seed % 2))):
        page = readable(result.report("page.html", redact=True, brief=brief))
        assert leaks(page) == [] and "edited" in page
        assert "details are left out" not in page
    for result in (run, merged):
        copy = redacted(result._paired, [])
        assert findings(decision_of(copy)) == findings(result.decision)
        pd.testing.assert_frame_equal(comparisons(copy), comparisons(result._paired))


def test_kept_columns_are_shown_and_the_command_says_which():
    cases = [row | {"Topic": f"topic-{n % 2}", "zip": f"zip-{n % 3}"} for n, row in enumerate(questions(24))]
    run = suite(cases=cases).run()
    done = cli("report", run.folder, "--redact", "--keep", "topic", "-o", "page.html")
    assert "the prompts and the column Topic" in done.stderr
    assert [text in readable("page.html") for text in ("topic-1", "zip-", "question 1")] == [True, False, False]
    with opened("page.html") as page:
        assert "case-01" in page.locator("#cases .case-id").all_text_contents()
    cli("compare", run.folder, "--redact", "--keep", "input,zip", "--keep", "case_id", "-o", "page.html")
    assert [text in readable("page.html") for text in ("topic-1", "zip-", "question 1", "case-01")] == [0, 1, 1, 0]
    with pytest.raises(ek.EvalkitError, match=r"no column 'topics'\. Did you mean 'Topic'"):
        run.report(redact=True, keep="topics")
    with pytest.raises(ek.EvalkitError, match="--redact"):
        run.report(keep=["topic"])


def test_class_labels_are_neutral_unless_expected_is_kept():
    cases = [
        {"input": f"q{n}", "expected": ["asthma", "gout"][n % 2], "said": "gout" if n else "Ann"} for n in range(8)
    ]
    run = suite(cases=cases, variants={"log": {"column": "said"}}, scorers={"route": {"type": "classification"}}).run()
    page = readable(run.report(redact=True))
    assert "class 2" in page and not re.search(r"asthma|\bgout", page)
    page = run.report(redact=True, keep=["expected"]).read_text("utf-8").partition('packed-plotly">')[0]
    assert "asthma" in page and not re.search(r"\bAnn\b", page)


def test_a_finding_that_the_copy_cannot_repeat_still_holds_the_edit(monkeypatch):
    cases = [row | {"team": "ab"[n < 20]} for n, row in enumerate(questions(60))]
    answers = [row | {"old": "yes" * (n < 20) or "no", "new": "no" * (n < 20) or "yes"} for n, row in enumerate(cases)]
    variants = {"v1": {"column": "old"}, "v2": {"column": "new"}}
    scorers = {"right": {"type": "contains", "value": "yes"}}
    run = suite(cases=answers, variants=variants, scorers=scorers, gate={"max_breaks": "any"}).run()
    monkeypatch.setattr("evalkit.report.redaction.groups", lambda data: {})
    assert run.decision.advice == "hold"
    assert "hold v2" in readable(run.report(redact=True, brief=True))


def test_pairwise_cascade_and_fields_hide_their_words_and_so_do_the_folders_of_compared_runs(server):
    def respond(call):
        if call.block("answer-a"):
            return json.dumps({"reason": CANARY, "winner": "B" if "BAD" in call.block("answer-a") else "A"})
        return verdict(2 if "BAD" in call.block("answer") else 9, CANARY)

    server.respond = respond
    right = json.dumps({CANARY: CANARY})
    cases = [row | {"expected": right, "old": right, "new": f"- {CANARY} BAD\n- no\n- {{}}"} for row in questions(10)]
    cheap = {"model": "grader", "examples": [{"input": CANARY, "answer": CANARY, "score": 2, "reason": CANARY}]}
    scorers = {
        "duel": {"type": "pairwise", "model": "grader", "rubric": CANARY},
        "tiers": {"type": "cascade", "cheap": cheap, "strong": "grader", "route": {"expected": right}},
        "pay": {"type": "fields"},
    }
    variants = {"v1": {"column": "old"}, "v2": {"column": "new"}}
    both = suite(cases=cases, variants=variants, scorers=scorers, gate={"scorer": f"pay.{CANARY}"})
    run = both.run(out=f"{CANARY}-1")
    merged = ek.compare(run, both.run(out=f"{CANARY}-2", limit=8))
    for result, brief in ((merged, True), (run, False)):
        page = readable(result.report("page.html", redact=True, brief=brief))
        assert leaks(page) == [] and "hold v2" in page and "details are left out" not in page
    assert "field 1" in page and "have a list" in page
