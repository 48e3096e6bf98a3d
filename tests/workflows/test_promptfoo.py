"""Imported promptfoo folders run, send what promptfoo would, and list what they left behind."""

import json
import shutil
from pathlib import Path
from textwrap import dedent

import pytest
import yaml

import evalkit as ek
from evalkit.workflows.promptfoo.importer import import_promptfoo

from helpers import cli, reference, told
from server import verdict


def imported(config, **files):
    """Each further file is named by its keyword."""
    for name, text in (files | {"promptfooconfig.yaml": config}).items():
        Path("pf", name).parent.mkdir(parents=True, exist_ok=True)
        Path("pf", name).write_text(dedent(text), encoding="utf-8")
    return import_promptfoo("pf", "out")


def run(result):
    suite = yaml.safe_load(result.suite.read_text("utf-8"))
    assert not any("base_url" in model for model in suite["models"].values()), "only the test's server may be called"
    return ek.Suite.from_yaml(result.suite).run()


def test_python_opens_the_imported_suite(capsys):
    Path("promptfooconfig.yaml").write_text("prompts: ['Say {{word}}']\ntests: [{vars: {word: hi}}]\n")
    suite = ek.Suite.from_promptfoo(".", "out")
    assert list(suite.cases["word"]) == ["hi"]
    assert "No provider was carried over" in capsys.readouterr().err


def test_the_csv_example_runs_from_the_command_line(server):
    server.respond = lambda call: "Bonjour! AHOY"
    config = reference("golden/promptfoo_configs/simple-csv/promptfooconfig.yaml")
    said = cli("import", "promptfoo", config, "--out", "out").stdout
    assert "4 cases, 2 variants, 4 checks. Everything was carried over." in said
    cli("run", "out/suite.yaml", "--out", "run")
    assert ek.load("run").scores.groupby("variant")["score"].agg(list).tolist() == [[1, 0, 1, 0]] * 2
    assert {call.model for call in server.requests} == {"gpt-4o-mini"}
    sent = [call.user for call in server.requests]
    assert (
        sum('- Tone: formal\n- Length: brief\n\nTask: Rephrase the following text in French:\n"H' in s for s in sent)
        == 1
    )
    assert sum('configuration: {"tone":"casual","length":"brief"}.' in text for text in sent) == 1


def test_the_factuality_example_runs(server):
    result = import_promptfoo(reference("golden/promptfoo_configs/openai-eval-factuality"), "out")

    def respond(call):
        if (answer := call.block("answer")) is None:
            return call.user
        return verdict(0 if "extra information" in told(call) and answer.startswith("Tell") else 10)

    server.respond = respond
    done = run(result)
    assert not result.lost
    assert done.outputs["output"].tolist() == [
        f"{ask} the capital of Sacramento" for ask in ("Output", "Tell me about")
    ]
    assert done.scores["score"].tolist() == [1, 0]
    assert sum("The capital of California is Sacramento" in told(call) for call in server.requests) == 2


@pytest.mark.parametrize(
    ("name", "variable", "scores", "rubric"),
    [
        ("self_grading", "question", [1] * 10, "Do not mention that you are an AI"),
        ("csv_metadata", "topic", [0, 1, 0], "Does this describe quantum physics accurately?"),
    ],
)
def test_published_csv_tests(name, variable, scores, rubric, server):
    Path("pf").mkdir()
    shutil.copy(reference(f"golden/promptfoo_{name}.csv"), "pf/tests.csv")
    done = run(imported(f"prompts: ['{{{{{variable}}}}}']\nproviders: [openai:bot]\ntests: file://tests.csv"))
    assert done.scores["score"].tolist() == scores
    assert any(rubric in told(call) for call in server.requests)
    if name == "csv_metadata":
        assert json.loads(done.cases["tags"][1]) == ["physics", "advanced,theory", "quantum"]


ASSERTIONS = [
    ({"type": "equals", "value": 42}, "42", "420"),
    ({"type": "equals", "value": {"a": [1]}}, '{"a":[1]}', '{"a":[2]}'),
    ({"type": "contains", "value": "{{ word }}"}, "a Pan", "a pan"),
    ({"type": "not-icontains", "value": "sorry"}, "No.", "SORRY"),
    ({"type": "contains-all", "value": ["a", 1]}, "a1", "a"),
    ({"type": "icontains-any", "value": "a, b"}, "B", "c"),
    ({"type": "starts-with", "value": "Yes"}, "Yes!", "Oh Yes"),
    ({"type": "regex", "value": r"(?<year>\d{4})"}, "in 1999", "in 99"),
    ({"type": "is-json", "value": {"required": ["a"]}}, '{"a": 1}', "{}"),
    ({"type": "contains-json"}, 'So {"a": 1}', "So"),
    ({"type": "word-count", "value": {"max": 1}}, "one", "and two"),
    ({"type": "llm-rubric", "value": "Is kind", "threshold": 0.8}, "fine", "BAD"),
    ({"type": "assert-set", "assert": [{"type": "contains", "value": v} for v in "ab"]}, "ab", "a"),
]


