"""The figures in docs/measurements.md: python benchmarks/ragtruth.py DATA_FOLDER [--fit FILE]

The folder holds RAGTruth as hallucination_ragtruth_{qa,summary,data2txt}.jsonl, and WiCE as claims_wice.jsonl.
Every answer goes through the `grounded` scorer. With --fit, the local verifier is fitted again instead, and each
RAGTruth answer is scored by a fit that never saw its source.
"""

import argparse
import asyncio
import json
import math
import shelve
import tempfile
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

import evalkit as ek
from evalkit.models.backends import local
from evalkit.scorers.grounded import embedded
from evalkit.scorers.grounded.claims import find_claims
from evalkit.scorers.grounded.facts import Passage

CACHE = Path(".evalkit/ragtruth.db").resolve()
FITTED_ON = ["qa", "summary", "data2txt"]
FOLDS = 5
FALSE_ALARMS = 0.26  # The share of sound answers that the threshold flags.
SHRINKAGE = 0.3  # The probe's ridge penalty, as a share of the tokens' total variance in one dimension.
OF_ANSWER = ["claims", "claims_on_record"]
OF_CLAIM = [
    *("entailment", "contradiction", "probe", "absent_words", "absent_pairs", "absent_number", "absent_names"),
    *("denied_field", "unknown_field", "wrong_hours", "claims"),
]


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


def model_outputs(pairs, store):
    """For each pair: its labels' probabilities, and its claim's tokens as vectors and as spans. Kept on disk."""
    if new := [pair for pair in dict.fromkeys(pairs) if json.dumps(pair) not in store]:
        import torch

        tokenizer, model = local.load(embedded.MODEL.model, "nli")
        with torch.inference_mode():
            for index, shares, vectors in local.read_pairs(tokenizer, model, new):
                spans = tokenizer(new[index][1], add_special_tokens=False, return_offsets_mapping=True).offset_mapping
                store[json.dumps(new[index])] = shares, vectors.astype("float16"), spans[: len(vectors)]
    return [store[json.dumps(pair)] for pair in pairs]


async def read_claims(answer, store):
    """A row for each claim: its signals, its tokens at each look, and what of it lies in a labelled span."""
    claims = find_claims(answer.response)
    if not claims:
        return []
    reading = embedded.Reading(claims, [Passage(answer.source, "context")], answer.question or "-")
    seen = {}

    async def look(pairs):
        outputs = model_outputs(pairs, store)
        for (_, statement), output in zip(pairs, outputs, strict=True):
            seen.setdefault(statement, []).append(output)
        return [embedded.Look(shares["entailment"], shares["contradiction"], []) for shares, _, _ in outputs]

    labelled = np.zeros(len(answer.response), bool)
    for span in answer.spans:
        labelled[span["start"] : span["end"]] = True
    rows = []
    for claim, statement, signals in zip(claims, reading.statements, await reading.signals(look), strict=True):
        in_claim, in_statement = labelled[claim.start : claim.end], np.zeros(len(statement), bool)
        if in_claim.any():
            for at, to, size in SequenceMatcher(None, claim.text, statement, autojunk=False).get_matching_blocks():
                in_statement[to : to + size] = in_claim[at : at + size]
        tokens = [in_statement[start:end].any() for start, end in seen[statement][0][2]]
        looks = [vectors for _, vectors, _ in seen[statement]]
        row = {"answer": answer.Index, "task": answer.task, "fold": answer.fold, "wrong": in_claim.any()}
        rows.append(row | signals | {"looks": looks, "wrong_tokens": tokens})
    return rows


def moments(claims):
    """What a ridge regression of tokens' labels on their vectors needs. It is not to learn each task's base rate."""
    vectors = np.concatenate([looks[0] for looks in claims["looks"]], dtype="float32")
    vectors -= vectors.mean(0)
    labels = claims.explode("wrong_tokens").astype({"wrong_tokens": "float32"})
    centred = labels["wrong_tokens"] - labels.groupby("task")["wrong_tokens"].transform("mean")
    return (vectors.T @ vectors).astype(float), vectors.T @ centred.to_numpy()


def fit_probe(by_fold, folds):
    gram, products = (sum(by_fold[fold][part] for fold in folds) for part in (0, 1))
    penalty = SHRINKAGE * np.trace(gram) / len(gram) * np.eye(len(gram))
    return np.linalg.solve(gram + penalty, products).round(6).astype("float32")


def probed(claims, probes):
    """The claims with the signal of a probe that did not see them. `probes` has one for each fold."""
    values = [
        np.mean([embedded.worst_tokens((vectors @ probes[fold]).tolist()) for vectors in looks])
        for fold, looks in zip(claims["fold"], claims["looks"], strict=True)
    ]
    return claims.drop(columns=["looks", "wrong_tokens"]).assign(probe=values)


