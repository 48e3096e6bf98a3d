"""Files as Windows saves them, and a suite that is too large to hold."""

from pathlib import Path

import pytest

import evalkit as ek
from evalkit.data.cases import read_cases

from helpers import suite


@pytest.mark.parametrize(
    ("name", "old"),
    [
        ("c.jsonl", b'{"input": "Hello"}\r\n{"input":"Bye"}\r\n'),
        ("c.csv", b'\xef\xbb\xbf"input",logged_output,count\r\n"Hello",,1\r\n"Two\r\nlines",,2\r\n'),
    ],
)
def test_adding_cases_leaves_the_old_rows_byte_for_byte(name, old):
    Path(name).write_bytes(old)
    ek.collect([{"text": "Where is my parcel?"}], out=name)
    new = Path(name).read_bytes()
    assert new.startswith(old) and new.count(b"\n") == new.count(b"\r\n")
    assert read_cases(name)[2]["input"] == "Where is my parcel?"


def test_a_key_in_a_utf_16_env_file_is_read(server):
    Path(".env").write_text("SHOP_KEY=sk-from-powershell\n", "utf-16")
    suite(1, variants={"v": {"model": {"model": "bot", "api_key_env": "SHOP_KEY"}}}).run()
    assert "Bearer sk-from-powershell" in server.to("bot")[0].headers.values()


def test_too_many_repeats_of_too_many_cases_are_refused():
    with pytest.raises(ek.EvalkitError, match="over the limit of 1,000,000"):
        suite(1001, run={"repeats": 1000}).estimate()
