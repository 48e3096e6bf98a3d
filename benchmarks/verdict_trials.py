"""How often a comparison finds a small gain, and how often clustered cases fool it. The scores are simulated.

python benchmarks/verdict_trials.py [TRIALS]
"""

import sys

import numpy as np

from evalkit.analysis.stats.intervals import padded_t, paired_test

SPAN = 10  # Scores run from 0 to 10.


def small_gain_found(trials):
    """Each of 30 cases gains a point with a chance of 30%, and none loses. By the whole test, and by t alone."""
    draws = np.random.default_rng(0).random((trials, 30)) < 0.3
    whole = np.mean([paired_test(draw, SPAN).verdict == "better" for draw in draws])
    return whole, np.mean([padded_t(draw, -SPAN, SPAN).verdict == "better" for draw in draws])


def hidden_loss_called_better(trials):
    """30% of requests gain a point and 3% lose ten, so the true difference is 0. There are 30 cases."""
    draws = np.random.default_rng(0).choice([1, -10, 0], (trials, 30), p=[0.3, 0.03, 0.67])
    return np.mean([paired_test(draw, SPAN).verdict == "better" for draw in draws])


def false_verdicts_in_clusters(trials, shared):
    """Ten clusters of eight, with no true change. `shared` is the part of the variance that a cluster has in common.

    Returns the share that gets a verdict with the clusters named, and without.
    """
    dice, clusters = np.random.default_rng(0), np.repeat(np.arange(10), 8)
    common, separate = dice.normal(size=(trials, 10))[:, clusters], dice.normal(size=(trials, 80))
    draws = np.clip(np.rint(2 * (shared**0.5 * common + (1 - shared) ** 0.5 * separate)), -SPAN, SPAN)
    return tuple(
        np.mean([paired_test(draw, SPAN, clusters=named).verdict != "inconclusive" for draw in draws])
        for named in (clusters, None)
    )


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 4000
    print("30% of 30 cases gain a point: found {:.1%} (by padded t alone {:.1%})".format(*small_gain_found(count)))
    print(f"the same gain, cancelled by a rare collapse: called better {hidden_loss_called_better(count):.1%}")
    for share in (0.2, 0.5, 0.9):
        named, unnamed = false_verdicts_in_clusters(count, share)
        print(f"ten clusters of eight, {share:.0%} shared: false verdicts {named:.1%} (with no cluster {unnamed:.1%})")
