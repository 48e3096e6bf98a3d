"""What it adds to run a function at a git ref: 500 cases of an instant function, against the same run in process.

    python benchmarks/ref.py

The times are of whole commands. CPU time includes git and the ref's process.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = 500
ROUNDS = 3
SUITE = """
cases: cases.csv
variants:
  main: %s
  edit: {function: "app:answer"}
scorers:
  any: {type: length, min: 1}
"""
BASELINES = {"in process": '{function: "app:answer"}', "at a ref": "{same_as: edit, ref: main}"}


def seconds(suite):
    """On the clock, and of CPU."""
    start, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "evalkit", "run", suite], check=True, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - used


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    Path("app.py").write_text("def answer(case):\n    return case.input\n")
    Path("cases.csv").write_text("input\n" + "".join(f"Question {number}\n" for number in range(CASES)))
    for name, baseline in BASELINES.items():
        Path(f"{name}.yaml").write_text(SUITE % baseline)
    for command in ("init -b main", "add .", "-c user.name=a -c user.email=a@example.invalid commit -m app"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    rounds = [[seconds(f"{name}.yaml") for name in BASELINES] for _ in range(ROUNDS)]
    for kind, label in enumerate(("clock", "CPU")):
        here, there = (statistics.median(each[side][kind] for each in rounds) for side in (0, 1))
        print(f"{label}: {here:.2f} s in process, {there:.2f} s at a ref: {there - here:+.2f} s, {there / here:.2f}x")
