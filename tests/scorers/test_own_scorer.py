"""A scorer of the user's own: a class with one method, or a function that returns several scores."""

import json
from pathlib import Path

import pytest

import evalkit as ek

from helpers import cli, kinds, logged, suite, write_suite


class Has(ek.Scorer):
    word: str = "a"

    def score(self, case, answer):
        return ek.Score(self.word in answer.output, f"Looked for {self.word}.", {"length": len(answer.output)})


def by_name(run):
    return {name: rows["score"].fillna(-1).tolist() for name, rows in run.scores.groupby("scorer", sort=False)}


def test_a_class_with_one_method_scores_and_its_settings_are_stored():
    run = logged(["a", "b"], {"a": Has, "b": Has(word="b", when={"case_id": "c1"})})
    assert by_name(run) == {"a": [1, 0], "b": [-1, 1]}
    assert run.scores["reason"][0] == "Looked for a."
    assert json.loads(run.scores["detail"][0]) == {"length": 1}
    stored = json.loads((run.folder / "run.json").read_text())["suite"]["scorers"]["b"]
    assert stored["function"].endswith(":Has") and stored["settings"]["word"] == "b"


def test_the_class_may_be_async_and_have_constants_and_an_init():
    class Longer(ek.Scorer):
        scale = (0, 5)
        pass_at = 2

        def __init__(self, extra):
            self.extra = extra
            super().__init__(failed_answers="score")
            self.api_key = "not-for-the-run-folder"

        async def score(self, case, output):
            return len(output) + self.extra

    run = logged(["a", "abcdef"], {"n": Longer(1)})
    assert by_name(run) == {"n": [2, -1]}
    assert kinds(run.scores) == [None, "scorer_invalid"]
    text = (run.folder / "run.json").read_text()
    assert json.loads(text)["scales"]["n"]["pass_at"] == 2
    assert "not-for-the-run-folder" not in text


def test_an_init_may_set_a_required_setting_without_calling_ours():
    class Is(ek.Scorer):
        word: str

        def __init__(self, word):
            self.word = word

        def score(self, case, answer):
            return answer.output == self.word

    assert by_name(logged(["a", "b"], {"is": Is("a")})) == {"is": [1, 0]}


def test_the_users_own_instance_runs_and_its_settings_may_have_ordinary_names():
    class Mentions(ek.Scorer):
        names: tuple[str, ...] = ("a",)
        kind: str = "person"
        parts: int = 1
        bounds: str = "word"
        words_file: str = "not read by evalkit"

        def score(self, case, answer):
            self.last_seen = answer.output
            return answer.output in self.names

    scorer = Mentions()
    assert by_name(logged(["a"], {"m": scorer})) == {"m": [1]}
    assert scorer.last_seen == "a"


def test_a_subclass_of_a_built_in_with_several_scores_may_give_one():
    class Recall(ek.Retrieval):
        def score(self, case, answer):
            return 0.5

    assert by_name(logged(["a"], {"found": Recall()})) == {"found": [0.5]}


def test_a_scorers_method_is_stored_with_its_settings():
    run = logged(["a"], {"has": Has(word="refund").score})
    assert '"word": "refund"' in (run.folder / "run.json").read_text()


def test_a_suite_file_names_the_class_beside_it():
    Path("project").mkdir()
    Path("project/tone_checks.py").write_text(
        "import evalkit as ek\n"
        "class Tone(ek.Scorer):\n"
        "    points: int = 0\n"
        "    def score(self, case, answer): return self.points\n"
    )
    write_suite(2, "project/suite.yaml", scorers={"tone": {"type": "tone_checks:Tone", "points": 3}})
    cli("run", "project/suite.yaml", "--out", "out")
    assert by_name(ek.load("out")) == {"tone": [3, 3, 3, 3]}


class Misnamed(ek.Scorer):
    def evaluate(self, case, answer):
        return 1


class Greedy(ek.Scorer):
    def score(self, case, answer, extra):
        return 1


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        (Misnamed, r"Misnamed needs a method score\(self, case, answer\)"),
        (Greedy(), r"takes \(case, answer, extra\)"),
        (lambda text: 1, r"takes \(text\)"),
        ({"type": f"{__name__}:Has", "wrod": "x"}, "Did you mean 'word'"),
        ({"type": f"{__name__}:Absent"}, "cannot load"),
        ({"type": "pathlib:Path"}, "not a subclass of evalkit.Scorer"),
    ],
)
def test_an_unusable_scorer_is_refused_before_any_call(server, scorer, message):
    with pytest.raises(ek.EvalkitError, match=f"scorers.mine: .*{message}"):
        suite(scorers={"mine": scorer}).run()
    assert not server.requests


def test_a_dict_gives_a_score_for_each_key():
    def shape(case, output):
        if output == "crash":
            raise ValueError
        return 1 if output == "bare" else {"short": len(output) < 2} | ({"x": (1, "An x.")} if "x" in output else {})

    run = logged(["a", "xx", "", "crash", "bare"], {"shape": shape})
    assert by_name(run) == {"shape.short": [1, 0, 0, -1, -1], "shape.x": [-1, 1, 0, -1, -1]}
    rows = run.scores[run.scores["scorer"] == "shape.x"]
    assert rows["status"].tolist() == ["not_applicable", "ok", "ok", "error", "error"]
    assert kinds(rows)[3:] == ["function_error", "scorer_invalid"]


def test_a_gate_may_name_one_key_of_the_dict():
    scorers = {"shape": lambda case, output: {"good": 1, "bad": 0}}
    assert suite(scorers=scorers, gate={"scorer": "shape.bad", "min_mean": 0.5}).run().exit_code == 1
    with pytest.raises(ek.EvalkitError, match=r"shape\.bda"):
        suite(scorers=scorers, gate={"scorer": "shape.bda", "min_mean": 0.5}).run()


def test_a_parameter_named_answer_gets_the_whole_answer():
    answers = []

    def keep(case, output, answer):
        answers.append(answer)
        return output == answer.output

    cases = [{"input": "Hi", "context": "A passage."}]
    run = suite(cases=cases, variants={"v": {"model": "bot", "system": "one"}}, scorers={"s": keep}).run()
    [answer] = answers
    assert type(answer) is ek.Answer and by_name(run) == {"s": [1]}
    assert [message["role"] for message in answer.transcript] == ["system", "user", "assistant"]
    assert answer.transcript[-1]["content"] == answer.output
    assert (answer.context, answer.tool_calls) == ("A passage.", None)


def test_a_second_parameter_named_answer_is_an_answer():
    scorers = {
        "text": lambda case, text: text == "a",
        "whole": lambda case, answer: type(answer) is ek.Answer and answer.output == "a",
        "alone": lambda answer: answer.output == "a",
    }
    assert by_name(logged(["a", "b"], scorers)) == {"text": [1, 0], "whole": [1, 0], "alone": [1, 0]}
