"""How often `changes` finds a real edit's change of length, how often it cries wolf, and how its time grows.

python benchmarks/changes.py answers_after_edits.jsonl [TRIALS]
"""

import json
import random
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import evalkit as ek
from evalkit.analysis.changes.find import change_table
from evalkit.analysis.compare import Paired

EDITS = [("default", "concise"), ("default", "verbose"), ("older_model", "default")]
CASES = 50


def stored(rows, before, after):
    variants = {name: {"column": name} for name in (before, after)}
    suite = ek.Suite(cases=rows, variants=variants, scorers={"any": {"type": "contains", "value": "e"}})
    with tempfile.TemporaryDirectory() as folder:
        return suite.run(out=Path(folder) / "run", cache=False)._data


def changes(data, case_ids, swapped=()):
    """Of these cases alone. In the swapped ones, the two answers change places."""
    outputs = data["outputs"][data["outputs"]["case_id"].isin(case_ids)]
    other = outputs["variant"].map(dict(zip(data.variants, reversed(data.variants), strict=True)))
    outputs = outputs.assign(variant=other.where(outputs["case_id"].isin(swapped), outputs["variant"]))
    return change_table(Paired(replace(data, tables=data.tables | {"outputs": outputs})))


def main(path, trials=200):
    rows = [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]
    ids, chance = [row["case_id"] for row in rows], random.Random(0)
    for before, after in EDITS:
        data = stored(rows, before, after)
        print(f"\n{before} to {after}, all {len(ids)} cases:", *changes(data, ids)["sentence"], sep="\n  ")
        samples = [chance.sample(ids, CASES) for _ in range(int(trials))]
        found = sum("words" in set(changes(data, sample)["trait"]) for sample in samples)
        false = sum(len(changes(data, sample, [i for i in sample if chance.random() < 0.5])) > 0 for sample in samples)
        print(f"Of {trials} samples of {CASES}: length found in {found}; shuffled, any finding in {false}.")
        for count in (100, 400):
            start = time.process_time()
            changes(data, ids[:count])
            print(f"{count} cases: {time.process_time() - start:.2f} s of CPU")


if __name__ == "__main__":
    main(*sys.argv[1:])
