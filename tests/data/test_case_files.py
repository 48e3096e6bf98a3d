"""A case's images and PDFs reach the variant and the judge as files, and no other file does."""

import base64
import json
import os
import shutil
from pathlib import Path

import pytest

import evalkit as ek

from helpers import suite, write_suite
from media import pdf, png
from protocols import PROVIDERS, speak
from server import default, verdict

ONE_PROMPT = {"v1": {"model": "bot", "system": "one"}}


def encoded(content):
    return base64.b64encode(content).decode()


def image_part(content):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(content)}"}}


def with_files(*cells, **changes):
    cases = [{"input": "What is this?", "files": cell} for cell in cells]
    return suite(**{"cases": cases, "variants": ONE_PROMPT} | changes)


@pytest.fixture(autouse=True)
def short_answers(server):
    server.respond = lambda call: default(call) if call.model == "grader" else "A square."


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_variant_and_the_judge_get_the_files_in_every_protocol(server, provider):
    if provider is not None:
        pytest.importorskip("pydantic_ai")
    contents = [png("cat.png"), pdf("invoice.pdf")]
    model = speak(server, provider)
    run = with_files(["cat.png", "invoice.pdf"], models={"bot": model, "grader": model}).run()
    assert run.scores["score"].tolist() == [9]
    assert len(server.requests) == 2
    for call in server.requests:
        body = json.dumps(call.body).replace("-", "+").replace("_", "/")  # Gemini's SDK writes URL-safe base64.
        assert all(body.count(encoded(content)) == 1 for content in contents)
        assert "cat.png" not in body  # A name can give the answer away.


def test_the_cache_goes_by_content_and_the_run_keeps_one_copy(server):
    red = png("a.png")
    shutil.copy("a.png", "b.png")
    run = with_files("a.png", "b.png").run(repeats=2)
    assert len(server.to("bot")) == 2
    assert [path.read_bytes() for path in (run.folder / "case-files").iterdir()] == [red]
    assert encoded(red) not in run.outputs.to_csv()
    assert encoded(red).encode() not in b"".join(path.read_bytes() for path in Path(".evalkit").glob("cache.db*"))
    blue = png("a.png", "blue")
    with_files("a.png", "b.png").run()
    assert [call.user[1] for call in server.to("bot")[2:]] == [image_part(blue)]


def test_cases_that_differ_only_in_their_files_are_separate_cases():
    names = [f"{colour}.png" for colour in ("red", "green", "blue")]
    for name in names:
        png(name, name.removesuffix(".png"))
    ids = with_files(*names).cases["case_id"].tolist()
    assert with_files(*reversed(names)).cases["case_id"].tolist() == ids[::-1]
    variants = ONE_PROMPT | {"v2": {"model": "bot", "system": "two"}}
    assert with_files(*names, variants=variants).run().decision.standings[1].changes[0].independent_cases == 3


def test_a_stored_run_is_rescored_from_its_own_copies(server):
    red = png("a.png")
    run = with_files("a.png").run()
    Path("a.png").unlink()
    rescored = ek.load(run.folder).rescore({"again": ek.Judge(model="grader", rubric="Is it right?")})
    assert server.requests[-1].user[1] == image_part(red)
    assert [path.read_bytes() for path in (rescored.folder / "case-files").iterdir()] == [red]


def test_the_estimate_counts_pixels_and_pages_not_bytes():
    def tokens(cell):
        return with_files(cell).estimate().stages.set_index("stage")["input_tokens"]

    png("large.png", size=(1000, 750))
    pdf("long.pdf", pages=5)
    Path("padded.png").write_bytes(Path("large.png").read_bytes() + bytes(2_000_000))
    for cell, expected in (("large.png", 1000), ("padded.png", 1000), ("long.pdf", 10_000)):
        assert (tokens(cell) - tokens(None)).tolist() == pytest.approx([expected] * 2, abs=60)