def test_the_common_assertions_pass_and_fail(server):
    usual = server.respond
    server.respond = lambda call: call.user if call.block("answer") is None else usual(call)
    tests = [{"vars": {"say": answers}, "assert": [assertion]} for assertion, *answers in ASSERTIONS]
    config = {"prompts": ["{{say}}"], "providers": ["openai:bot"], "defaultTest": {"vars": {"word": "Pan"}}}
    result = imported(json.dumps(config | {"tests": tests}))
    assert not result.lost
    assert run(result).scores["score"].tolist() == [1, 0] * len(ASSERTIONS)


def test_a_modular_config(server):
    config = """
        description: Shop bot
        prompts:
          - {id: "file://chat.json", label: Chat}
          - file://prompts/*
        providers:
          - id: openai:chat:bot
            config: {temperature: 0, max_completion_tokens: 50, tools: "file://tools.yaml"}
        defaultTest:
          vars: {policy: "file://policy.md"}
          options: {provider: "openai:grader"}
          assert: [$ref: "#/assertionTemplates/kind"]
        assertionTemplates:
          kind: {type: llm-rubric, value: Is kind}
        tests: file://tests/
        evaluateOptions: {repeat: 2}
    """
    files = {
        "chat.json": '[{"role": "system", "content": {{ policy | dump }}}, {"role": "user", "content": "{{ask}}"}]',
        "prompts/short.md": "{{ policy }} {{ ask | upper }}",
        "prompts/built.py": "raise SystemExit",
        "policy.md": 'Say "no".\n',
        "tools.yaml": "- {type: function, function: {name: refund}}",
        "tests/a.yaml": "- {vars: {ask: 'one {{ thing }}', thing: pan}, metadata: {topic: pans}}",
        "tests/b.csv": "ask,__expected1,__expected2\ntwo,exact text,not-contains: x\n",
    }
    result = imported(config, **files)
    assert result.lost == ["file://prompts/*: prompts/built.py is code, which is not run."]
    assert ek.Suite.from_yaml(result.suite).preview() == {
        "chat": [{"role": "system", "content": 'Say "no".'}, {"role": "user", "content": "one pan"}],
        "short": [{"role": "user", "content": 'Say "no". ONE PAN'}],
    }
    done = run(result)
    assert done.scores["score"].tolist() == [1] * 4 + [0] * 4
    assert done.cases["topic"][0] == "pans"
    body = server.to("bot")[0].body
    assert (body["temperature"], body["tools"][0]["function"], len(server.to("grader"))) == (0, {"name": "refund"}, 8)


HISTORY = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": '"Yes"?'}]
LAST = {"role": "user", "content": "Why?"}


@pytest.mark.parametrize(
    ("prompt", "sent"),
    [
        ("{{ messages | dump }}", HISTORY),
        ('[{% for m in messages %}{{ m | dump }},{% endfor %}{"role": "user", "content": "Why?"}]', [*HISTORY, LAST]),
        ("Sum up: {{ messages[0].content }}", [{"role": "user", "content": "Sum up: Hi"}]),
    ],
)
def test_a_chat_history_is_sent_as_promptfoo_sends_it(prompt, sent):
    config = {"prompts": [prompt], "providers": ["openai:bot"], "tests": [{"vars": {"messages": HISTORY}}]}
    assert list(ek.Suite.from_yaml(imported(json.dumps(config)).suite).preview().values()) == [sent]


def test_numbers_and_truth_values_keep_their_meaning_in_conditions():
    config = """
        prompts: ["{% if vip %}Dear {% endif %}{{ vip }}{% if days > 9 and 'days' %} late{% endif %}"]
        tests: [vars: {vip: true, days: 10}, vars: {vip: false, days: 2}, vars: {vip: false}]
    """
    suite = ek.Suite.from_yaml(imported(config).suite)
    sent = [suite.preview(f"test-{n}")["prompt-1"][0]["content"] for n in (1, 2, 3)]
    assert sent == ["Dear true late", "false", "false"]


