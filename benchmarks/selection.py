"""The figures in docs/measurements.md: python benchmarks/selection.py DATA_FOLDER

The folder holds scores_model_matrix.csv (AlpacaEval) and likert_hanna.csv (HANNA). Every split is seeded.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import evalkit as ek


def choose(matrix, size, representative):
    table = matrix.rename_axis(index="case_id", columns="variant").stack().rename("score").reset_index()
    return ek.select(table, size=size, representative=representative).cases.set_index("case_id")["weight"]


def errors(matrix, past, splits, size=50):
    """For each split of the models, the mean absolute error on the unseen ones: chosen set, and random sets."""
    rng, whole = np.random.default_rng(0), matrix.mean()
    filled = matrix.fillna(whole)
    draws = [filled.to_numpy()[rng.choice(len(matrix), size, replace=False)].mean(axis=0) for _ in range(2000)]
    by_lot = (pd.DataFrame(draws, columns=matrix.columns) - whole).abs().mean()
    errors = []
    for _ in range(splits):
        seen, unseen = np.split(rng.permutation(matrix.columns), [past])
        weights = choose(matrix[seen], size, representative=True)
        errors.append(((weights @ filled.loc[weights.index] - whole)[unseen].abs().mean(), by_lot[unseen].mean()))
    return np.array(errors)


def separation(matrix, past, splits, size=50):
    """The variance between unseen models on the chosen cases, over that on all cases."""
    rng, ratios = np.random.default_rng(0), []
    for _ in range(splits):
        seen, unseen = np.split(rng.permutation(matrix.columns), [past])
        spread = matrix[unseen].var(axis=1)
        ratios.append(spread[choose(matrix[seen], size, representative=False).index].mean() / spread.mean())
    return np.mean(ratios)


def main(folder):
    alpaca = pd.read_csv(folder / "scores_model_matrix.csv", index_col="case_id")
    ratings = pd.read_csv(folder / "likert_hanna.csv")
    ratings["case_id"] = ratings["prompt_id"].astype(str) + "-" + ratings["criterion"]
    hanna = ratings.pivot(index="case_id", columns="system", values="chatgpt")
    for name, matrix, counts in (("AlpacaEval", alpaca, (2, 3, 6, 12, 18)), ("HANNA", hanna, (3, 6))):
        for past in counts:
            ours, random = errors(matrix, past, 100).T
            low, high = np.quantile(ours / random, [0.1, 0.9])
            print(
                f"{name}, {past} past models: error {ours.mean():.4f}, {ours.mean() / random.mean():.2f} of a random "
                f"set's (eight splits in ten: {low:.2f} to {high:.2f})",
                flush=True,
            )
    print(f"AlpacaEval, 12 past models: the telling set has {separation(alpaca, 12, 30):.2f} times the spread")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
