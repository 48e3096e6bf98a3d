"""The figures in docs/explanation/local-verifier.md: python benchmarks/ragtruth.py DATA_FOLDER [--model NAME]

The folder holds hallucination_ragtruth_qa.jsonl and hallucination_ragtruth_summary.jsonl (RAGTruth), and
claims_wice.jsonl (WiCE). Every answer goes through the `grounded` scorer. For the local verifier, the weights and
the threshold are then fitted again, and each RAGTruth answer is scored by a fit that never saw its source.
"""

import argparse
import json
import math
import re
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import GroupKFold

import evalkit as ek
from evalkit.models.cache import Cache
from evalkit.scorers.grounded import embedded
from evalkit.scorers.grounded.checker import pooled
from evalkit.scorers.grounded.claims import find_claims
from evalkit.scorers.grounded.evidence import Passage

CACHE = Path(".evalkit/ragtruth.db").resolve()
FITTED_ON = ["qa", "summary"]
RECALL = 0.8  # The threshold with the best F1 is about here, but jumps from fold to fold.
SIGNALS = [name for name in embedded.WEIGHTS if name != "bias"]


def read(folder, limit):
    def lines(name):
        return [json.loads(line) for line in (folder / name).read_bytes().splitlines()][:limit]

    rows = [row | {"task": task} for task in FITTED_ON for row in lines(f"hallucination_ragtruth_{task}.jsonl")]
    for n, row in enumerate(lines("claims_wice.jsonl")):
        wice = {"id": n, "source_id": f"wice-{n}", "question": "", "source": row["evidence"], "response": row["claim"]}
        rows.append(wice | {"task": "wice", "hallucinated": row["label"] != "supported", "spans": []})
    return pd.DataFrame(rows, index=[f"{row['task']}-{row['id']}" for row in rows])


def scored(answers, model, budget):
    """Each answer's score and seconds, from an ordinary run. A cached reply keeps the time that it first took."""
    cases = [
        {"case_id": row.Index, "input": row.question or "-", "context": [row.source], "response": row.response}
        for row in answers.itertuples()
    ]
    suite = ek.Suite(cases=cases, variants={"v": {"column": "response"}}, scorers={"facts": ek.Grounded(model=model)})
    with tempfile.TemporaryDirectory() as folder:
        run = suite.run(out=Path(folder) / "run", cache=CACHE, budget_usd=budget)
    seconds = run.calls.groupby("case_id")["latency_s"].sum().reindex(answers.index, fill_value=0)
    return answers.assign(score=run.scores.set_index("case_id")["score"], seconds=seconds)


def signals(answers):
    """A row for each claim that the run verified: its signals, and whether it overlaps a labelled span."""
    rows = []
    with closing(Cache(CACHE)) as cache:
        for answer in answers.itertuples():
            if claims := find_claims(answer.response):
                reading = embedded.Reading(claims, [Passage(answer.source, "context")], answer.question or "-")
                reply, _ = cache.get(reading.request().key("0"))
                for claim, claim_signals in zip(claims, reading.signals(reply), strict=True):
                    wrong = any(span["start"] < claim.end and span["end"] > claim.start for span in answer.spans)
                    rows.append({"answer": answer.Index, "signals": claim_signals, "wrong": wrong})
    return pd.DataFrame(rows)


def rescored(answers, claims, weights):
    supports = claims["signals"].map(lambda claim_signals: embedded.support(claim_signals, weights))
    return (
        supports.groupby(claims["answer"])
        .agg(lambda of_answer: pooled(list(of_answer)))
        .reindex(answers.index, fill_value=1)
    )


def fit(answers, claims):
    """Weights for the claims' labels. The bias then moves until RECALL of the hallucinated answers fail."""
    claims = claims[claims["answer"].isin(answers.index)]
    table = pd.DataFrame(list(claims["signals"]))[SIGNALS].astype(float)
    spread = table.std().replace(0, 1)
    model = LogisticRegression(C=0.01, max_iter=1000).fit(table / spread, claims["wrong"])
    weights = (model.coef_[0] / spread).round(3).to_dict()
    wrong = answers[answers["hallucinated"]]
    options = ({"bias": round(float(bias), 2)} | weights for bias in np.arange(-4, 4, 0.02))
    claims = claims[claims["answer"].isin(wrong.index)]
    return next(each for each in options if (rescored(wrong, claims, each) < 0.5).mean() >= RECALL)


def out_of_fold(answers, claims):
    scores = []
    for train, test in GroupKFold(5).split(answers, groups=answers["source_id"]):
        scores.append(rescored(answers.iloc[test], claims, fit(answers.iloc[train], claims)))
    return pd.concat(scores)


def absent_words(answer):
    known = set(re.findall(r"\w+", answer.source.lower()))
    return len(set(re.findall(r"\w+", answer.response.lower())) - known)


def figures(answers):
    """The interval is a bootstrap over sources, since up to six answers share one."""
    total, answers = len(answers), answers.dropna(subset="score")
    wrong, risk = answers["hallucinated"].to_numpy(), 1 - answers["score"].to_numpy()
    if len(set(wrong)) < 2:
        return {"answers": total, "errors": total - len(answers)}
    groups, rng = list(answers.groupby("source_id").indices.values()), np.random.default_rng(0)
    draws = (np.concatenate([groups[at] for at in rng.integers(len(groups), size=len(groups))]) for _ in range(500))
    areas = [roc_auc_score(wrong[at], risk[at]) if len(set(wrong[at])) > 1 else math.nan for at in draws]
    flagged = risk > 0.5
    return {
        "answers": total,
        "errors": total - len(answers),
        "auroc": roc_auc_score(wrong, risk),
        "low": np.nanquantile(areas, 0.025),
        "high": np.nanquantile(areas, 0.975),
        "length": roc_auc_score(wrong, answers["response"].str.len()),
        "absent_words": roc_auc_score(wrong, [absent_words(answer) for answer in answers.itertuples()]),
        "precision": (flagged & wrong).sum() / max(flagged.sum(), 1),
        "recall": flagged[wrong].mean(),
        "f1": f1_score(wrong, flagged),
        "seconds": answers["seconds"].mean(),
    }


def show(title, answers):
    parts = dict(list(answers.groupby("task"))) | {"qa and summary": answers[answers["task"].isin(FITTED_ON)]}
    table = pd.DataFrame.from_dict({task: figures(part) for task, part in parts.items()}, orient="index")
    print(f"{title}\n{table.round(3).to_string()}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="local", help="the verifier; an API model is sought at OPENAI_BASE_URL")
    parser.add_argument("--limit", type=int, help="only the first so many answers of each file")
    parser.add_argument("--budget", type=float, help="the most dollars to spend")
    options = parser.parse_args()
    answers = scored(read(options.folder, options.limit), options.model, options.budget)
    show(f"'{options.model}' as shipped:", answers)
    if options.model == "local":
        claims, ragtruth = signals(answers), answers[answers["task"].isin(FITTED_ON)]
        show("Out of fold, by source:", ragtruth.assign(score=out_of_fold(ragtruth, claims)))
        print("WEIGHTS =", json.dumps(fit(ragtruth, claims), indent=4))


if __name__ == "__main__":
    main()
