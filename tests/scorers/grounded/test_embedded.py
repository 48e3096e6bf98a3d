"""The embedded verifier, with its real model."""

import json
import subprocess
import sys
import unicodedata
from pathlib import Path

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


ORDER = {
    "order_number": "A-17",
    "status": "shipped",
    "expressShipping": False,
    "tracking_number": None,
    "gift_wrap": None,
    "delivery_date": "2026-03-05T14:00:00",
    "items": [{"name": "Pan", "price": 42.5, "in_stock": True}, {"name": "Lid", "price": 9, "in_stock": False}],
}
FROM_ORDER = {
    "Your order number is A-17.": ("supported", "order_number"),
    "Your order has shipped.": ("supported", "status"),
    "Delivery is on March 5, 2026 at 2 PM.": ("supported", "delivery_date"),
    "The pan costs $42.50.": ("supported", "items[0].price"),
    "The lid is out of stock.": ("supported", "items[1].in_stock"),
    "The pan is in stock, but the lid is not in stock.": ("supported", "in_stock"),
    "The order does not have express shipping.": ("supported", "expressShipping"),
    "The lid is in stock.": ("contradicted", "items[1].in_stock"),
    "The order has express shipping.": ("contradicted", "expressShipping"),
    "The pan costs $9.": ("contradicted", "items[0].price"),
    "The pan costs $55.": ("contradicted", "items[0].price"),
    "Delivery is on March 9, 2026.": ("contradicted", "delivery_date"),
    "The order is gift wrapped.": ("unverifiable", "gift_wrap"),
    "The order has no gift wrap.": ("unverifiable", "gift_wrap"),
}


def test_a_record_is_cited_by_path_and_false_denies_while_null_is_unknown():
    claims = logged(list(FROM_ORDER), LOCAL, context=[ORDER] * len(FROM_ORDER)).claims
    assert dict(zip(claims["claim"], claims["verdict"], strict=True)) == {k: v for k, (v, _) in FROM_ORDER.items()}
    assert all(FROM_ORDER[row.claim][1] in row.source for row in claims.itertuples())


def test_sound_claims_neither_add_up_to_a_failure_nor_hide_an_invented_one():
    sound = "".join(f"Shelf {n} holds wooden spoons. " for n in range(15))
    checked = ek.Grounded().check(f"{sound}Our founder won a prize for her cookbook.", context=FILLER)
    assert checked.unverified == ["Our founder won a prize for her cookbook."]


def test_a_bare_yes_or_no_is_read_with_its_question():
    question = "Can I get a refund for a sale item?"
    no, yes = (ek.Grounded().check(answer, context=POLICY, question=question).score for answer in ("No.", "Yes."))
    assert yes < 0.5 < no


def test_the_benchmark_fits_weights_out_of_fold():
    folder = reference("claims_wice.jsonl").parent
    command = [sys.executable, ROOT / "benchmarks" / "ragtruth.py", folder, "--limit", "24", "--fit", "fitted.json"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (row,) = (line.split() for line in printed.splitlines() if line.startswith("ragtruth "))
    assert row[1:3] == ["72", "0"]
    assert float(row[3]) > 0.6
    assert json.loads(Path("fitted.json").read_text())["weights"]["absent_pairs"] > 0
