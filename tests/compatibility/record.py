"""Run a release's program at that commit, and write COMMIT.json and COMMIT.tar.xz from what it did.

mkdir /tmp/COMMIT && git archive COMMIT evalkit | tar -x -C /tmp/COMMIT
PYTHONPATH=/tmp/COMMIT:tests python tests/compatibility/record.py COMMIT
"""

import contextlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import later_program
import program
import shop_models

from evalkit.models import request

from server import Server

HERE = Path(__file__).resolve().parent
PROGRAMS = {"befea7b": program, "c676c2a": later_program}


def is_stored(path):
    """Reports are large, and are made again from the tables."""
    return path.suffix in (".parquet", ".db", ".json") or path.name == "labels.csv"


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def record(step, server, archive):
    shop_models.serve(server, step)
    server.requests.clear()
    with mock.patch.object(request, "digest", wraps=request.digest) as digest:
        result = step()
    if step in (*program.STORED_STEPS, *later_program.STORED_STEPS):
        hashed = {request.digest(call.args[0]): call.args[0] for call in digest.call_args_list}
        sent = shop_models.bodies_sent(server)
        Path("requests.json").write_text(json.dumps({"address": server.url, "hashed": hashed, "sent": sent}))
        for path in sorted(filter(is_stored, Path().rglob("*"))):
            assert bytes(Path.cwd()) not in path.read_bytes(), f"{path} names this machine's folder"
            archive.add(path, f"{step.__name__}/{path}", filter=anonymous)
    return result


def one_line_for_each_fact(results):
    steps = []
    for name, result in results.items():
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in result.items())
        steps.append(f'"{name}": {{\n{lines}\n}}')
    return "{\n" + ",\n".join(steps) + "\n}\n"


def main(commit):
    assert commit in request.__file__, "only the released commit's own code may be recorded"
    results = {}
    with contextlib.closing(Server()) as server, tarfile.open(HERE / f"{commit}.tar.xz", "w:xz") as archive:
        os.environ |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "fake-key"}
        for step in PROGRAMS[commit].STEPS:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                shutil.copytree(HERE / "project", ".", dirs_exist_ok=True)
                results[step.__name__] = record(step, server, archive)
        assert not server.faults, server.faults
    (HERE / f"{commit}.json").write_text(one_line_for_each_fact(results))


if __name__ == "__main__":
    main(sys.argv[1])