@pytest.mark.parametrize(
    "cell", ['["pics/a.png", "pics/b, c.png"]', "['pics/a.png', 'pics/b, c.png']", "pics\\a.png; pics/b, c.png"]
)
def test_files_are_relative_to_the_dataset_however_the_cell_is_spelt(server, cell):
    contents = [png("data/pics/a.png"), png("data/pics/b, c.png", "blue")]
    Path("data/cases.csv").write_text('Question,Files\n,"{}"\n'.format(cell.replace('"', '""')))
    ek.Suite.from_yaml(write_suite(cases="data/cases.csv", variants=ONE_PROMPT)).run()
    assert server.to("bot")[0].user == list(map(image_part, contents))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("gone.png", "no file 'gone.png'"),
        ("notes.txt", "not a supported file"),
        ("text.png", "not a supported file"),
        ("huge.png", "too large"),
        ("pipe.png", "no file 'pipe.png'"),
        ("../private/secret.png", "outside the dataset's folder"),
        ("ABSOLUTE", "outside the dataset's folder"),
        ("link.png", "outside the dataset's folder"),
        ("linked/secret.png", "outside the dataset's folder"),
        ("http://127.0.0.1/a.png", "web address"),
    ],
)
def test_a_file_that_cannot_be_sent_is_refused_before_any_call(server, cell, message):
    png("private/secret.png")
    png("data/huge.png")
    os.truncate("data/huge.png", 21_000_000)
    os.mkfifo("data/pipe.png")
    for name in ("notes.txt", "text.png"):
        Path("data", name).write_text("words")
    Path("data/link.png").symlink_to("../private/secret.png")
    Path("data/linked").symlink_to("../private")
    cell = cell.replace("ABSOLUTE", str(Path("private/secret.png").resolve()))
    Path("data/cases.csv").write_text(f"input,files\nfirst,\nsecond,{cell}\n")
    with pytest.raises(ek.EvalkitError, match=rf"cases.csv, \w+ 3: .*{message}"):
        suite(cases="data/cases.csv").run()
    assert not server.requests


def test_the_suite_can_name_another_folder(server):
    content = png("photos/a.png")
    Path("data").mkdir()
    Path("data/cases.csv").write_text("input,files\nWhat?,../photos/a.png\n")
    suite(cases={"path": "data/cases.csv", "files_from": "photos"}, variants=ONE_PROMPT).run()
    assert server.to("bot")[0].user[1] == image_part(content)


def test_a_column_of_other_names_stays_text(server):
    Path("main.py").touch()
    with_files("main.py, logo.png", variants={"v1": {"model": "bot", "user": "Changed: {{ files }}"}}).run()
    assert server.to("bot")[0].user == "Changed: main.py, logo.png"


def test_a_file_that_changes_during_the_run_fails_its_case(server):
    png("a.png")
    server.respond = lambda _: png("a.png", "blue") and "A square."
    assert with_files("a.png").run().scores["error"][0].startswith("file_changed")


def test_a_local_model_refuses_files():
    png("a.png")
    with pytest.raises(ek.EvalkitError, match="only text"):
        with_files("a.png", variants={"v1": {"model": {"model": "any", "backend": "local"}}}).estimate()


def test_a_function_gets_the_files():
    content = png("a.png")
    variants = {"mine": lambda case: str(len(case.attached_files[0].path.read_bytes()))}
    assert with_files("a.png", variants=variants).run().outputs["output"].tolist() == [str(len(content))]


def test_an_image_in_a_conversation_reaches_the_judge_as_an_image_also_when_asked_again(server):
    part = image_part(png("a.png"))
    replies = iter(["A square.", "no verdict", verdict(9)])
    server.respond = lambda _: next(replies)
    turns = [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, part]}]
    suite(cases=[{"input": turns}], variants={"v1": {"model": "bot", "user": "Q: {{ input }}"}}).run()
    asked, *judged = server.requests
    assert asked.user == [{"type": "text", "text": "Q: What is this?"}, part]
    assert [call.user[1] for call in judged] == [part, part]
    assert all("base64" not in call.user[0]["text"] for call in judged)


def test_templates_in_content_parts_are_filled_in(server):
    content = png("a.png")
    parts = [
        {"type": "text", "text": "{{ input }}"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,{{ photo }}"}},
    ]
    variants = {"v1": {"model": "bot", "messages": [{"role": "user", "content": parts}]}}
    suite(cases=[{"input": "What is this?", "photo": encoded(content)}], variants=variants).run()
    assert server.to("bot")[0].user == [{"type": "text", "text": "What is this?"}, image_part(content)]
    assert server.to("grader")[0].user[1] == image_part(content)
