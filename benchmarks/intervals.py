"""Error rates of the two tests, on AlpacaEval's real paired scores.

python benchmarks/intervals.py DATA   # The folder with scores_prompt_variants.csv and scores_model_matrix.csv.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from evalkit.analysis.stats.intervals import paired_test
from evalkit.analysis.stats.sequential import BettingTest

DRAWS = 10_000
data, dice = Path(sys.argv[1]), np.random.default_rng(0)

wide = pd.read_csv(data / "scores_prompt_variants.csv").pivot(index="case_id", columns="variant", values="score")
for variant, size in itertools.product(("concise", "verbose"), (30, 50)):
    differences = (wide[variant] - wide["default"]).to_numpy()
    draws = np.array([dice.choice(differences, size, replace=False) for _ in range(DRAWS)])
    tests = [paired_test(draw, 1) for draw in draws]
    half = stats.t.ppf(0.975, size - 1) * stats.sem(draws, axis=1)
    flipped = [paired_test(draw, 1).verdict != "inconclusive" for draw in draws * dice.choice([-1, 1], draws.shape)]
    print(
        f"{variant}, {size} cases: covers {np.mean([t.low <= differences.mean() <= t.high for t in tests]):.1%}"
        f" (plain t {np.mean(abs(draws.mean(axis=1) - differences.mean()) <= half):.1%}),"
        f" width {np.mean([t.high - t.low for t in tests]) / (2 * half.mean()):.2f} of t's,"
        f" false verdicts {np.mean(flipped):.1%}"
    )


def cases_needed(differences):
    test = BettingTest(span=1)
    for count, difference in enumerate(dice.permutation(differences), 1):
        test.add(difference)
        if test.settled:
            return count
    return np.inf


matrix = pd.read_csv(data / "scores_model_matrix.csv", index_col="case_id")
pairs = [(matrix[a] - matrix[b]).dropna().to_numpy() for a, b in itertools.combinations(matrix, 2)]
for low, high in ((0.1, 1), (0.2, 1), (0.1, 0.2), (0.05, 0.1), (0.02, 0.05)):
    chosen = [pair for pair in pairs if low <= abs(pair.mean()) < high]
    median = np.median([cases_needed(pair) for pair in chosen for _ in range(10)])
    print(
        f"early stop, {len(chosen)} pairs {low} to {high} apart: median {median:.0f} cases, {median / len(matrix):.1%}"
    )
flipped = [pair * dice.choice([-1, 1], len(pair)) for pair in pairs for _ in range(10)]
noise = [cases_needed(pair) < np.inf or paired_test(pair, 1, 2).verdict != "inconclusive" for pair in flipped]
print(f"early stop, signs flipped: a winner in {np.mean(noise):.1%} of {len(noise)} trials")
