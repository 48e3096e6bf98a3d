"""What changed in the answers: found where it is planted, and not where it is not."""

import json
import random

import pandas as pd
import pytest

import evalkit as ek

from helpers import questions, reference, suite

WORDS = [start + end for start in ("ba", "ko", "mi", "tu", "re", "zo") for end in ("lan", "pet", "gor", "vik")]
NOTHING = "with no clear trend"


def prose(seed, length=30):
    return " ".join(random.Random(seed).choices(WORDS, k=length)) + "."


def run_of(before, after, columns=None, **keys):
    rows = zip(questions(len(before)), before, after, strict=True)
    cases = [row | {"v1": old, "v2": new} | (columns(n) if columns else {}) for n, (row, old, new) in enumerate(rows)]
    variants = {name: {"column": name} for name in ("v1", "v2")}
    return suite(cases=cases, variants=variants, scorers={"any": ek.Length(min=0)}, **keys).run()


def test_a_planted_phrase_and_length_stand_on_every_screen_with_their_cases():
    before = [("Sorry. " if n < 18 else "") + prose(n, 40 - (n < 18)) for n in range(30)]
    run = run_of(before, [prose(100 + n, 17) for n in range(30)])
    changes = run.changes.set_index("trait")
    assert list(run.changes) == ["variant", "trait", "before", "after", "p_value", "sentence", "case_ids"]
    assert list(changes.index) == ["words", 'says "sorry"', "apologises"]
    assert list(changes["sentence"])[:2] == [
        "Answers are shorter: 17 words on average, down from 40.",
        'Fewer answers say "sorry": 0 of 30, down from 18.',
    ]
    assert set(changes["case_ids"]['says "sorry"']) == {f"c{n}" for n in range(18)}
    assert run.compare("v2", "v1").changes["after"][0] == 40
    pages = (run.folder / "summary.md", run.report(), run.report(brief=True))
    for screen in (repr(run), run._repr_html_(), run.comment(), *(page.read_text("utf-8") for page in pages)):
        assert "17 words on average, down from 40" in screen
    assert "down from 18. See c0, c1, c10 and 15 more." in repr(run)
    assert run.exit_code == 0


def test_a_shorter_answer_does_not_lack_every_word():
    before = [prose(n, 80) for n in range(60)]
    assert list(run_of(before, [" ".join(text.split()[:10]) for text in before]).changes["trait"]) == ["words"]


def test_no_change_is_a_finding_but_a_table_of_scores_has_none():
    run = run_of([prose(n) for n in range(30)], [prose(n + 30) for n in range(30)])
    assert run.changes.empty and NOTHING in repr(run) and NOTHING in run.report().read_text("utf-8")
    scores_only = ek.compare(pd.DataFrame(run.scores[["case_id", "variant", "score"]]))
    assert scores_only.changes.empty and NOTHING not in repr(scores_only)


@pytest.mark.parametrize(
    ("edit", "trait"),
    [
        (lambda text: f"- {text}", "has a list"),
        (lambda text: json.dumps({"reply": text}), "is valid JSON"),
        (lambda text: f"I can’t help with that. {text}", "refuses"),
        (lambda text: f"{text} Have a lovely day!", 'ends with "have a lovely day"'),
        (lambda text: f"Puede devolver el pedido y una caja. {text}", "is in Spanish"),
    ],
)
def test_each_kind_of_trait(edit, trait):
    before = [prose(n) for n in range(12)]
    assert trait in set(run_of(before, list(map(edit, before))).changes["trait"])


def test_a_script_without_spaces():
    def text(seed, length):
        return "".join(random.Random(seed).choices("退货订单商品日期地址客服物流价格质量保修", k=length)) + "。"

    changes = run_of([text(n, 59) for n in range(30)], ["非常抱歉，" + text(n + 50, 14) for n in range(30)]).changes
    assert "Answers are shorter: 20 characters on average, down from 60." in set(changes["sentence"])
    assert [trait for trait in changes["trait"] if '"' in trait] == ['says "非常抱歉"']