def test_code_is_listed_and_never_run_and_a_suite_is_written_without_providers():
    config = """
        prompts: ["file://code.py:prompt", "Say {{ word }}"]
        providers: [echo, "file://code.py", "exec: python code.py", "bedrock:some.model"]
        extensions: ["file://code.py:hook"]
        tests:
          - file://code.py:tests
          - vars: {word: "file://code.py"}
          - vars: {word: "file://../outside.txt"}
          - vars: {word: hello}
            threshold: 0.5
            options: {transform: output.trim()}
            assert:
              - {type: python, value: "file://code.py"}
              - {type: levenshtein, value: hi}
              - {type: is-refusal}
              - {type: contains, value: hello}
    """
    Path("outside.txt").write_text("private")
    result = imported(config, **{"code.py": "import pathlib; pathlib.Path('ran').touch()"})
    named = (
        "code.py:prompt echo exec: bedrock extensions code.py:tests outside.txt threshold transform python levenshtein"
    )
    for word in [*named.split(), "is-refusal"]:
        assert word in repr(result)
        assert word in result.suite.read_text("utf-8")
    assert "No provider was carried over" in repr(result)
    assert run(result).scores["score"].tolist() == [1]
    assert not list(Path().rglob("ran"))


def test_a_compatible_provider_keeps_its_address_and_never_its_key(server, monkeypatch):
    providers = [
        {"id": "openai:chat:a", "config": {"apiBaseUrl": server.url, "apiKey": "{{ env.GATEWAY_KEY }}"}},
        {"id": "openai:chat:b", "label": "Other", "config": {"apiBaseUrl": server.url, "apiKey": "written-key"}},
    ]
    result = imported(json.dumps({"prompts": ["Hi"], "providers": providers, "tests": [{"vars": {}}]}))
    assert "written-key" not in repr(result) + "".join(path.read_text() for path in Path("out").rglob("*.*"))
    monkeypatch.setenv("GATEWAY_KEY", "gateway-key")
    assert ek.Suite.from_yaml(result.suite).run().outputs["variant"].tolist() == ["a", "other"]
    assert server.to("a")[0].headers["authorization"] == "Bearer gateway-key"


def test_nothing_is_overwritten_and_a_wrong_file_is_refused():
    result = imported("prompts: [Hi]")
    result.suite.write_text("mine")
    with pytest.raises(ek.EvalkitError, match=r"suite.yaml is in the way"):
        import_promptfoo("pf", "out")
    assert result.suite.read_text() == "mine"
    with pytest.raises(ek.EvalkitError, match="is not a promptfoo config"):
        import_promptfoo(result.suite, "other")
    with pytest.raises(ek.EvalkitError, match="no code is run"):
        import_promptfoo("promptfooconfig.js", "other")


DIGITS = list("0123456789")


@pytest.mark.parametrize(
    "config",
    [
        {"tests": [{"vars": dict.fromkeys("abcdefghij", DIGITS)}]},
        {"tests": [{"vars": dict.fromkeys("abcd", DIGITS)}] * 11},
        {"prompts": ["Hi"], "scenarios": [{"config": [{"vars": {"a": 1}}] * 400, "tests": [{"vars": {"b": 1}}] * 400}]},
    ],
)
def test_a_config_past_the_limit_is_refused_whole(config):
    Path("config.json").write_text(json.dumps(config))
    assert "limit of 100,000 cases" in cli("import", "promptfoo", "config.json", "-o", "out", exits=2).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["chat.txt", "chat.yaml"])
@pytest.mark.parametrize("content", ["{{ word }}", '"{{ word }}"', "|-\n    {% if word %}{{word}}{% endif %}"])
def test_yaml_messages_in_a_prompt_file_are_sent_as_messages(name, content):
    messages = f"- role: system\n  content: Be brief.\n- role: user\n  content: {content}\n"
    result = imported(f"prompts: [file://{name}]\ntests: [vars: {{word: 'a: b'}}]", **{name: messages})
    sent = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "a: b"}]
    assert ek.Suite.from_yaml(result.suite).preview() == {"chat": sent}


@pytest.mark.parametrize("others", [[], ["Read {{ text }}"]])
@pytest.mark.parametrize("faulty", ["Read this {kind}: {text}", "Read {{ text }", "- role: user\n  content: a: b"])
def test_a_fault_in_a_prompt_is_listed_and_drops_no_test(faulty, others):
    tests = [{"vars": {"kind": "note", "text": text}} for text in "abc"]
    result = imported(json.dumps({"prompts": [faulty, *others], "tests": tests}))
    suite = ek.Suite.from_yaml(result.suite)
    assert list(suite.cases["text"]) == ["a", "b", "c"]
    assert [line.partition(":")[0] for line in result.lost] == ["the prompt 'prompt-1'"]
    assert list(suite.preview()) == ["prompt-2" if others else "prompt"]
