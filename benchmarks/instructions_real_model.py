"""How often does a real judge tell a followed instruction from a broken one? CompliBench's replies, model-labelled.

    python benchmarks/instructions_real_model.py rules_obeyed.jsonl URL MODEL [--half tune] [--rows 40]

Rules fall into two halves by a hash of their text. The judge's prompt is tuned on `tune` and reported on `test`.
Replies are cached in the working directory, so a run that is stopped goes on where it was.
A reply counts as called broken only if the judge lists its rule as not followed, as in the gate.
"""

import argparse
import json
from collections import Counter
from hashlib import sha256
from pathlib import Path

import evalkit as ek


def draw(text: str) -> int:
    return int(sha256(text.encode()).hexdigest(), 16)


def sample(path: Path, half: str, count: int) -> list[dict]:
    """Equal numbers of each domain and label, in turn, so that any first part of them is balanced too."""
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    groups: dict[tuple, list[dict]] = {}
    for row in sorted(rows, key=lambda row: draw(row["id"])):
        if draw(row["rule"]) % 2 == (half == "test"):
            groups.setdefault((row["id"].split("-")[0], row["obeyed"]), []).append(row)
    return [row for turn in zip(*(groups[key] for key in sorted(groups)), strict=False) for row in turn][:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("--half", choices=["tune", "test"], default="test")
    parser.add_argument("--rows", type=int, default=40)
    options = parser.parse_args()
    model = ek.Model(options.model, base_url=options.url, temperature=0, max_tokens=150, timeout=600)
    counts: Counter[tuple[str, bool, bool]] = Counter()
    for row in sample(options.data, options.half, options.rows):
        judge = ek.Instructions(model=model, instructions=[row["rule"]])
        try:
            score = judge.score({"input": row["input"]}, row["reply"])
        except ek.EvalkitError as error:
            score = ek.Score(1, f"No verdict: {error}")
        called_broken = score is not None and score.value < 1
        print(row["id"], "obeyed" if row["obeyed"] else "broken", score and (score.detail or score.reason), flush=True)
        for domain in ("all", row["id"].split("-")[0]):
            counts[domain, row["obeyed"], called_broken] += 1
    for domain in sorted({key[0] for key in counts}):
        found, alarms = counts[domain, False, True], counts[domain, True, True]
        broken, obeyed = found + counts[domain, False, False], alarms + counts[domain, True, False]
        accuracy = (found / broken + 1 - alarms / obeyed) / 2
        print(f"{domain}: {found} of {broken} found, {alarms} false alarms in {obeyed}, balanced {accuracy:.2f}")


if __name__ == "__main__":
    main()
