"""The embedded verifier, with its real model."""

import subprocess
import sys
import unicodedata

import pytest

import evalkit as ek

from helpers import ROOT, logged, reference

pytestmark = pytest.mark.slow
LOCAL = {"facts": ek.Grounded(model="local")}
POLICY = (
    "You can return unused items within 30 days of delivery for a full refund. A return label costs $6. "
    "The label is free if the item is faulty. Sale items cannot be refunded. Parcels leave from Leeds."
)
FILLER = "".join(f"Shelf {n} holds wooden spoons. " for n in range(1000))
ANSWERS = {
    "A return label costs $6.": "supported",
    "You have thirty days to send back something you haven't used.": "supported",
    "Sale items are not refundable.": "supported",
    "You can return unused items within 60 days.": "contradicted",
    "A return label costs $30.": "contradicted",
    "Parcels leave from Glasgow.": "contradicted",
    "Sale items can be refunded.": "contradicted",
    "Our founder won a prize for her cookbook.": "unverifiable",
}


@pytest.mark.parametrize("context", [POLICY, FILLER + POLICY], ids=["short", "long"])
def test_paraphrases_pass_and_changed_numbers_names_and_negations_fail(context):
    run = logged(list(ANSWERS), LOCAL, context=[context] * len(ANSWERS))
    assert dict(zip(run.claims["claim"], run.claims["verdict"], strict=True)) == ANSWERS
    assert list(run.scores["score"] >= 0.5) == [verdict == "supported" for verdict in ANSWERS.values()]
    assert all(quote in POLICY for quote in run.claims["evidence"].dropna())
    assert run.claims["evidence"].count() == len(ANSWERS) - 1
    assert set(run.calls["cost_usd"]) == {0}


@pytest.mark.parametrize(
    ("context", "right", "wrong"),
    [
        (unicodedata.normalize("NFD", "Phí vận chuyển là 30.000 đồng."), "Phí là 30.000 đồng.", "Phí là 50.000 đồng."),
        ("运费是五元。顾客可以在30天内退货。", "顾客可以在30天内退货。", "我们提供免费安装服务。"),
    ],
)
def test_other_languages(context, right, wrong):
    assert list(logged([right, wrong], LOCAL, context=[context] * 2).scores["score"] >= 0.5) == [True, False]


def test_a_bare_yes_or_no_is_read_with_its_question():
    question = "Can I get a refund for a sale item?"
    no, yes = (ek.Grounded().check(answer, context=POLICY, question=question).score for answer in ("No.", "Yes."))
    assert yes < 0.5 < no


def test_the_benchmark_fits_weights_out_of_fold():
    folder = reference("claims_wice.jsonl").parent
    command = [sys.executable, ROOT / "benchmarks" / "ragtruth.py", folder, "--limit", "24"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (qa,) = (line.split() for line in printed.partition("Out of fold")[2].splitlines() if line.startswith("qa  "))
    assert qa[1:3] == ["24", "0"]
    assert float(qa[3]) > 0.6
    assert '"entailment": -' in printed
