"""A chat verifier on JSON and tables, and what its confidence does."""

import json
import threading
from pathlib import Path

import pytest
from verifier import SOURCE, numbered, verdicts, verify

import evalkit as ek

from helpers import logged, suite

ORDER = {
    "orderId": "A-17",
    "shipping": {"express": False, "tracking": None},
    "items": [{"name": "Pan", "price": 12.5, "qty": 2}, {"name": "Lid", "price": 4, "qty": 2}],
    "note": 'Leave it by the "café" door.\nThe bell is broken, so please knock twice and wait a little. We have a dog.',
}
CHAT = ek.Grounded(model="grader")


def cited(server, quote, context):
    server.respond = lambda call: verdicts(("supported", quote))
    (claim,) = CHAT.check("The order is as you say.", context=context).claims.itertuples()
    return claim.source if claim.verdict == "supported" else None


@pytest.mark.parametrize("write", [dict, json.dumps, str, lambda order: f"Found:\n{json.dumps(order, indent=2)}\nOK."])
@pytest.mark.parametrize(
    ("quote", "source"),
    [
        ("express: false", "context.shipping.express"),
        ("shipping.express = false", "context.shipping.express"),
        ('"shipping": {"express": false}', "context.shipping.express"),
        ("items[1].qty: 2", "context.items[1].qty"),
        ('"qty": 2, "name": "Lid"', "context.items[1].name, context.items[1].qty"),
        ('Leave it by the "café" door.', "context.note"),
        ("price: 12.5; note: We have a dog.", "context.items[0].price, context.note"),
        ("express: true", None),
        ("price: 12", None),
        ("qty: 2, giftWrap: true", None),
    ],
)
def test_fields_are_cited_by_path_and_a_false_quote_does_not_count(server, write, quote, source):
    paths = cited(server, quote, write(ORDER))
    assert (paths and ", ".join(sorted(paths.split(", ")))) == source


@pytest.mark.parametrize(
    "table",
    ["Prices:\n\n| name | price |\n| --- | --: |\n| Pan | 12 |\n| Lid | 4 |", "name,price\r\nPan,12\r\nLid,4\r\n"],
)
def test_a_cell_of_a_table_is_cited_by_row_and_column(server, table):
    assert cited(server, "price: 4", table) == "context[1].price"


@pytest.mark.parametrize(
    ("quote", "is_true"),
    [
        *[(quote, True) for quote in ("plan: Pro", "plan: **Pro**", "**plan**: Pro; fee: $4.00", "price: 9.5")],
        *[(quote, True) for quote in ("price: 9.50", "price: 20", "price: 20.0", "fee: $10")],
        *[(quote, False) for quote in ("plan: Pr", "price: 9.55", "price: 9", "price: 2", "fee: $1", "fee: $4.000")],
    ],
)
def test_emphasis_and_the_zeros_that_end_a_decimal_do_not_make_a_quote_false(server, quote, is_true):
    table = "| **plan** | price | fee |\n|---|---|---|\n| **Pro** | 9.50 | $4 |\n| Max | 20.00 | $10 |"
    assert (cited(server, quote, table) is not None) == is_true


def test_a_large_record_keeps_its_paths_in_windows_and_in_knowledge(server):
    stock = {"items": [{"name": f"Spoon {n}", "price": n, "sold": False} for n in range(1000)]}
    assert cited(server, "items[7].price: 7", stock) == "context.items[7].price"
    Path("stock.json").write_text(json.dumps(stock))
    server.respond = lambda call: verdicts(("supported", "price: 941"))
    checked = ek.Grounded(model="grader", knowledge="stock.json").check("Spoon 941 costs $941.")
    assert list(checked.claims["source"]) == ["stock.json.items[941].price"]


@pytest.mark.parametrize("text", ["[" * 5000 + "]" * 5000, '{"a":' * 300 + "1" + "}" * 300, '{"a": 1, "b', "a,b\n1"])
def test_what_is_broken_or_too_deep_is_read_as_text(server, text):
    assert cited(server, "Lids fit.", f"{text}\nLids fit.") == "context"


