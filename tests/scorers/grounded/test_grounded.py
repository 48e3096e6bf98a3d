"""The grounded scorer with a model as verifier, over loopback."""

import asyncio
import json
import re
import runpy
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import binomtest
from verifier import SOURCE, numbered, script, verdicts, verify

import evalkit as ek

from helpers import ROOT, kinds, logged, reference, suite
from server import PRICE

FACTS = {"type": "grounded", "model": ek.Model("grader", max_tokens=500)}
THREE = "Returns are accepted within 30 days. A label costs $9. We ship to the moon."


@pytest.fixture(autouse=True)
def verifier(server):
    server.respond = script()


def ground(outputs, context=SOURCE, **keys):
    return logged(outputs, {"facts": FACTS | keys}, context=[context] * len(outputs))


def page(run):
    return run.report().read_text(encoding="utf-8")


def test_each_claim_gets_its_verdict_span_and_evidence(server):
    run = ground([THREE, "A label costs $6.", "We ship to the moon."])
    claims = run.claims[run.claims["case_id"] == "c0"]
    assert list(claims["verdict"]) == ["supported", "contradicted", "unverifiable"]
    assert [THREE[row.start : row.end] for row in claims.itertuples()] == list(claims["claim"])
    assert list(claims["evidence"][:2]) == ["Returns are accepted within 30 days.", "A label costs $6."]
    assert list(claims["source"][:2]) == ["context", "context"]
    some, every, none = run.scores["score"]
    assert none == 0 < some < 0.5 < every == 1
    assert list(run.calls["stage"]) == ["verify"] * 3


@pytest.mark.parametrize(
    ("quote", "verdict"),
    [
        ("Returns are accepted within 90 days.", "unverifiable"),
        ("0 days", "unverifiable"),
        ("", "unverifiable"),
        ("are", "unverifiable"),
        ("A label costs $6. Returns take 90 days.", "unverifiable"),
        ("“returns  are accepted within 30 days”", "supported"),
        ("Returns are accepted ... store credit.", "supported"),
    ],
)
def test_a_quote_that_is_not_in_the_source_does_not_count(server, quote, verdict):
    server.respond = lambda call: verdicts(("supported", quote))
    checked = ek.Grounded(model="grader").check("Returns take 90 days.", context=SOURCE)
    assert list(checked.claims["verdict"]) == [verdict]
    assert checked.score == (verdict == "supported")


def test_a_composed_quote_matches_a_decomposed_source(server):
    source = unicodedata.normalize("NFD", "Phí vận chuyển là 30.000 đồng.")
    server.respond = lambda call: verdicts(("supported", unicodedata.normalize("NFC", source)))
    assert list(ground(["Phí là 30.000 đồng."], source).claims["evidence"]) == [source]


@pytest.mark.parametrize(
    "reply",
    [
        verdicts(),
        verdicts(*[("supported", SOURCE)] * 2),
        verdicts(*[("supported", SOURCE)] * 3).replace('"claim": 3', '"claim": 2'),
        verdicts(*[("fine", SOURCE)] * 3),
        verdicts(*[("supported", SOURCE)] * 3).replace("0.9", "90"),
        '{"verdicts": "all good"}',
    ],
)
def test_missing_verdicts_are_an_error(server, reply):
    server.respond = lambda call: reply
    run = ground([THREE])
    assert kinds(run.scores) == ["judge_invalid"]
    assert run.scores["score"].isna().all()
    assert run.hallucinations["rate"].isna().all()


@pytest.mark.parametrize(
    "reply", ["No claims!", '{"claims": null}', '{"claims": [{"quote": "not said", "claim": "x", "risk": 1}]}']
)
def test_an_unreadable_list_of_claims_is_an_error(server, reply):
    server.respond = lambda call: reply
    scores = ground([THREE], detector="bot").scores
    assert list(scores["status"]) == ["error"]
    assert scores["score"].isna().all()


