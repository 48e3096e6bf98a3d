"""How often coverage gives a line the right status, and what it costs. The scores are simulated; the search is real.

python benchmarks/coverage_trials.py [TRIALS]
"""

import sys

import numpy as np

from evalkit.core.scale import Scale
from evalkit.workflows.coverage.samples import LOSS, Samples
from evalkit.workflows.coverage.search import Search

LINES, CASES = 30, 40
WORLDS = {
    "4 tested lines, 3 cases each": {},
    "the same, and a harmful line": {"harmful": 1},
    "4 tested lines that need every steady case": {"each": 8},
    "10 tested lines, 3 cases each": {"tested": 10},
    "no tested line": {"tested": 0},
    "4 tested lines, judge noise of 1": {"noise": 1.0},
    "the same, and a line worth 2 points on every case": {"noise": 1.0, "small": 1},
}


def trial(seed, tested=4, each=3, harmful=0, small=0, noise=0.0):
    """The share of lines that are right, whether the lists of cases are, and the answers as a share of all removals.

    A fifth of the cases are borderline: they pass or fail by lot, with every change to the prompt.
    """
    rng = np.random.default_rng(seed)
    lines, cases = rng.permutation(LINES).tolist(), [str(case) for case in rng.permutation(CASES)]
    borderline = {cases.pop() for _ in range(CASES // 5)}
    needs = {lines.pop(): {cases.pop() for _ in range(each)} for _ in range(tested)}
    spoils = {lines.pop(): {cases.pop() for _ in range(8)} for _ in range(harmful)}
    helps = {lines.pop() for _ in range(small)}
    answers = 0

    def score(removed, case):
        fails = any(case in needs.get(line, ()) for line in removed)
        fails |= any(case in spoilt and line not in removed for line, spoilt in spoils.items())
        fails |= case in borderline and rng.random() < 0.5
        mean = 1 if fails else 9 - 2 * len(helps.intersection(removed))
        return float(np.clip(round(mean + rng.normal(0, noise)), 0, 10))

    def measure(samples):
        nonlocal answers
        answers += len(samples)
        return {sample: {"quality": score(sample.removed, sample.case_id)} for sample in samples}

    search = Search(Samples(measure, {"quality": Scale(0, 10, 7, "quality")}), LINES, [*map(str, range(CASES))], {})
    search.run()
    truth = dict.fromkeys([*needs, *helps], "tested") | dict.fromkeys(spoils, "harmful")
    right = [finding.status == truth.get(line, "untested") for line, finding in enumerate(search.findings)]
    listed = all(set(search.findings[line].cases(LOSS)) == needed for line, needed in needs.items())
    return np.mean(right), listed, answers / (LINES * CASES)


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print(f"{trials} trials of {LINES} lines and {CASES} cases. Removing every line on every case is 100%.")
    print(f"{'':52}{'lines right':>12}{'lists right':>12}{'answers':>9}{'most':>6}")
    for name, world in WORLDS.items():
        right, listed, answers = np.array([trial(seed, **world) for seed in range(trials)]).T
        print(f"{name:52}{right.mean():12.2%}{listed.mean():12.1%}{answers.mean():9.0%}{answers.max():6.0%}")
