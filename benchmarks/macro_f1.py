"""How often the interval of a change in macro-F1 holds the true change: python benchmarks/macro_f1.py DATA [TRIALS]

The labelled messages in DATA/traffic/intents.csv stand for all traffic. Text classifiers of differing skill stand for
the variants, and label every message without having been trained on it. Each trial draws a golden set from the traffic.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier

from evalkit.analysis.stats.macro_f1 import difference

SIZES = (50, 150, 500)


def labelled(messages):
    vectors = TfidfVectorizer().fit_transform(messages["text"])
    models = {"bayes": MultinomialNB(alpha=0.1), "neighbour": KNeighborsClassifier(1)}
    predictions = {name: cross_val_predict(model, vectors, messages["intent"]) for name, model in models.items()}
    return messages.assign(**predictions).reset_index(drop=True)


def populations(messages):
    """By name: the traffic, with each message's `share` of it, and the columns of the two variants."""
    everything = labelled(messages).assign(share=1.0)
    yield "77 even classes, two classifiers", everything, "neighbour", "bayes"
    intents = list(messages["intent"].unique())
    long_tail = everything.assign(share=[1 / (1 + intents.index(name)) for name in everything["intent"]])
    yield "77 classes with a long tail", long_tail, "neighbour", "bayes"

    twelve = labelled(messages[messages["intent"].isin(intents[:12])])
    rare = intents[7:12]
    twelve["share"] = np.where(twelve["intent"].isin(rare), 0.15, 1.0)
    yield "12 classes, 5 rare, two classifiers", twelve, "neighbour", "bayes"
    gives_rare = twelve["bayes"].isin(rare)
    twelve["lost"] = twelve["bayes"].mask(gives_rare, intents[0])
    yield "the 5 rare classes lost", twelve, "neighbour", "lost"
    twelve["dented"] = twelve["bayes"].mask(gives_rare & (twelve.index % 5 == 0), intents[0])
    yield "a fifth of the rare classes lost", twelve, "bayes", "dented"


def trial(traffic, variants, size, copies, random):
    """With `copies`, each drawn message stands for a cluster of that many cases that rise and fall together."""
    drawn = traffic.sample(size // copies, replace=True, weights="share", random_state=random)
    drawn = drawn.assign(cluster=range(len(drawn)), expected=drawn["intent"], weight=1.0)
    drawn = pd.concat([drawn] * copies, ignore_index=True)
    return difference(*(drawn.assign(predicted=drawn[name]) for name in variants)).test


def main(data, trials):
    random = np.random.default_rng(0)
    print(f"{'traffic':<38}{'true':>7}{'cases':>7}{'cluster':>9}{'holds':>8}{'width':>7}{'proven':>8}")
    for name, traffic, *variants in populations(pd.read_csv(data / "traffic" / "intents.csv")):
        before, after = (
            f1_score(traffic["intent"], traffic[variant], average="macro", sample_weight=traffic["share"])
            for variant in variants
        )
        truth = after - before
        for size, copies in [*((size, 1) for size in SIZES), (SIZES[-1], 5)]:
            tests = [trial(traffic, variants, size, copies, random) for _ in range(trials)]
            holds = np.mean([test.low <= truth <= test.high for test in tests])
            width = np.mean([test.high - test.low for test in tests])
            proven = np.mean([test.verdict == ("better" if truth > 0 else "worse") for test in tests])
            print(f"{name:<38}{truth:>+7.3f}{size:>7}{copies:>9}{holds:>8.1%}{width:>7.2f}{proven:>8.0%}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1000)