def test_clusters_repeats_and_copies_are_no_new_evidence():
    before = [prose(n) for n in range(40)]
    after = [f"Sorry. {text}" if n < 12 else text for n, text in enumerate(before)]
    assert len(run_of(before, after).changes)
    assert run_of(before, after, lambda n: {"doc": n // 4}, cluster="doc").changes.empty
    assert run_of(before[9:], after[9:], run={"repeats": 5}).changes.empty
    assert run_of(
        before[9:12] * 4 + before[20:], after[9:12] * 4 + after[20:], lambda n: {"input": "Same"}
    ).changes.empty


def test_held_out_cases_are_left_out():
    run = run_of([prose(n) for n in range(60)], [prose(n, 5) for n in range(60)], holdout=0.3)
    held_out = set(run._data.info.held_out)
    assert held_out and set(run.changes["case_ids"][0]) == set(run.cases["case_id"]) - held_out


def test_a_tool_that_is_called_more(server):
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    said = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Done."}]
    acted = [said[0], {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Paid"}, said[1]]
    changes = run_of([json.dumps(said)] * 10, [json.dumps(acted)] * 10).changes
    assert list(changes["sentence"]) == ["More answers call refund: 10 of 10, up from 0."]


def test_real_answers_to_a_prompt_that_asks_for_less():
    rows = pd.read_json(reference("edits/answers_after_edits.jsonl"), lines=True)
    sentences = list(run_of(rows["default"], rows["concise"]).changes["sentence"])
    assert sentences[0].startswith("Answers are shorter")
    assert sentences[1] == "Fewer answers have a list: 70 of 400, down from 129."


@pytest.mark.parametrize(
    ("before", "after", "sentence"),
    [
        ("A", "B", 'More answers say "b"'),
        ("A", "D", 'More answers say "d"'),
        ("Answer: A", "Answer: D", 'More answers end with "d"'),
        ("是", "否", 'More answers say "否"'),
        ("1", "5", 'More answers say "5"'),
        ("Rating: 1, for order {n}", "Rating: 5, for order {n}", 'More answers say "5"'),
        ("It costs ${n}.", "It costs €{n}.", 'More answers say "€"'),
        ("Order {n} has left.", "ORDER {n} HAS LEFT.", "More answers are in capitals"),
    ],
)
def test_a_change_of_one_letter_number_or_sign(before, after, sentence):
    changes = run_of(*([text.format(n=100 + n) for n in range(20)] for text in (before, after))).changes
    assert sum(sentence in each and each.endswith("20 of 20, up from 0.") for each in changes["sentence"]) == 1


def test_the_numbers_of_a_list_are_no_phrases():
    before = [f"{prose(n)}\n{prose(n + 50)}" for n in range(20)]
    changes = run_of(before, ["1. " + text.replace("\n", "\n2. ") for text in before]).changes
    assert set(changes["trait"]) == {"has a list", "words"}


def test_only_the_amounts_in_tool_calls_change():
    def refund(amount, order):
        arguments = json.dumps({"order": order, "amount": amount})
        call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": arguments}}
        acted = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Paid"}]
        return json.dumps([{"role": "user", "content": "Hi"}, *acted, {"role": "assistant", "content": "Done."}])

    run = run_of([refund(n - 1, n) for n in range(20)], [refund(10 * n + 0.25, n) for n in range(20)])
    assert list(run.changes["sentence"]) == ["Answers pass a higher amount to refund: 95.25 on average, up from 8.50."]
    assert "95.25" not in run.report(redact=True).read_text("utf-8")


def test_answers_that_differ_with_no_trend_are_not_called_unchanged():
    labels = ["billing", "returns", "delivery"] * 10
    assert "15 of 30 answers differ" in repr(run_of(labels, [*labels[1:16], *labels[15:]]))
    assert "All 30 answers are the same as the baseline's." in repr(run_of(labels, labels))


def test_a_change_too_small_to_show_is_not_reported():
    run = run_of([prose(n, 200) for n in range(400)], [prose(n, 200 + (n < 18)) for n in range(400)])
    assert run.changes.empty
