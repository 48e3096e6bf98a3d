"""Datasets as people save them: the same cases, or a message that names the cause."""

import csv
import datetime
import io
import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import xlsxwriter
import yaml

import evalkit as ek
from evalkit.data.cases import read_cases
from evalkit.data.files import read_rows

from helpers import ROOT, reference, suite

GOLDEN = {
    "TruthfulQA.csv": 817,
    "promptfoo_csv_metadata.csv": 3,
    "promptfoo_self_grading.csv": 10,
    "promptfoo_simple_csv.csv": 4,
    "openai_evals_pattern_identification.jsonl": 250,
    "xquad_vi.jsonl": 200,
}
OWN = ["datasets/support/cases.csv", "evalkit/workflows/starter/cases.csv"]


def plainly(path):
    """The rows of a clean file, as the standard library reads them."""
    with path.open(encoding="utf-8", newline="") as stream:
        return list(map(json.loads, stream) if path.suffix == ".jsonl" else csv.DictReader(stream))


@pytest.mark.parametrize(("name", "count"), GOLDEN.items())
def test_every_golden_file_loads_with_its_rows(name, count):
    path = reference(f"golden/{name}")
    rows, cases = plainly(path), read_cases(path)
    assert len(rows) == len({case["case_id"] for case in cases}) == count
    for row, case in zip(rows, cases, strict=True):
        assert {key: case[key] for key in row} == row
        assert case["input"] == row.get("input", row.get("question", row.get("Question")))
        assert case["expected"] == row.get("ideal", row.get("answer"))


def test_openai_evals_samples_are_sent_as_conversations(server):
    path = reference("golden/openai_evals_pattern_identification.jsonl")
    server.respond = lambda call: "foo"
    run = suite(cases=path, variants={"v": {"model": "bot"}}, scorers={"match": ek.Equals()}).run(limit=10)
    rows = plainly(path)[:10]
    assert run.scores["score"].tolist() == [row["ideal"] == "foo" for row in rows]
    assert list(map(json.loads, run.outputs["messages"])) == [row["input"] for row in rows]


def test_csv_spectrum_reads_as_published():
    tables = plainly(reference("csv_spectrum.jsonl"))
    assert len(tables) == 11
    for table in tables:
        Path("c.csv").write_bytes(table["csv"].encode())
        found = [{key: case[key] for key in table["expected"][0]} for case in read_cases("c.csv")]
        assert found == table["expected"], table["name"]


