"""How well patterns find known groups, and how their time grows: python benchmarks/patterns.py DATA_FOLDER [DRAWS]

The folder holds traffic/intents.csv (Banking77). Its requests stand for reasons, and its intents for the true groups.
"""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import evalkit as ek
from evalkit.analysis.patterns import by_words

FIRST_SEED = 1000  # The grouping's constants were chosen on lower seeds.


def quality(requests, seed, intents, per_intent):
    """The adjusted Rand index, in which "other" counts as one group, the number of groups, and the share in "other"."""
    chosen = np.random.default_rng(seed).choice(requests.intent.unique(), intents, replace=False)
    rows = requests[requests.intent.isin(chosen)].groupby("intent").sample(per_intent, random_state=seed)
    groups = by_words.group_by_words(
        pd.DataFrame({"reason": rows.text, "case_id": rows.index.astype(str), "input": ""})
    )
    numbers = rows.text.map({text: number for number, group in enumerate(groups) for text in group.reasons})
    return adjusted_rand_score(rows.intent, numbers.fillna(-1)), len(groups), numbers.isna().mean()


def failing_run(requests, count):
    """Each reason is two requests of one intent, so that nearly all differ."""
    rng, texts = np.random.default_rng(0), list(requests.groupby("intent").text.agg(list))
    reasons = [" ".join(rng.choice(texts[rng.integers(len(texts))], 2)) for _ in range(count)]
    return ek.Suite(
        cases=[{"input": f"case {number}", "response": reason} for number, reason in enumerate(reasons)],
        variants={"v": {"column": "response"}},
        scorers={"fails": lambda case, output: ek.Score(0, output)},
    ).run()


def cpu_seconds(run):
    by_words._group.cache_clear()
    start = time.process_time()
    run.patterns()
    return time.process_time() - start


def main(folder, draws=200):
    requests = pd.read_csv(Path(folder) / "traffic" / "intents.csv")
    for intents, per_intent in ((5, 40), (5, 8), (2, 40), (10, 40)):
        seeds = range(FIRST_SEED, FIRST_SEED + int(draws))
        index, groups, other = np.array([quality(requests, seed, intents, per_intent) for seed in seeds]).T
        print(
            f"{intents} intents of {per_intent}: index {index.mean():.3f} (worst tenth under "
            f"{np.quantile(index, 0.1):.2f}), {groups.mean():.1f} groups, {other.mean():.1%} in other",
            flush=True,
        )
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        runs = [failing_run(requests, count) for count in (1_000, 10_000)]
        small, large = map(statistics.median, zip(*([cpu_seconds(run) for run in runs] for _ in range(5)), strict=True))
    print(f"CPU time: {small:.2f} s for 1,000 reasons, {large:.2f} s for 10,000, a ratio of {large / small:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
