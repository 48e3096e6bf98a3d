"""Any text comes through dataset, request, cache, parquet and report as it was."""

import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

import evalkit as ek
from evalkit.data.cases import read_cases

from helpers import suite

AWKWARD = ["</script><!--", "{{ x }} {#", '"', ",;\t|", "\r\n", "\r", "\x00", "\x80", "\x85", "\u2028", "\u2029"]
AWKWARD += ["\ufeff", "\ue000", "e\u0301", "NA", "=1", "\\", "👩‍💻", " ", "'", "# ", "```"]
TEXT = st.lists(st.text() | st.sampled_from(AWKWARD), max_size=4).map("".join)
TEXTS = st.lists(TEXT, min_size=1, max_size=5)


def saved(rows):
    """The rows in each format that can hold any text."""
    for name, separator, encoding in [("c.csv", ",", "utf-8"), ("d.csv", ";", "utf-8-sig"), ("c.txt", "\t", "utf-16")]:
        with Path(name).open("w", encoding=encoding, newline="") as stream:
            csv.writer(stream, delimiter=separator).writerows([rows[0], *(row.values() for row in rows)])
        yield name
    lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    documents = {"c.jsonl": "\n".join(lines), "c.json": f"[{','.join(lines)}]"}
    for name, text in (documents | {"c.yaml": yaml.safe_dump(rows, default_style='"')}).items():
        Path(name).write_bytes(text.encode())
        yield name
    pd.DataFrame(rows).to_parquet("c.parquet")
    yield "c.parquet"


@settings(max_examples=20)
@given(TEXTS)
@example(AWKWARD)
def test_any_text_survives_every_dataset_format(texts):
    for name in saved([{"id": f"c{n}", "note": text, "last": text} for n, text in enumerate(texts)]):
        assert [(case.note, case.last) for case in read_cases(name)] == [(text, text) for text in texts], name


class Page(HTMLParser):
    """A report's elements, and the data that its list of cases is drawn from."""

    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.feed(path.read_bytes().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        if data.startswith('{"total":'):
            self.data = json.loads(data)


@settings(max_examples=3)
@given(texts=TEXTS)
@example(texts=AWKWARD)
def test_any_text_survives_request_cache_parquet_and_report(texts, server):
    texts = [f"{text}<marquee>{text}" for text in texts]
    server.respond = lambda call: call.user
    name = next(saved([{"id": f"c{n}", "input": text} for n, text in enumerate(texts)]))
    echo = suite(cases=name, models={}, variants={"v": {"model": "bot"}}, scorers={"any": ek.Length(min=1)})
    echo.run()
    server.requests.clear()
    run = ek.load(echo.run().folder)
    assert not server.requests
    assert run.cases["input"].tolist() == texts
    assert pd.read_parquet(run.folder / "outputs.parquet")["output"].tolist() == texts
    page = Page(run.folder / "report.html")
    assert [page.data["texts"][at] for at in page.data["outputs"]["output"]] == texts
    assert "marquee" not in page.tags
