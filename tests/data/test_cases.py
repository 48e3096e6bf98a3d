import json
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek
from evalkit.data.cases import read_cases

from helpers import cli, suite

pytestmark = pytest.mark.usefixtures("without_the_page")


def read(source):
    return suite(cases=source, variants={"v": {"column": "case_id"}}, scorers={"any": ek.Length(min=1)}).run().cases


def test_cells_stay_text_from_every_source():
    rows = [{"id": f"00{n}", "input": "q", "expected": cell} for n, cell in enumerate(["NA", "0042", "1.50", "true"])]
    frame = pd.DataFrame(rows)
    frame.to_csv("c.csv", index=False)
    frame.to_json("c.jsonl", orient="records", lines=True)
    frame.to_parquet("c.parquet")
    for source in (rows, frame, "c.csv", "c.jsonl", "c.parquet"):
        assert (
            read(source)[["case_id", "expected"]].to_numpy().tolist() == frame[["id", "expected"]].to_numpy().tolist()
        )


def test_a_byte_order_mark():
    Path("c.csv").write_bytes(b"\xef\xbb\xbfid,input\na,hi")
    assert json.loads(cli("cases", "c.csv", "--json").stdout)["case_id"] == "a"


@pytest.mark.parametrize(("line", "count"), [("a,red, blue,2", 4), ("a,red", 2)])
def test_a_ragged_row(line, count):
    Path("cases.csv").write_text(f"id,input,expected\n{line}\n")
    with pytest.raises(ek.EvalkitError, match=f"cases.csv, line 2: {count} fields, header has 3"):
        read("cases.csv")


@pytest.mark.parametrize("character", ["\u2028", "\u2029", "\x85"])
def test_unicode_line_ends_inside_json(character):
    Path("c.jsonl").write_text(f'{{"input":"up{character}down"}}\n', encoding="utf-8")
    assert read("c.jsonl")["input"].tolist() == [f"up{character}down"]


def test_ids_survive_reordering_and_mended_answers():
    first = read([{"question": "a", "answer": "1"}, {"question": "b", "answer": "2"}, {"question": "a", "answer": "3"}])
    second = read([{"input": "b", "expected": "mended"}, {"input": "a"}])
    a, b, again = first["case_id"]
    assert (second["case_id"].tolist(), again) == ([b, a], f"{a}-2")


def test_repeated_ids_and_no_cases_are_refused():
    with pytest.raises(ek.EvalkitError, match=r"row 2: the id 'a' is already used at row 1"):
        read([{"id": "a"}, {"id": "a"}])
    with pytest.raises(ek.EvalkitError, match="no rows"):
        read([])


@pytest.mark.parametrize("cell", ['["Oslo, Norway", "a|b"]', "['Oslo, Norway', 'a|b']"])
def test_a_list_in_a_cell_is_passages_also_after_saving(cell):
    pd.DataFrame({"input": ["a", "b", "c"], "context": [cell, "Oslo, Norway", "[1] Smith"]}).to_csv("c.csv")
    read("c.csv").to_parquet("again.parquet")
    for source in ("c.csv", "again.parquet"):
        assert [case["context"] for case in read_cases(source)] == [
            ["Oslo, Norway", "a|b"],
            "Oslo, Norway",
            "[1] Smith",
        ]


def test_usual_headers_in_any_case_stay_usable_under_their_own_names():
    [case] = read_cases([{"ID": 7, " Query ": "q", "Ground Truth": "g", "Answer": "said", "Retrieved-Contexts": ["p"]}])
    assert [case[name] for name in ("case_id", "input", "expected", "context")] == ["7", "q", "g", ["p"]]
    assert (case.query, case["answer"]) == ("q", "said")


def test_rival_headers_are_refused_until_one_is_chosen():
    rows = [{"question": "q", "prompt": "p"}]
    with pytest.raises(ek.EvalkitError, match="both 'question' and 'prompt' could be the input"):
        read(rows)
    assert read({"path": rows, "columns": {"input": "Prompt"}})["input"].tolist() == ["p"]
    with pytest.raises(ek.EvalkitError, match=r"no column 'promt'. Did you mean 'prompt'"):
        read({"path": rows, "columns": {"input": "promt"}})


def test_an_empty_input_is_refused_before_any_call(server):
    Path("c.csv").write_text("id,input\na,hi\nb, \n")
    with pytest.raises(ek.EvalkitError, match=r"c.csv, line 3: 'input' is missing or empty"):
        suite(cases="c.csv").run()
    assert not server.requests


def test_a_conversation_in_a_csv_cell_is_sent_as_one(server, capsys):
    turns = [
        {"role": role, "content": text} for role, text in [("user", "Hi"), ("assistant", "Yes?"), ("user", "Why?")]
    ]
    pd.DataFrame({"messages": [json.dumps(turns)]}).to_csv("c.csv", index=False)
    suite(cases="c.csv", variants={"v": {"model": "bot"}}).run()
    assert server.to("bot")[0].body["messages"] == turns
    assert json.loads(server.to("grader")[0].block("input")) == turns
    assert "Warning" not in capsys.readouterr().err
    read_cases([{"messages": turns[:2]}])
    assert "row 1: the conversation ends with the assistant's turn" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "column", "cells"),
    [
        ("Golden set,v3,Ann\nID,Question,Answer\n1,a,b\n", "input", ["a"]),
        (",text,label\n0,How are you,question\n1,Fine,statement\n", "text", ["How are you", "Fine"]),
    ],
)
def test_the_header_is_found_under_a_wide_title_and_over_a_known_word(text, column, cells):
    Path("cases.csv").write_text(text)
    assert list(suite(cases="cases.csv").cases[column]) == cells
