"""How often blame names a planted hunk, and what it costs. The scores are simulated; the search is the real one.

python benchmarks/blame_trials.py [TRIALS]
"""

import sys

import numpy as np

from evalkit.workflows.blame.search import Search

CASES = 50


def trial(seed, harmed, hunks=8, harm=6.0, noise=1.0, flaky=0):
    """Whether the verdict was right, and the answers that it took. Cases score about 8 of 10."""
    rng = np.random.default_rng(seed)
    culprit = int(rng.integers(hunks))
    level = rng.uniform(7, 9, CASES)
    hurt, unsteady = (set(rng.choice(CASES, count, replace=False).tolist()) for count in (harmed, flaky))

    def score(reverted, case):
        mean = 1 if case in unsteady and rng.random() < 0.5 else level[case]
        return np.clip(round(mean - harm * (case in hurt and culprit not in reverted) + rng.normal(0, noise)), 0, 10)

    def probe(versions, cases, repeats):
        return np.array([[[score(v, int(c)) for _ in range(repeats)] for c in cases] for v in versions], dtype=float)

    drops = {str(case): score(range(hunks), case) - score((), case) for case in range(CASES)}
    search = Search(probe, hunks, span=10)
    finding = search.run({case: drop for case, drop in drops.items() if drop > 0})
    return finding.blamed == ([culprit] if harmed else []), search.answers


def measure(trials, harmed, **world):
    right, answers = zip(*(trial(seed, harmed, **world) for seed in range(trials)), strict=True)
    return float(np.mean(right)), float(np.mean(answers)), max(answers)


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(f"Right verdicts (mean and most answers) in {trials} trials. A full run is {2 * CASES} answers.")
    print(f"{'':32}{'20 harmed':20}{'4 harmed':20}none harmed")
    for world in ({}, {"harm": 4}, {"harm": 3}, {"noise": 2}, {"flaky": 4}, {"flaky": 10}, {"hunks": 32}):
        cells = ("{:.1%} ({:.0f}, {})".format(*measure(trials, harmed, **world)) for harmed in (20, 4, 0))
        print(f"{world or 'harm 6, noise 1, 8 hunks'!s:32}" + "".join(f"{cell:20}" for cell in cells))