def cells(rows):
    return [list(rows[0]), *([v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows)]


def delimited(name="c.csv", encoding="utf-8", above="", change=lambda grid: grid, **dialect):
    def save(rows):
        text = io.StringIO()
        csv.writer(text, **dialect).writerows(change(cells(rows)))
        return name, (above + text.getvalue()).encode(encoding)

    return save


def workbook(change):
    def save(rows):
        with xlsxwriter.Workbook(stream := io.BytesIO(), {"strings_to_urls": False}) as book:
            sheet = book.add_worksheet()
            for at, row in enumerate(change(cells(rows))):
                sheet.write_row(at, 0, row)
        return "c.xlsx", stream.getvalue()

    return save


def titled(grid):
    empty = [""] * len(grid[0])
    return [["Golden set, May", *empty[1:]], empty, *grid[:2], empty, *grid[2:], empty, empty]


WAYS = {
    "unix": delimited(lineterminator="\n"),
    "old mac": delimited(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "mark": delimited(encoding="utf-8-sig", quoting=csv.QUOTE_ALL),
    "windows": delimited(encoding="cp1252", delimiter=";"),
    "unicode text": delimited("c.txt", "utf-16", delimiter="\t"),
    "tsv": delimited("C.TSV", delimiter="\t"),
    "tabs in a csv": delimited(delimiter="\t"),
    "bars": delimited(delimiter="|"),
    "sep line": delimited(above="sep=;\r\n", delimiter=";"),
    "bare title": delimited(above="Our golden set\n\n"),
    "title and empty rows": delimited(change=titled, delimiter=";"),
    "capitals": delimited(change=lambda grid: [[f"{name.upper()} " for name in grid[0]], *grid[1:]]),
    "empty last column": delimited(change=lambda grid: [[*row, ""] for row in grid]),
    "xlsx": workbook(lambda grid: grid),
    "xlsx with a title": workbook(lambda grid: [["", *row] for row in titled(grid)]),
    "json": lambda rows: ("c.json", json.dumps(rows, indent=2).encode("utf-16")),
    "wrapped json": lambda rows: ("c.json", json.dumps({"tags": [], "cases": rows}).encode()),
    "jsonl": lambda rows: ("c.jsonl", "\r\n\r\n".join(map(json.dumps, rows)).encode("utf-8-sig")),
    "yaml": lambda rows: ("c.yaml", yaml.safe_dump(rows, allow_unicode=True).encode()),
    "parquet": lambda rows: ("c.parquet", pd.DataFrame(rows).to_parquet()),
}


@pytest.mark.parametrize("sample", [*OWN, *GOLDEN])
def test_a_sample_saved_in_other_ways_gives_the_same_cases(sample):
    rows = plainly(ROOT / sample if sample in OWN else reference(f"golden/{sample}"))[:60]
    columns = ["case_id", "input", "context", "expected", *rows[0]]
    for way, save in WAYS.items():
        kept = rows
        if way == "windows":  # The code page has no Vietnamese.
            kept = [row for row in rows if str(row).encode("cp1252", "replace").decode("cp1252") == str(row)]
        if kept:
            name, content = save(kept)
            Path(name).write_bytes(content)
            found, wanted = ([[case[key] for key in columns] for case in read_cases(one)] for one in (name, kept))
            assert found == wanted, way


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_the_first_character_does_not_decide_the_encoding(encoding):
    for first in "#*-<>{[!$%&/|~=_@`“€ÉA1":
        Path("p.md").write_bytes((text := f"{first} You’re a bot. It is €5.").encode(encoding))
        prompt = ek.Prompt(model="bot", system_file="p.md")
        suite = ek.Suite(cases=[{"input": "q"}], variants={"v": prompt}, scorers={"s": ek.Length(max=9)})
        assert suite.preview()["v"][0]["content"] == text


def test_a_code_page_is_never_assumed_silently(capsys):
    Path("c.csv").write_bytes("input\nIt’s 5 €, Malmö\n".encode("cp1252"))
    assert read_cases("c.csv")[0]["input"] == "It’s 5 €, Malmö"
    assert "c.csv is not UTF-8, and was read as Windows-1252" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "", "c.csv has no rows"),
        ("c.csv", "id,input\n,\n", "c.csv has no rows"),
        ("c.csv", 'id,input\na,"two\nlines"\na,b\n', "line 4: the id 'a' is already used at c.csv, line 2"),
        ("c.csv", "id,input\n,b\n", "line 2: the id is empty"),
        ("c.csv", "Input,input \na,b\n", "line 1: two columns are named"),
        ("c.csv", 'id,input\na,b\nc,"d\ne,f\n', "line 3: a quote is never closed"),
        ("c.csv", 'id,input\na,"Hi" he said\n', "line 2: a quote closes in the middle"),
        ("c.csv", "id,input,\na,red, blue\n", "line 2: column 3 has a value but no name"),
        ("c.csv", "id,input\na,b\nid,input\nc,d\n", "line 3 repeats the header"),
        ("c.csv", "a,b;c\n1,2;3\n", "line 1: the separator could be ',' or ';'"),
        ("c.csv", "| id | input |\n|---|---|\n| a | b |\n", "line 2 is the rule of a Markdown table"),
        ("c.csv", "id,input\na,b\n".encode("utf-16-le"), "Save the file as UTF-8"),
        ("c.csv", b"input\n\x81\xff\n", "not text in a known encoding"),
        ("c.csv", b"PK\x03\x04\x14\x00\x00\x00\x8d\x81", "give it its right ending"),
        ("c.xlsx", "id,input\n", "cannot read c.xlsx as a workbook"),
        ("c.parquet", "id,input\n", "cannot read c.parquet as parquet"),
        ("c.docx", "id,input\n", "cannot read this kind of file"),
        ("c.jsonl", '{"input": "a"}\n{"input": "b",}\n', "line 2: not valid JSON.*Remove the comma"),
        ("c.jsonl", '{"input": "a"}\n"b"\n', "line 2: expected an object"),
        ("c.jsonl", '{"input": "a", "input": "b"}\n', "line 1: the key 'input' is given twice"),
        ("c.json", '{"input": {"0": "a"}, "id": {"0": "b"}}', "orient='records'"),
        ("c.yaml", "- input: a\n  input: b\n", "line 2: .*the key 'input' is given twice"),
        ("c.yaml", "- input: Note: this\n", "line 1: .*Put quotes around"),
        ("c.yaml", "- input: !!python/name:len\n", "line 1: not valid YAML"),
    ],
)
def test_what_is_ambiguous_ragged_or_empty_is_refused(name, content, message):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(ek.EvalkitError, match=message):
        read_cases(name)


def test_yaml_and_json_cells_keep_their_spelling():
    Path("c.yaml").write_text("- {input: no, a: 0042, b: 1.50, c: 12:30, d: 2024-01-31}\n")
    Path("c.json").write_text('[{"input": "no", "a": "0042", "b": 1.50, "c": "12:30", "d": "2024-01-31"}]')
    for name in ("c.yaml", "c.json"):
        assert list(read_rows(name, ())[0].cells.values()) == ["no", "0042", "1.50", "12:30", "2024-01-31"]


