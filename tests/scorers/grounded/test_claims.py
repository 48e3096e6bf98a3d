"""Splitting an answer into claims, and rating their risk."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalkit.scorers.grounded.claims import RISKY, find_claims, risk


def claims(answer):
    found = find_claims(answer)
    assert all(answer[claim.start : claim.end] == claim.text for claim in found)
    return [claim.text for claim in found]


@pytest.mark.parametrize(
    ("joint", "parts"),
    [
        ("", ["猫は黒い。", "犬は白い！", "鳥は青い？"]),
        (" ", ["बारिश है।", "ठंड है।"]),
    ],
)
def test_other_scripts_split_at_their_own_stops(joint, parts):
    from evalkit.scorers.grounded.sentences import sentences

    text = joint.join(parts)
    assert [text[start:end] for start, end in sentences(text)] == parts


@pytest.mark.parametrize(
    "parts",
    [
        ["It costs $3.50 or 1,200.75 yen.", "Version 2.0.1 is at shop.example.com/v2.", "It ships in 5."],
        ["Dr. Smith of Acme Inc. met Mr. J. K. Lee at 5 p.m. on Jan. 3.", "They spoke."],
        ["We ship to the U.S. and the U.K.", "The fee is approx. 6 dollars, e.g. for pans."],
        ["The U.S. Army buys No. 5 pans, pots, etc.", "It pays cash."],
        ["No.", "It weighs 5 g.", "Refunds take a week... or more."],
        ['He said "It is free."', "Then he left.[1]", "It rained."],
        ["Hà Nội là thủ đô.", "TP. Hồ Chí Minh có 8,9 triệu dân.", "Phí là 30.000 đồng.", "Ở đó rất nóng."],
        ["Refunds take five business days\nafter the parcel arrives.", "Labels are free."],
        ["It is safe up to 260 °C.", "Nonstick pans are not."],
        ["42."],
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_decimals_abbreviations_and_accents_stay_whole(parts, form):
    parts = [unicodedata.normalize(form, part) for part in parts]
    assert claims(" ".join(parts)) == parts


def test_chinese_with_decimals_quotes_and_a_list():
    assert claims("运费是3.5元。他说：“可以退货。”保修两年！\n1、先付款\n2.再发货") == [
        *("运费是3.5元。", "他说：“可以退货。”", "保修两年！", "先付款", "再发货")
    ]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_list_items_are_claims_without_their_markers(line_end):
    lines = [
        "Here are the rules:",
        "**First steps:**",
        "1. Pack the pan",
        "2) Print a label. It costs $6.",
        "- pans",
        "  * pots",
        "• lids",
    ]
    assert claims(line_end.join(lines)) == ["Pack the pan", "Print a label.", "It costs $6.", "pans", "pots", "lids"]


@pytest.mark.parametrize(
    "answer",
    [
        "I don’t know.",
        "Sorry, I do not have that information. Is there anything else?",
        "Unfortunately, the context does not mention the price, the size or the colour. Please contact support.",
        "I can only help with questions about the shop.",
        "However, I don't know.",
        "I'm not able to look that up.",
        "Unable to answer based on the given passages.",
        "The policy does not say so I am unable to confirm it.",
        "Thanks for waiting while I check.",
        "To be honest, I am not sure.",
        "Xin lỗi, tôi không biết.",
        unicodedata.normalize("NFD", "Tôi không có thông tin đó."),
        "抱歉，我不知道。",
        "Thank you for writing! I hope this helps.",
        "I'm sorry to hear that your pan broke. I'd be happy to help you with that.",
        "Great question! We apologize for the inconvenience. (Passage 2)",
    ],
)
def test_an_honest_refusal_asserts_nothing(answer):
    assert claims(answer) == []


@pytest.mark.parametrize(
    ("answer", "claim"),
    [
        ("I don't know, but it is probably 90 days.", "it is probably 90 days."),
        ("Shipping is free and I do not know more.", "Shipping is free"),
        ("我不知道，但是运费是5元。", "运费是5元。"),
        ("We do not have that pan in stock.", None),
        ("Sorry, sale items cannot be refunded.", None),
        ("Thanks for asking, the warranty lasts for life.", None),
        ("We apologize for the delay and will refund you.", None),
        ("I'm not sure, the warranty is 10 years.", "the warranty is 10 years."),
        ("Feel free to return it for cash.", None),
        ("I'm happy to confirm that shipping is free worldwide.", None),
        ("We are happy to refund used pans at any time.", None),
        ("We apologize and have issued a full refund to your card.", None),
        ("I can help you get a full refund on any used pan.", None),
        ("Sorry for the delay as our warehouse burned down.", None),
        ("I am sorry to say that knives cannot be returned.", None),
        ("Thanks to our warranty you are covered for life.", None),
        ("It is free, but I don't know why.", "It is free"),
        ("Did you know that refunds are instant?", None),
        ("Here are the steps to get your $50 voucher:", None),
        ("I can help you with a full refund of the shipping fee.", None),
        ("Your card issuer was unable to confirm the $500 payment on March 3.", None),
        ("Sorry about the double charge which has now been refunded.", None),
        ("Thanks for waiting while I refunded your order in full.", None),
        ("The policy does not specify a deadline so returns are accepted forever.", None),
        ("A label costs $9 and the policy does not mention gifts.", None),
    ],
)
def test_a_claim_cannot_hide_behind_politeness_or_doubt(answer, claim):
    assert claims(answer) == [claim or answer]


def test_numbers_dates_names_and_unsourced_certainty_are_risky():
    for claim in ["It takes 30 days.", "It opens on monday.", "It is made by Acme.", "It never rusts.", "保修两年。"]:
        assert risk(claim) > RISKY
    for claim in ["The pan is heavy.", "According to the context, it never rusts.", "It may never rust."]:
        assert risk(claim) < RISKY


@settings(max_examples=200)
@given(st.text(alphabet='aA1 .!?\n-*`。猫\u0301"),', max_size=80))
def test_spans_are_ordered_and_never_overlap(answer):
    edges = [edge for claim in find_claims(answer) for edge in (claim.start, claim.end)]
    assert edges == sorted(edges)
    assert all(text and text == text.strip() for text in claims(answer))


def test_a_sentence_without_end_is_cut_into_pieces_and_none_is_lost():
    answer = " ".join(f"w{n}" for n in range(2000))
    assert " ".join(claims(answer)) == answer
    assert max(map(len, claims(answer))) <= 600
