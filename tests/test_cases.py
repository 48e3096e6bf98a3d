import json
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek

from helpers import cli, suite


def read(source):
    return suite(cases=source, variants={"v": {"column": "case_id"}}, scorers={"any": ek.Length(min=1)}).run().cases


def test_fault_03_cells_stay_text_from_every_source():
    rows = [{"id": f"00{n}", "input": "q", "expected": cell} for n, cell in enumerate(["NA", "0042", "1.50", "true"])]
    frame = pd.DataFrame(rows)
    frame.to_csv("c.csv", index=False)
    frame.to_json("c.jsonl", orient="records", lines=True)
    frame.to_parquet("c.parquet")
    for source in (rows, frame, "c.csv", "c.jsonl", "c.parquet"):
        assert (
            read(source)[["case_id", "expected"]].to_numpy().tolist() == frame[["id", "expected"]].to_numpy().tolist()
        )


def test_fault_01_a_byte_order_mark():
    Path("c.csv").write_bytes(b"\xef\xbb\xbfid,input\na,hi")
    assert json.loads(cli("cases", "c.csv", "--json").stdout)["case_id"] == "a"


@pytest.mark.parametrize(("line", "count"), [("a,red, blue,2", 4), ("a,red", 2)])
def test_fault_02_a_ragged_row(line, count):
    Path("cases.csv").write_text(f"id,input,expected\n{line}\n")
    with pytest.raises(ek.EvalkitError, match=f"cases.csv, line 2: {count} fields, header has 3"):
        read("cases.csv")


@pytest.mark.parametrize("character", ["\u2028", "\u2029", "\x85"])
def test_fault_05_unicode_line_ends_inside_json(character):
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