def test_silence_scores_one_and_is_counted_apart(server):
    run = ground(["I don't know.", "I don't know.", "A label costs $9.", "A label costs $6."])
    assert list(run.scores["score"]) == [1, 1, 0, 1]
    assert len(server.requests) == 2
    rates = run.hallucinations.iloc[0]
    assert (rates["silent"], rates["hallucinated"], rates["rate"]) == (2, 1, 0.25)
    assert (rates["ci_low"], rates["ci_high"]) == pytest.approx(binomtest(1, 4).proportion_ci(method="wilson"))
    assert "silence is not accuracy: v 2 of 4" in page(run)


def test_a_cheap_detector_finds_the_claims_and_the_verifier_gets_its_wording(server):
    found = {"claims": [{"quote": "it costs $6", "claim": "A label costs $6.", "risk": 0.9}]}
    server.respond = lambda call: json.dumps(found) if call.model == "bot" else verify(call)
    run = ground(["Print a label: it costs $6."], detector="bot")
    assert run.claims[["claim", "start", "verdict"]].values.tolist() == [["it costs $6.", 15, "supported"]]
    assert run.calls[["stage", "model"]].values.tolist() == [["detect", "bot"], ["verify", "grader"]]


def test_only_risky_claims_are_paid_for_when_asked(server):
    answer = "A label costs $6. The box is brown."
    run = ground([answer, "The box is brown."], only_risky=True)
    assert [numbered(call) for call in server.requests] == [["A label costs $6."]]
    assert list(run.claims["verdict"]) == ["supported", "skipped", "skipped"]
    assert run.scores["score"][0] == 1
    assert run.hallucinations[["skipped", "unchecked", "silent"]].values.tolist() == [[2, 1, 0]]
    assert ground([answer], only_risky=0.3).scores["score"][0] < 0.5


def test_without_a_source_the_report_says_so(server):
    server.respond = lambda call: verdicts(("supported", "I am sure of it."))
    run = ground(["Paris is in France."], None)
    assert run.claims[["evidence", "source"]].isna().all(axis=None)
    assert "have no source" in page(run)
    assert "have no source" not in page(ground(["Paris is in France."]))


def test_the_local_verifier_without_a_source_gives_an_error_not_a_zero():
    assert kinds(ground(["Paris is in France."], None, model="local").scores) == ["no_source"]


def test_knowledge_is_retrieved_and_cited_by_file_and_line(server):
    Path("kb/more").mkdir(parents=True)
    filler = "".join(f"Shelf {n} holds spoons.\n\n" for n in range(300))
    Path("kb/rules.md").write_text(f"# Rules\n\n{filler}A label costs $6.\n")
    Path("kb/more/vi.txt").write_text("Bảo hành hai năm.", encoding="utf-8")
    Path("kb/faq.jsonl").write_text(
        '{"text": "Lids fit."}\n\n{"title": "运费", "text": "运费是五元。"}\n', encoding="utf-8"
    )
    run = ground(["A label costs $6. Bảo hành hai năm. 运费是五元。", "Zebras yodel."], None, knowledge="kb")
    assert list(run.claims["source"][:3]) == ["rules.md:603", "more/vi.txt:1", "faq.jsonl:3"]
    assert list(run.scores["score"]) == [1, 0]
    assert all(len(call.block("sources")) < 500 for call in server.requests)


def test_a_chunk_reaches_the_verifier_under_its_heading_or_title(server):
    Path("kb").mkdir()
    Path("kb/a.md").write_text("# Pans\n\nThey are iron.\n\nThe warranty lasts 5 years.\n")
    Path("kb/b.jsonl").write_text('{"title": "Knives", "text": "The warranty lasts 2 years."}')
    ground(["The warranty lasts 2 years."], None, knowledge="kb")
    sources = server.requests[0].block("sources")
    assert "Pans\nThe warranty lasts 5 years." in sources
    assert "Knives\nThe warranty lasts 2 years." in sources


