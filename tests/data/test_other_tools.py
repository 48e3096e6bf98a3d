"""Golden sets as other tools save them. Each file in other_tools/ holds the same made-up case."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek
from evalkit.data.cases import read_cases

from helpers import cli, suite, told

pytestmark = pytest.mark.usefixtures("without_the_page")

FILES = Path(__file__).parent / "other_tools"
QUESTION, PASSAGES = "How long do I have?", "Pans go back within 45 days.\n\nLids too."


@pytest.fixture
def sent(server):
    """Runs a suite, and gives what the model and the judge were sent."""

    def run(cases, judge=None, **prompt):
        server.respond = lambda call: "Soon." if call.model == "bot" else '{"reason": "", "score": 5}'
        scorers = {"quality": {"type": "judge", "model": "grader", **(judge or {})}}
        suite(cases=cases, variants={"v": {"model": "bot", **prompt}}, scorers=scorers).run(cache=False)
        return server.to("bot")[-1], server.to("grader")[-1]

    return run


@pytest.mark.parametrize("file", sorted(FILES.iterdir()), ids=lambda file: file.name)
def test_the_model_gets_the_question_and_the_judge_the_reference(file, sent):
    model, judge = sent(file)
    has_context = "Lids too." in file.read_text()
    question = f"{PASSAGES}\n\n{QUESTION}" if has_context else QUESTION
    assert model.body["messages"] == [{"role": "user", "content": question}]
    assert judge.block("expected") == "45 days" or json.loads(judge.block("any-of-expected")) == ["45 days"]
    assert judge.block("context") == (PASSAGES if has_context else None)
    assert "MODEL SAID" not in judge.user


@pytest.mark.parametrize("file", sorted(FILES.iterdir()), ids=lambda file: file.name)
def test_the_cases_table_reads_back_the_same(file):
    def parts(source):
        return [[case[part] for part in ("case_id", "input", "context", "expected")] for case in read_cases(source)]

    assert parts(suite(cases=file).cases) == parts(file)


@pytest.mark.parametrize("name", ["Expected Output", "expectedOutput", "GROUND-TRUTHS", "ReferenceAnswer", "Target"])
def test_a_name_in_any_spelling(name):
    [case] = read_cases([{"userInput": "q", name: "a"}])
    assert (case["input"], case["expected"]) == ("q", "a")


def test_one_line_names_the_parts_and_the_unused_columns(server, capsys):
    case = {"question": "q", "target": "a", "plan": "", "tier": "gold", "lang": "fr", "doc": "d", "notes": "n"}
    own = {"source": "log", "count": 3, "logged_output": "old", "tests_line": "Be kind.", "verified": True}
    judge = {"type": "judge", "model": "grader", "when": {"lang": "fr"}}
    variants = {"v": {"model": "bot", "system": "{{ tier }}"}}
    suite(cases=[case | own], variants=variants, scorers={"quality": judge}, cluster="doc").estimate()
    line = "Columns: input from 'question', expected from 'target'. No prompt or scorer uses: notes.\n"
    assert capsys.readouterr().err == line
    assert not server.requests


def test_a_judge_without_a_reference_says_so_before_any_call(server, capsys):
    told = []
    server.respond = lambda call: told.append(capsys.readouterr().err) or '{"score": 5}'
    suite(cases=[{"input": "q", "page": 1, "solution": "a", "category": "c"}], run={"concurrency": 1}).run()
    assert "No prompt or scorer uses: page, solution, category." in told[0]
    assert "the judge (quality) gets no reference answer. If one is in solution, page, name" in told[0]
    suite(cases=[{"input": "q", "category": "c", "logged_output": "old"}]).estimate()
    assert "no reference" not in capsys.readouterr().err


def test_a_member_that_nothing_uses_is_named(sent, capsys):
    cases = [{"inputs": {"query": "q", "plan": "gold", "now": "May"}, "outputs": {"answer": "a", "pages": [3]}}]
    model, judge = sent(cases, system="{{ plan }}")
    assert (model.system, model.user, judge.block("expected")) == ("gold", "q", "a")
    assert "No prompt or scorer uses: inputs.now, outputs.pages." in capsys.readouterr().err


def test_rivals_get_a_message_unless_only_one_has_content(sent, capsys):
    assert sent([{"question": "q", "prompt": "", "ideal": " ", "reference": "a"}])[1].block("expected") == "a"
    assert "could be" not in capsys.readouterr().err
    assert sent([{"input": "q", "ideal": "a", "target": "b"}])[1].block("expected") == "a"
    assert "both 'ideal' and 'target' could be the expected, and 'ideal' is used" in capsys.readouterr().err


def test_each_row_may_give_its_reference_in_another_way():
    rows = [{"request": "q", "expected_response": "a"}, {"request": "r", "expected_facts": ["b", "c"]}]
    assert [case["expected"] for case in read_cases(rows)] == ["a", "b\nc"]


def test_a_guessed_part_that_a_variant_uses_must_be_settled(sent):
    rows = [{"input": "Hello", "target": "French"}]
    with pytest.raises(ek.EvalkitError, match=r"uses 'target'.*columns: {expected: null}"):
        sent(rows, system="Translate into {{ target }}.")
    model, judge = sent({"path": rows, "columns": {"expected": None}}, system="Translate into {{ target }}.")
    assert (model.system, judge.block("expected")) == ("Translate into French.", None)
    logged = [{"inputs": {"question": "q"}, "outputs": {"answer": "said"}}]
    with pytest.raises(ek.EvalkitError, match="uses 'outputs'"):  # It would be compared with itself.
        suite(cases=logged, variants={"v": {"column": "outputs"}}).estimate()


@pytest.mark.parametrize(
    "row",
    [
        {"input": {"question": "q"}, "expected": {"answer": "a"}},
        {"input": {"question": "q", "plan": "gold"}, "expected": {"answer": "a"}},
        {"input": {"args": ["q"], "kwargs": {}}, "expected_output": {"answer": "a"}},
        {"input": {"messages": [{"role": "user", "content": "q"}]}, "expected": {"answer": "a"}},
        {"inputs": {"question": "q"}, "outputs": {"answer": "a", "pages": 3}},
    ],
)
def test_a_case_is_the_same_whatever_stands_beside_it(row, server):
    alone = suite(cases=[row], variants={"v": {"model": "bot"}}, scorers={"any": ek.Length(min=1)})
    variants = {
        "v": {"model": "bot"},
        "code": lambda case: "x",
        "other": {"model": "bot", "user": "{{ expected.answer }}"},
    }
    crowded = suite(cases=[row], variants=variants, scorers={"own": lambda case, answer: 1, "fields": ek.Fields()})
    pd.testing.assert_frame_equal(alone.cases, crowded.cases)
    assert alone.preview()["v"] == crowded.preview()["v"]


def test_an_object_with_other_members_is_sent_whole_unless_the_prompt_places_them(sent, capsys):
    order = {"query": "pans", "filters": {"size": 3}}
    model, judge = sent([{"input": order, "expected": {"answer": "a"}}])
    assert (json.loads(model.user), json.loads(judge.block("expected"))) == (order, {"answer": "a"})
    assert "'input' stays a JSON object, because it also holds filters." in capsys.readouterr().err
    model, _ = sent([{"input": order}], system="Size {{ filters.size }}")
    assert (model.system, model.user) == ("Size 3", "pans")


@pytest.mark.parametrize("as_cell", [dict, json.dumps])
def test_templates_and_scorers_can_look_into_an_object_that_was_opened(as_cell, sent):
    rows = [{"input": as_cell({"question": "q"}), "expected": as_cell({"answer": "a"})}]
    model, _ = sent(rows, user="{% for key in input %}{{ key }}{% endfor %}: {{ input.question }}")
    assert model.user == "question: q"
    _, judge = sent(rows, judge={"rubric": "Asked {{ input.question }}, or {{ input }}"})
    assert "Asked q, or q" in judge.system + judge.user

    def own(case, answer):
        return case["input"]["question"] == case.input == "q" and case["expected"] == {"answer": "a"}

    run = suite(cases=rows, variants={"v": {"model": "bot"}}, scorers={"own": own}).run()
    assert run.scores["score"].tolist() == run.rescore({"own": own}).scores["score"].tolist() == [1]


def test_a_function_gets_the_input_as_the_file_has_it(server):
    variants = {"v": lambda case: json.dumps(case["input"])}
    run = suite(cases=[{"input": {"question": "q"}}], variants=variants, scorers={"any": ek.Length(min=1)}).run()
    assert run.outputs["output"].tolist() == ['{"question": "q"}']


def test_a_reference_inside_the_input_is_kept_from_the_model(sent):
    model, judge = sent([{"input": {"question": "q", "ground_truth": "a", "page": 3}}])
    assert (model.user, judge.block("expected")) == ("q", "a")


@pytest.mark.parametrize(
    "row",
    [
        {"inputs": {"question": "q"}, "outputs": "said"},
        {"inputs": {"question": "q"}, "outputs": {"response": "said"}},
        {"inputs": {"question": "q"}, "outputs": {"answer": "said"}, "trace_id": "tr-1"},
        {"input": "q", "output": "said", "output_tokens": 3},
        {"inputs": {"question": "q"}, "outputs": {"answer": "said"}, "reference_outputs": ""},
        {"inputs.question": "q", "outputs.answer": "said", "execution_time": 1.2},
    ],
)
def test_a_logged_answer_is_not_taken_for_the_reference(row):
    assert read_cases([row])[0]["expected"] is None


def test_answer_beside_a_likelier_reference_gets_a_warning(capsys):
    suite(cases=[{"question": "q", "Answer": "said", "True Answer": "a"}]).estimate()
    assert "columns: {expected: True Answer}" in capsys.readouterr().err


def test_a_markdown_table_is_not_split_at_its_bars():
    table = "|a|b|\n|-|-|"
    [case] = read_cases([{"input": "q", "actual_output": "", "expected_output": "a", "context": table}])
    assert case["context"] == table


@pytest.mark.parametrize("as_cell", [dict, json.dumps, repr])
def test_a_path_into_nested_data(as_cell, sent):
    turns = [{"role": "user", "content": "q"}]
    row = {"request": as_cell({"messages": turns}), "a.b": as_cell({"gold": [{"text": 7}], "must": "Be kind."})}
    pd.DataFrame([row]).to_json("c.jsonl", orient="records", lines=True)
    columns = {"input": "request.messages", "expected": "a.b.gold[0].text", "rubric": "a.b.must"}
    model, judge = sent({"path": "c.jsonl", "columns": columns})
    assert (model.body["messages"], judge.block("expected")) == (turns, "7")
    assert "above all: Be kind." in told(judge)
    with pytest.raises(ek.EvalkitError, match=r"anything at 'request.mesages'. Did you mean 'request.messages'"):
        sent({"path": "c.jsonl", "columns": {"input": "request.mesages"}})


def test_evaluators_are_never_read_as_cases():
    assert "'cases' holds the cases. Not used: evaluators." in cli("cases", FILES / "pydantic_evals.yaml").stderr
    for document in ({"evaluators": [{"name": "close"}]}, {"testData": [], "evaluators": [{"name": "close"}]}):
        Path("c.json").write_text(json.dumps(document))
        with pytest.raises(ek.EvalkitError, match=r"no (cases|rows)"):
            read_cases("c.json")


@pytest.mark.parametrize("placeholder", ["{plan}", "${plan}", "$plan", "%(plan)s", "{$PLAN}", "[[plan]]", "<<plan>>"])
@pytest.mark.parametrize("key", ["system", "user"])
def test_another_tools_placeholder_is_pointed_out(placeholder, key, capsys):
    prompt = {"model": "bot", key: f"{{{{ input }}}}: they are on the {placeholder} plan."}
    suite(cases=[{"input": "q", "plan": "gold"}], variants={"v": prompt}).preview()
    told = capsys.readouterr().err
    assert f"variants.v: {key} holds {placeholder}, which is sent as it stands" in told
    assert "write {{ plan }}" in told.lower()


def test_other_braces_are_plain_text(capsys):
    system = 'Reply as {"plan": 1} or {name}. {{plan}} costs $5. {% raw %}{plan}{% endraw %}'
    suite(cases=[{"input": "q", "plan": "gold"}], variants={"v": {"model": "bot", "system": system}}).preview()
    assert "Warning" not in capsys.readouterr().err


def test_a_null_member_is_an_empty_cell():
    rows = [{"inputs": {"question": text}, "outputs": {"answer": text}} for text in ("q", None)]
    assert [(case["input"], case["expected"]) for case in read_cases(rows)] == [("q", "q"), (None, None)]


@pytest.mark.parametrize(
    ("cell", "context"),
    [
        ("['a\xa0b', \"c\"]", ["a\xa0b", "c"]),
        ("['a', '']", ["a", ""]),
        ('["a",\xa0"b, ]",\xa0]', ["a", "b, ]"]),
        ('["a", "b"],', ["a", "b"]),
        ("['a' 'b', 'c']", "['a' 'b', 'c']"),
    ],
)
def test_a_python_list_that_was_edited_by_hand(cell, context):
    assert read_cases([{"input": "q", "context": cell}])[0]["context"] == context


def test_a_column_with_a_name_that_evalkit_writes_is_named_in_any_other_file(capsys):
    suite(cases=[{"input": "q", "expected": "a", "source": "Hallo", "count": 2, "goal": "g"}]).estimate()
    assert "No prompt or scorer uses: source, count, goal." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("row", "user", "leak"),
    [
        ({"inputs": {"ticket": "q", "expected_answer": "a"}}, None, "inputs.expected_answer"),
        ({"input": '{"ticket": "q", "meta": {"groundTruth": 0}}', "ideal": "a"}, None, "input.meta.groundTruth"),
        ({"inputs": {"question": "q", "answer": "a"}}, "{{ inputs | tojson }}", "inputs.answer"),
        ({"input": {"question": "q", "answer": "a"}}, "{{ input | tojson }}", "input.answer"),
        ({"inputs": {"ticket": "q", "gold_label": "a"}}, None, "inputs.gold_label"),
        ({"question": "q", "answer": "a"}, "{{ question }} {{ answer }}", "answer"),
        ({"inputs": {"ticket": "q", "expected_answer": "a"}}, "{{ inputs.ticket }}", None),
        ({"inputs": {"question": "q", "answer": "a"}}, None, None),
    ],
)
def test_a_model_is_never_sent_the_reference_in_silence(row, user, leak, capsys):
    suite(cases=[row], variants={"v": {"model": "bot", "user": user}}).estimate()
    assert re.findall(r"the model is sent (.*), which may be", capsys.readouterr().err) == ([leak] if leak else [])


def test_a_reference_that_columns_finds_inside_the_input_is_pointed_out(capsys):
    Path("c.jsonl").write_text(json.dumps({"input": {"ticket": "q", "team": "returns"}}))
    suite(cases={"path": "c.jsonl", "columns": {"expected": "input.team"}}).estimate()
    assert "the model is sent input.team" in capsys.readouterr().err


def test_what_lies_beside_a_path_is_named(capsys):
    Path("c.jsonl").write_text(json.dumps({"call": {"text": "q", "gold": "a"}}))
    suite(cases={"path": "c.jsonl", "columns": {"input": "call.text"}}).estimate()
    assert "gets no reference answer. If one is in call.gold" in capsys.readouterr().err


def test_an_empty_object_is_no_input():
    rows = [{"inputs": {"question": "q"}, "target": "a"}, {"inputs": {}, "target": "a"}]
    assert [case["input"] for case in read_cases(rows)] == ["q", None]
    assert read_cases([{"input_question": "", "output_answer": "a"}])[0]["input"] is None
    assert read_cases([{"input_ticket": "q", "output_answer": "a"}])[0]["input"] == "q"


@pytest.mark.parametrize(
    "messages", [[["human", "q"]], [[{"lc": 1, "type": "constructor", "kwargs": {"content": "q", "type": "human"}}]]]
)
def test_a_traced_call_gives_its_conversation_and_its_reply(messages, sent):
    completion = {"id": "c1", "choices": [{"index": 0, "message": {"role": "assistant", "content": "a"}}]}
    model, judge = sent([{"inputs": {"messages": messages}, "outputs": completion}])
    assert (model.body["messages"], judge.block("expected")) == ([{"role": "user", "content": "q"}], "a")


@pytest.mark.parametrize("speakers", ["SYSTEM User Assistant USER", "system human ai human", "system user model user"])
def test_a_role_is_sent_as_providers_spell_it(speakers, sent):
    model, _ = sent([{"input": [{"role": speaker, "content": "x"} for speaker in speakers.split()]}])
    assert [message["role"] for message in model.body["messages"]] == ["system", "user", "assistant", "user"]


REPLY = {"role": "assistant", "content": "a"}


def serialised(kind, text):
    return {
        "lc": 1,
        "type": "constructor",
        "id": ["langchain", "schema", "messages", kind],
        "kwargs": {"content": text},
    }


@pytest.mark.parametrize(
    "row",
    [
        {"input": {"args": ["q"], "kwargs": {}}, "expected_output": REPLY},
        {"input": {"args": [], "kwargs": {"question": "q"}}, "expectedOutput": "a"},
        {"input": "q", "expected": [{"index": 0, "message": REPLY}]},
        {
            "inputs": {"messages": [[serialised("HumanMessage", "q")]]},
            "outputs": {"generations": [[{"message": serialised("AIMessageChunk", "a")}]], "llm_output": {"n": 1}},
        },
        {
            "inputs": {"text": "q"},
            "outputs": {"messages": [{"type": "ai", "content": [{"type": "text", "text": "a"}]}]},
        },
    ],
)
def test_a_case_that_was_saved_from_a_trace_loses_its_wrapping(row, sent):
    model, judge = sent([row])
    assert (model.body["messages"], judge.block("expected")) == ([{"role": "user", "content": "q"}], "a")


def test_two_acceptable_answers_are_not_taken_for_a_speaker_and_a_text():
    assert read_cases([{"input": "q", "target": ["ai", "machine"]}])[0]["expected"] == ["ai", "machine"]


def test_quotes_go_only_where_every_cell_is_json(sent):
    model, judge = sent([{"id": '"item-1"', "input": '"q"', "expectedOutput": '"a"', "metadata": '""'}])
    assert (model.user, judge.block("expected")) == ("q", "a")
    assert sent([{"id": "1", "input": '"To be or not to be"', "expected": "1603"}])[0].user == '"To be or not to be"'


def test_files_that_need_a_step_say_which(capsys):
    suite(cases=[{"question": "q", "__expected": "icontains:a"}]).estimate()
    messages = capsys.readouterr().err
    assert "evalkit import promptfoo" in messages
    assert "expected: __expected" not in messages
    suite(cases=[{"question": "q", "contexts": ["c"], "answer": "a"}]).estimate()
    assert "If it is a model's reply" in capsys.readouterr().err
    with pytest.raises(ek.EvalkitError, match=r"Found: text, label.*columns: {input: NAME}"):
        suite(cases=[{"text": "q", "label": "a"}]).estimate()


CALL = {"name": "find", "args": {"order": 7}}
INSPECT_KEYS = {"id": "hEP8ictB", "source": None, "metadata": None}
CONVERSATIONS_WITH_TOOLS = {
    "Ragas": [
        {"content": "q", "type": "human"},
        {"content": "", "type": "ai", "tool_calls": [CALL]},
        {"content": "Sent.", "type": "tool"},
    ],
    "LangChain": [
        {"type": "human", "data": {"content": "q", "id": "m1"}},
        {"type": "ai", "data": {"content": "", "tool_calls": [CALL | {"id": "c1", "type": "tool_call"}]}},
        {"type": "tool", "data": {"content": "Sent.", "tool_call_id": "c1", "status": "success"}},
    ],
    "Inspect": [
        INSPECT_KEYS | {"role": "user", "content": "q", "tool_call_id": None},
        INSPECT_KEYS
        | {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "c1", "function": "find", "arguments": {"order": 7}}],
        },
        INSPECT_KEYS | {"role": "tool", "content": "Sent.", "tool_call_id": "c1", "function": "find", "error": None},
    ],
}


@pytest.mark.parametrize("tool", CONVERSATIONS_WITH_TOOLS)
@pytest.mark.page
def test_a_conversation_with_tool_calls_is_sent_in_chat_completions_form(tool, sent):
    model, _ = sent([{"input": CONVERSATIONS_WITH_TOOLS[tool]}])
    call_id = "call_1_0" if tool == "Ragas" else "c1"
    call = {"id": call_id, "type": "function", "function": {"name": "find", "arguments": '{"order": 7}'}}
    assert model.body["messages"] == [
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Sent.", "tool_call_id": call_id},
    ]


def test_inspects_text_parts_lose_their_bookkeeping(sent):
    part = {"type": "text", "text": "q"}
    model, _ = sent([{"input": [INSPECT_KEYS | {"role": "user", "content": [part | {"internal": None}]}]}])
    assert model.body["messages"] == [{"role": "user", "content": [part]}]


@pytest.mark.parametrize(
    "column",
    [
        {"expected_tools": '[{"name": "find", "type": "FUNCTION", "inputParameters": {"order": 7}}]'},
        {"reference_tool_calls": [CALL]},
    ],
)
def test_expected_tool_calls_are_checked_with_their_arguments(column):
    def case(order):
        call = {"function": {"name": "find", "arguments": {"order": order}}}
        return column | {"case_id": order, "log": [{"role": "assistant", "tool_calls": [call]}]}

    scorers = {"calls": {"type": "tool_call", "in_order": True}}
    run = suite(cases=[case(7), case(8)], variants={"v": {"column": "log"}}, scorers=scorers).run()
    assert run.scores.set_index("case_id")["score"].to_dict() == {"7": 1, "8": 0}


def test_a_conversational_golden_is_played_by_a_simulated_user(server):
    def respond(call):
        if "Wants a refund." in call.system:
            return "[DONE]" if len(call.body["messages"]) > 2 else "Refund, please."
        return "Done." if call.model == "bot" else '{"reason": "", "score": 5}'

    server.respond = respond
    golden = {"scenario": "Wants a refund.", "turns": None, "expected_outcome": "It is paid.", "context": None}
    user = {"model": "grader", "goal": "{{ scenario }}"}
    suite(cases=[golden], variants={"v": {"model": "bot"}}, simulated_user=user).run()
    assert server.to("bot")[0].user == "Refund, please."
    assert server.to("grader")[-1].block("expected") == "It is paid."


@pytest.mark.parametrize(
    ("column", "whole", "broken"),
    [
        ("context", '["a", "b"]', "[\u201ca\u201d, \u201cb\u201d]"),
        ("ground_truths", "['a', 'b']", "['a', 'b'"),
        ("expectations", '{"expected_response": "a"}', '{"expected_response": "a'),
    ],
)
def test_a_list_or_an_object_that_cannot_be_read_gets_a_warning(column, whole, broken, capsys):
    suite(cases=[{"input": "[1] is a footnote", column: whole}]).estimate()
    assert "begins like a list" not in capsys.readouterr().err
    suite(cases=[{"input": "q", column: whole}, {"input": "r", column: broken}]).estimate()
    assert f"2: '{column}' begins like a list or an object" in capsys.readouterr().err


def test_a_list_of_people_with_roles_is_no_conversation():
    people = [{"name": "Ann", "role": "admin"}]
    _, user = suite(cases=[{"input": people}]).preview()["v1"]
    assert (user["role"], json.loads(user["content"])) == ("user", people)


def test_a_garbled_role_gets_a_warning(capsys):
    read_cases([{"input": [{"role": "systme", "content": "Be brief."}, {"role": "user", "content": "q"}]}])
    assert "row 1: a message has the role 'systme'" in capsys.readouterr().err


def test_a_row_of_units_gets_a_warning(capsys):
    Path("c.csv").write_text("input,expected\n(text),(days)\nHow long?,30\n")
    read_cases("c.csv")
    assert "line 2 looks like a row of units" in capsys.readouterr().err


def test_a_no_break_space_between_the_items_of_a_yaml_list_is_refused():
    Path("c.yaml").write_text('- {input: q, expected: ["a",\xa0"b"]}', "utf-8")
    with pytest.raises(ek.EvalkitError, match=r"line 1.*no-break space"):
        read_cases("c.yaml")


def test_an_archived_langfuse_item_is_left_out(capsys):
    rows = [{"id": status, "status": status, "input": "q", "datasetName": "d"} for status in ("ACTIVE", "ARCHIVED")]
    assert [case["case_id"] for case in read_cases(rows)] == ["ACTIVE"]
    assert "archived: 1 case" in capsys.readouterr().err