def by_answer(claims):
    grouped = {}
    for row in claims.to_dict("records"):
        grouped.setdefault(row["answer"], []).append(row)
    return grouped


def rescored(answers, grouped, weights):
    scores = [min(embedded.supports(grouped[name], weights)) if name in grouped else 1 for name in answers.index]
    return pd.Series(scores, answers.index)


def fit_weights(answers, claims):
    """First the signals' weights, from the claims' labels. Then what length is worth, from the answers' labels."""
    table = claims[OF_CLAIM].astype(float)
    spread = table.std().replace(0, 1)
    of_claim = LogisticRegression(C=0.03, max_iter=1000).fit((table - table.mean()) / spread, claims["wrong"])
    weights = (of_claim.coef_[0] / spread).to_dict() | {"claims_on_record": 0}
    grouped = by_answer(claims)
    risks = [embedded.joint_risk([embedded.risk(row, weights) for row in rows]) for rows in grouped.values()]
    lengths = [[rows[0][name] for name in OF_ANSWER] for rows in grouped.values()]
    labels = answers.loc[list(grouped), ["task", "hallucinated"]]
    balance = len(labels) / 6 / labels.groupby(["task", "hallucinated"]).transform("size")
    of_answer = LogisticRegression(max_iter=1000).fit(np.c_[risks, lengths], labels["hallucinated"], balance)
    for name, weight in zip(OF_ANSWER, of_answer.coef_[0][1:] / of_answer.coef_[0][0], strict=True):
        weights[name] += weight
    weights = {name: round(float(weight), 3) for name, weight in weights.items()}
    sound, low, high = answers[~answers["hallucinated"]], -15, 15
    while high - low > 0.01:
        bias = (low + high) / 2
        too_many = (rescored(sound, grouped, weights | {"bias": bias}) < 0.5).mean() > FALSE_ALARMS
        low, high = (low, bias) if too_many else (bias, high)
    return {"bias": round(low, 2)} | weights


async def fit(answers):
    """The answers with their scores out of fold, and the fit on all of them."""
    answers = answers.assign(fold=answers.groupby(["task", "source_id"]).ngroup() % FOLDS)
    CACHE.parent.mkdir(exist_ok=True)
    with shelve.open(CACHE.with_name("ragtruth-tokens")) as store:
        claims = pd.DataFrame([row for answer in answers.itertuples() for row in await read_claims(answer, store)])
    by_fold = {fold: moments(rows) for fold, rows in claims.groupby("fold")}
    scores = []
    for held_out in by_fold:
        probes = {fold: fit_probe(by_fold, by_fold.keys() - {held_out, fold}) for fold in by_fold}
        rows, is_held_out = probed(claims, probes), answers["fold"] == held_out
        weights = fit_weights(answers[~is_held_out], rows[rows["fold"] != held_out])
        scores.append(rescored(answers[is_held_out], by_answer(rows[rows["fold"] == held_out]), weights))
    probes = {fold: fit_probe(by_fold, by_fold.keys() - {fold}) for fold in by_fold}
    probe = [round(float(number), 6) for number in fit_probe(by_fold, by_fold)]
    fitted = {"weights": fit_weights(answers, probed(claims, probes)), "probe": probe}
    return answers.assign(score=pd.concat(scores), seconds=math.nan), fitted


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
        "precision": (flagged & wrong).sum() / max(flagged.sum(), 1),
        "recall": flagged[wrong].mean(),
        "f1": f1_score(wrong, flagged),
        "sound_flagged": flagged[~wrong].mean(),
        "seconds": answers["seconds"].mean(),
    }


def show(title, answers):
    parts = dict(list(answers.groupby("task"))) | {"ragtruth": answers[answers["task"].isin(FITTED_ON)]}
    table = pd.DataFrame.from_dict({task: figures(part) for task, part in parts.items()}, orient="index")
    print(f"{title}\n{table.round(3).to_string()}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="local", help="the verifier; an API model is sought at OPENAI_BASE_URL")
    parser.add_argument("--limit", type=int, help="only the first so many answers of each file")
    parser.add_argument("--budget", type=float, help="the most dollars to spend")
    parser.add_argument("--fit", type=Path, metavar="FILE", help=f"write a new {embedded.FITTED.name} to this file")
    options = parser.parse_args()
    answers = read(options.folder, options.limit)
    if options.fit:
        answers, fitted = asyncio.run(fit(answers[answers["task"].isin(FITTED_ON)]))
        show("Out of fold, by source:", answers)
        options.fit.write_text(json.dumps(fitted) + "\n")
    else:
        show(f"'{options.model}' as shipped:", scored(answers, options.model, options.budget))


if __name__ == "__main__":
    main()
