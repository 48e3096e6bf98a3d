"""Hallucination rates, and each answer with its claims marked."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from evalkit.analysis import correction_outcomes, hallucinations
from evalkit.analysis.compare import Paired
from evalkit.analysis.judges import KEYS
from evalkit.analysis.spend import judging_calls
from evalkit.analysis.tables import hallucination_rates
from evalkit.core.frames import records
from evalkit.core.text import plural
from evalkit.data.storage import RunData
from evalkit.report.sections.parts import Section, filled

_MOST_CHARACTERS = 3_000_000
_CHARACTERS_PER_CLAIM = 300  # Counted in HTML, tags included.


def alerts(paired: Paired) -> Iterator[str]:
    for scorer in hallucinations.grounded(paired.data):
        rates = hallucination_rates(paired).set_index("scorer").loc[[scorer]]
        if count := int(rates["no_source"].sum()):
            yield (
                f"The verdicts of '{scorer}' on {plural(count, 'answer')} have no source: with no context and no "
                "knowledge folder, the verifier could only use its own knowledge."
            )
        if count := int(rates["unchecked"].sum()):
            yield f"'{scorer}' skipped every claim of {plural(count, 'answer')} as low risk, and gave them 1."
        silent_share = rates["silent"] / rates["answers"]
        if scorer == paired.headline and (silent_share.max() >= 0.5 or silent_share.max() - silent_share.min() >= 0.1):
            counts = ", ".join(f"{row.variant!s} {row.silent!s} of {row.answers!s}" for row in rates.itertuples())
            yield f"Answers that decline or assert nothing pass '{scorer}', and silence is not accuracy: {counts}."


def section(paired: Paired) -> Section | None:
    data = paired.data
    scorers = hallucinations.grounded(data)
    if not scorers:
        return None
    scores = data["scores"]
    answers = hallucinations.checked(
        scores[scores["scorer"].isin(scorers) & scores["variant"].isin(paired.all_variants)]
    )
    answers = answers[answers["claims"] > 0]
    staged = {}
    for name, settings in scorers.items():
        calls, premium = judging_calls(data, name), settings.get("premium")
        if len(calls):
            staged[name] = (correction_outcomes.stages(calls, premium), premium)
    marked = list(_marked(data, answers)) if data.has_answers else []
    return filled(
        "claims",
        "Hallucinations",
        rates=hallucination_rates(paired).to_dict("records"),
        staged=staged,
        failing=[answer for answer in marked if answer["failed"]],
        passing=[answer for answer in marked if not answer["failed"]],
        left_out=len(answers) - len(marked) if data.has_answers else 0,
    )


def _marked(data: RunData, answers: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """As many answers as fit the page: contradicted ones, then other failing ones. Different cases come first."""
    worst = answers.assign(rank=(answers["contradicted"] == 0).astype(int) + (answers["failed"] == 0))
    worst = worst.sort_values(["rank", "score", "case_id"], kind="stable")
    worst = worst.assign(again=worst.groupby(["rank", "case_id"]).cumcount())
    worst = worst.sort_values(["rank", "again"], kind="stable").head(_MOST_CHARACTERS // _CHARACTERS_PER_CLAIM)
    worst = worst.merge(data["outputs"][[*KEYS, "output"]], on=KEYS)
    worst = worst.merge(data["cases"][["case_id", "input"]], on="case_id")
    keys = [*KEYS, "scorer"]
    by_answer = defaultdict(list)
    for claim in records(data["claims"].merge(worst[keys], on=keys)):
        by_answer[tuple(claim[key] for key in keys)].append(claim)
    room = _MOST_CHARACTERS
    for answer in records(worst):
        answer_claims = by_answer[tuple(answer[key] for key in keys)]
        text = json.loads(answer["detail"]).get("text", answer["output"])  # Of a conversation, all the replies.
        room -= len(text) + sum(_CHARACTERS_PER_CLAIM + len(claim["evidence"] or "") for claim in answer_claims)
        if room < 0:
            return
        yield answer | {"pieces": list(_pieces(text, answer_claims)), "listed": answer_claims}


def _pieces(text: str, claims: list[Any]) -> Iterator[tuple[str, str | None, int]]:
    """The whole text in order, each piece with its claim's verdict and number. A detector's claims may overlap."""
    position = 0
    for number, claim in enumerate(claims, 1):
        yield text[position : claim["start"]], None, 0
        yield text[max(position, claim["start"]) : claim["end"]], claim["verdict"], number
        position = max(position, claim["end"])
    yield text[position:], None, 0