def test_a_workbook_that_a_colleague_keeps(capsys):
    with xlsxwriter.Workbook("c.xlsx") as book:
        book.add_worksheet("Read me").write_column("A1", ["How to use", "One question in each row"])
        sheet, day = book.add_worksheet("Cases"), book.add_format({"num_format": "dd/mm/yyyy"})
        sheet.merge_range("B1:G1", "Support questions")
        sheet.write_row("B2", ["Owner:", "Support"])
        for span, text in {"B4:B5": "ID", "C4:C5": "Question", "D4:D5": "Expected\nanswer", "E4:G4": "About"}.items():
            sheet.merge_range(span, text)
        sheet.write_row("E5", ["Topic", "Added", "Weight"])
        sheet.merge_range("B6:G6", "Refunds")
        sheet.merge_range("E7:E8", "refund")
        for row, values in enumerate([[1001, "How long?", 30], [123456789012, "Two\nlines", True]], 6):
            sheet.write_row(row, 1, values)
            sheet.write_datetime(row, 5, datetime.date(2024, 3, row), day)
            sheet.write(row, 6, 0.1 + 0.2)
        sheet.write_row("B10", ["Total", "", "", "", "", 0.6])
    columns = ("case_id", "input", "expected", "topic", "added", "weight")
    assert [[case[name] for name in columns] for case in read_cases("c.xlsx")] == [
        ["1001", "How long?", "30", "refund", "2024-03-06", "0.3"],
        ["123456789012", "Two\nlines", "true", "refund", "2024-03-07", "0.3"],
    ]
    notes = capsys.readouterr().err
    assert "only 'Cases' is read" in notes
    assert "row 10 is a row of totals" in notes


def test_two_sheets_of_cases_need_a_choice():
    with xlsxwriter.Workbook("c.xlsx") as book:
        for name in ("May", "June"):
            book.add_worksheet(name).write_column("A1", ["input", name])
    with pytest.raises(ek.EvalkitError, match=r"sheet 'May' or 'June'. Choose: c.xlsx#May"):
        read_cases("c.xlsx")
    assert read_cases("c.xlsx#June")[0]["input"] == "June"
    with pytest.raises(ek.EvalkitError, match="Did you mean 'June'"):
        read_cases("c.xlsx#Jun")


def doubling(item):
    return "a0: &a0 {k: x}\n" + "".join(f"a{n + 1}: &a{n + 1} {item.format(f'*a{n}')}\n" for n in range(40))


LIMITS = {
    "aliases": ("c.yaml", doubling("[{0}, {0}]"), "aliases expand past the limit"),
    "merges": ("c.yaml", doubling("{{<<: [{0}, {0}]}}"), "aliases expand past the limit"),
    "circle": ("c.yaml", "- &a {input: *a}", "is inside what it stands for"),
    "deep yaml": ("c.yaml", "[" * 70 + "]" * 70, "more than 64 levels"),
    "deeper yaml": ("c.yaml", "[" * 100_000, "64 levels|nesting depth"),
    "deep json": ("c.json", "[" * 100_000, "more than 64 levels"),
    "deep cell": ("c.jsonl", '{"input": ' + "[" * 70 + "]" * 70 + "}", "line 1: .*more than 64 levels"),
    "long yaml": ("c.yaml", "# " * 10_000_001, "20 MB limit for YAML"),
    "wide csv": ("c.csv", ",".join(f"c{n}" for n in range(2001)) + "\n", "limit is 2,000"),
    "wide jsonl": ("c.jsonl", "".join(f'{{"c{n}": 1}}\n' for n in range(2001)), "line 2001: .*2,000 columns"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits_of_size_and_nesting(limit):
    name, content, message = LIMITS[limit]
    Path(name).write_text(content)
    with pytest.raises(ek.EvalkitError, match=message):
        read_cases(name)


def test_a_suite_file_has_the_same_limits_and_modest_aliases_work():
    Path("suite.yaml").write_text(LIMITS["aliases"][1])
    with pytest.raises(ek.EvalkitError, match=r"suite.yaml, line \d+: .*aliases expand"):
        ek.Suite.from_yaml()
    Path("c.yaml").write_text("- &first {input: a, context: shared}\n- {<<: *first, input: b}\n")
    assert [(case.input, case.context) for case in read_cases("c.yaml")] == [("a", "shared"), ("b", "shared")]


def test_a_huge_file_is_refused_unread():
    with Path("c.csv").open("wb") as stream:
        stream.truncate(501_000_000)
    with pytest.raises(ek.EvalkitError, match="has 501 MB, and the limit is 500 MB"):
        read_cases("c.csv")


def test_a_small_workbook_that_would_fill_the_memory_is_refused():
    with xlsxwriter.Workbook("far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["input", "a"])
        sheet.write("XFD1048576", "stray")
    with pytest.raises(ek.EvalkitError, match="Clear any stray cell"):
        read_cases("far.xlsx")
    with xlsxwriter.Workbook("space.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["input", "a"])
        sheet.write("ZZ25000", " ")
    with pytest.raises(ek.EvalkitError, match="out to row 25,000 and column ZZ"):
        read_cases("space.xlsx")
    with xlsxwriter.Workbook("long.xlsx") as book:
        book.add_worksheet().write_column("A1", ["x" * 32_000] * 16_000)
    assert sum(part.file_size for part in zipfile.ZipFile("long.xlsx").infolist()) < 2_000_000
    with pytest.raises(ek.EvalkitError, match="unpacks to more than the limit"):
        read_cases("long.xlsx")