def test_a_linked_folder_is_not_passed_over_in_silence():
    Path("kb").mkdir()
    Path("kb/a.md").write_text("Lids fit.")
    Path("kb/more").symlink_to("..")
    with pytest.raises(ek.EvalkitError, match="more is a link to a folder"):
        ground([THREE], knowledge="kb")


@pytest.mark.parametrize(
    "keys", [{"context": float("nan")}, {"context": Path("a.md")}, {"rounds": 50}, {"cache": None}]
)
def test_check_names_a_bad_argument(server, keys):
    with pytest.raises(ek.EvalkitError, match=f"^{next(iter(keys))}: "):
        ek.Grounded(model="grader").check(THREE, **keys)
    assert not server.requests


def test_check_takes_passages_as_a_table_holds_them():
    passages = pd.Series(["Lids fit.", "A label costs $6."])
    for context in (passages, passages.to_numpy()):
        assert list(ek.Grounded(model="grader").check("Lids fit.", context=context).claims["source"]) == ["context[1]"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("other/a.md", "x", "no folder"), ("kb/a.md", " ", "holds no text"), ("kb/a.jsonl", "{}\n{", "line 2")],
)
def test_bad_knowledge_is_refused_before_any_call(server, name, text, message):
    Path(name).parent.mkdir()
    Path(name).write_text(text)
    with pytest.raises(ek.EvalkitError, match=f"scorers.facts: .*{message}"):
        ground([THREE], knowledge="kb")
    assert not server.requests


def test_a_long_source_is_read_in_windows_to_its_end(server):
    lines = [f"Shelf {n} holds spoons of many kinds." for n in range(2000)]
    source = " ".join([*lines, "A label costs $6."])
    assert ground(["A label costs $6."], source).scores["score"][0] == 1
    assert len(server.requests) == 1
    ground(["We ship to the moon."], source)
    windows = [call.block("sources") for call in server.requests[1:]]
    assert max(map(len, windows)) < 25_000
    assert all(any(line in window for window in windows) for line in lines)


def test_the_estimate_counts_the_calls_that_the_run_makes(server):
    server.respond = script({"": "A label costs $6."})
    planned = suite(
        cases=[{"input": f"q{n}", "context": SOURCE} for n in range(3)],
        variants={"v": {"model": "bot"}},
        scorers={"facts": FACTS},
    )
    assert planned.estimate().calls == len(planned.run().calls) == 6
    assert planned.estimate().calls == 0


def test_one_answer_is_checked_from_sync_and_async_code(server):
    grounded = ek.Grounded(model=ek.Model("grader", price=PRICE))
    checked = grounded.check(THREE, context=SOURCE)
    assert (checked.text, checked.unverified) == (THREE, ["A label costs $9.", "We ship to the moon."])
    assert checked.cost_usd == pytest.approx(server.billed)
    again = asyncio.run(grounded.acheck(THREE, context=SOURCE))
    assert (again.score, again.cost_usd) == (checked.score, 0)
    server.respond = lambda call: "Looks fine."
    with pytest.raises(ek.EvalkitError, match="judge_unparseable"):
        grounded.check("A label costs $7.", context=SOURCE)


def test_the_benchmark_takes_an_api_model(server, monkeypatch, capsys):
    server.respond = lambda call: verdicts(*[("unverifiable", "")] * len(numbered(call)))
    folder = reference("claims_wice.jsonl").parent
    monkeypatch.setattr("sys.argv", ["ragtruth.py", str(folder), "--model", "grader", "--limit", "12"])
    runpy.run_path(str(ROOT / "benchmarks" / "ragtruth.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert {call.model for call in server.requests} == {"grader"}
    assert re.search(r"(?m)^wice +12 +0 +0\.50* ", printed)  # A verifier that fails everything tells nothing apart.