def test_confidence_grades_the_score_and_only_a_confident_verdict_fails(server):
    def respond(call):
        verdict, confidence = numbered(call)[0].split()
        return verdicts((verdict, "A label costs $6.")).replace("0.9", confidence)

    server.respond = respond
    answers = ["supported 0.95", "supported 0.6", "unverifiable 0.5", "contradicted 0.7", "unverifiable 0.95"]
    run = logged([*answers, "unverifiable 0"], {"facts": CHAT}, context=[SOURCE] * 6)
    sure, unsure, doubted, likely_wrong, wrong, distrusted = run.scores["score"]
    assert 1 == sure > unsure > doubted >= 0.5 > likely_wrong > wrong == distrusted == 0
    assert run.hallucinations[["hallucinated", "doubtful", "silent"]].values.tolist() == [[3, 1, 0]]


def test_a_long_answers_groups_are_asked_at_once_and_start_with_the_same_sources(server):
    all_three = threading.Barrier(3, timeout=20)

    def respond(call):
        all_three.wait()
        return verify(call)

    server.respond = respond
    checked = CHAT.check(" ".join(f"A label costs ${n}." for n in range(30)), context=SOURCE)
    assert len(checked.unverified) == 29
    assert len({call.user[: call.user.index(SOURCE)] for call in server.requests}) == 1


def test_a_tools_result_is_cited_by_the_tools_name(server):
    call = {"id": "1", "type": "function", "function": {"name": "find_order", "arguments": "{}"}}
    transcript = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": json.dumps(ORDER)},
        {"role": "assistant", "content": "It is not express."},
    ]
    server.respond = lambda call: verdicts(("supported", "express: false"))
    variants = {"agent": lambda case: ek.Answer("It is not express.", transcript=transcript)}
    run = suite(1, variants=variants, scorers={"facts": CHAT}).run()
    assert list(run.claims["source"]) == ["find_order.shipping.express"]


@pytest.mark.parametrize(
    "source",
    [
        "name;Price (€)\nPan;12,50\nLid;4\n",
        'name,note,Price (€)\nPan,"Two\nlines",12\nLid,,4',
        ",name,Price (€)\n0,Pan,12\n1,Lid,4\n",
        "name\tPrice (€)\r\n\r\nPan\t12\r\n\r\nLid\t4",
        "Our prices\n\nname,Price (€)\nPan,12\nLid,4\nAll include tax.",
        '<stock>[{"name": "Pan"}, {"name": "Lid", "Price (€)": 4}]</stock>',
        "We have [{'name': 'Pan'}, {'name': 'Lid', 'Price (€)': 4}] in stock.",
    ],
)
def test_tables_and_records_are_read_however_they_were_saved(server, source):
    assert set(cited(server, "name: Lid and Price (€): 4", source).split(", ")) == {
        *("context[1].name", "context[1].Price (€)")
    }


@pytest.mark.parametrize(
    "prose", ["It costs 1,200 dollars\nIt weighs 2,500 g", "Yes, we ship\nNo, we do not", "Price\t12\nSize\t3"]
)
def test_prose_with_separators_is_no_table(server, prose):
    assert cited(server, prose.splitlines()[1], prose) == "context"


def test_knowledge_keeps_a_long_tables_header_and_a_documents_other_fields(server):
    rows = "".join(f"| Spoon {n} | It is steel. It shines. | {n} |\n" for n in range(200))
    Path("kb").mkdir()
    Path("kb/prices.md").write_text(f"# Prices\n\n| name | note | price |\n|---|---|---|\n{rows}\nTax is included.")
    Path("kb/pans.jsonl").write_text(json.dumps({"name": "Wok", "body": "It is cast iron.", "warranty_years": 12}))

    def source(claim, quote):
        server.respond = lambda call: verdicts(("supported", quote))
        return ek.Grounded(model="grader", knowledge="kb").check(claim).claims["source"][0]

    assert source("Spoon 141 costs $141.", "price: 141").startswith("prices.md:")
    assert source("The wok has a 12-year warranty.", "warranty_years: 12") == "pans.jsonl:1.warranty_years"
    assert source("The wok is cast iron.", "It is cast iron.") == "pans.jsonl:1"


@pytest.mark.parametrize("text", ["name, price\rPan, 12\rLid, 4\r", "name;price;\nPan;12;\n;;\nLid;4;\n"])
def test_a_knowledge_table_as_it_was_typed(server, text):
    Path("prices.csv").write_text(text, newline="")
    server.respond = lambda call: verdicts(("supported", "price: 4"))
    checked = ek.Grounded(model="grader", knowledge="prices.csv").check("A lid costs $4.")
    assert list(checked.claims["source"]) == ["prices.csv[1].price"]
