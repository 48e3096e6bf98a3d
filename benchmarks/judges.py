"""The figures in docs/measurements.md: python benchmarks/judges.py DATA_FOLDER

The folder holds likert_hanna.csv (HANNA) and scores_prompt_variants.csv (AlpacaEval). Every draw is seeded.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from evalkit.analysis.calibration.agreement import alpha, corrected_mean, kappa, spearman
from evalkit.analysis.calibration.health import health
from evalkit.analysis.compare import Paired
from evalkit.analysis.stats.intervals import padded_t
from evalkit.data.storage.score_table import read_scores

JUDGES = ["chatgpt", "beluga_13b", "mistral_7b", "llama_13b"]


def hanna(path):
    ratings = pd.read_csv(path)
    return ratings.assign(people=ratings[["human_1", "human_2", "human_3"]].mean(axis=1))


def corrected(people, judge, labels, draws, bounds=(1, 5)):
    """How often the corrected interval holds the all-human mean, and its width over that of the labels' own."""
    rng, trials = np.random.default_rng(0), []
    for _ in range(draws):
        drawn = rng.choice(len(people), labels, replace=False)
        ours, plain = corrected_mean(people[drawn], judge[drawn], judge, *bounds), padded_t(people[drawn], *bounds)
        trials.append((ours.low <= people.mean() <= ours.high, ours.high - ours.low, plain.high - plain.low))
    held, width, plain_width = np.mean(trials, axis=0)
    return held, width / plain_width


def agreement(people, judge, labels, draws):
    """How often the intervals of kappa and of the rank correlation hold the figure for all the stories."""
    rng, held = np.random.default_rng(0), []
    figures = ((kappa, judge.round(), people.round()), (spearman, judge, people))
    whole = [figure(a, b).value for figure, a, b in figures]
    for _ in range(draws):
        drawn = rng.choice(len(people), labels, replace=False)
        intervals = [figure(a[drawn], b[drawn]) for figure, a, b in figures]
        held.append([each.low <= value <= each.high for each, value in zip(intervals, whole, strict=True)])
    return np.mean(held, axis=0)


def raters(ratings):
    """By criterion: the three raters' alpha, and each judge's kappa against their mean."""
    rows = {}
    for criterion, stories in ratings.groupby("criterion"):
        people = stories["people"].round().to_numpy()
        kappas = {judge: kappa(stories[judge].round().to_numpy(), people).value for judge in JUDGES}
        rows[criterion] = {"alpha": alpha(stories[["human_1", "human_2", "human_3"]])} | kappas
    return pd.DataFrame(rows).round(2)


def main(folder):
    print(raters(hanna(folder / "likert_hanna.csv")))
    rows = []
    for _, stories in hanna(folder / "likert_hanna.csv").groupby("criterion"):
        people = stories["people"].to_numpy()
        for judge in JUDGES:
            for labels in (30, 50):
                arguments = (people, stories[judge].to_numpy(), labels)
                rows.append((judge, labels, *corrected(*arguments, 1000), *agreement(*arguments, 100)))
    table = pd.DataFrame(rows, columns=["judge", "labels", "held", "width", "kappa_held", "spearman_held"])
    print("The corrected mean, over six criteria:")
    print(table.groupby(["judge", "labels"])[["held", "width"]].agg(["mean", "min", "max"]).round(3))
    print(table.groupby("labels")[["kappa_held", "spearman_held"]].mean().round(3))
    print(health(Paired(read_scores(folder / "scores_prompt_variants.csv"))).dropna(subset="diff").T)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
