"""What a suite does with each column, and what its user is told about that before any call."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from evalkit.core.case import Case
from evalkit.core.templates import variables
from evalkit.core.text import fold, some
from evalkit.data.cases import Dataset
from evalkit.data.headers import case_spellings, spelling
from evalkit.data.nested import has_content, key_paths, structured
from evalkit.data.roles import Uses
from evalkit.runner.suite_file import SuiteFile
from evalkit.scorers import BuiltInScorer
from evalkit.variants import BuiltInVariant

_OWN_COLUMNS = "critical files turns tool_results"  # evalkit reads these itself.
# What evalkit writes into the golden sets that it makes, by the column that shows such a set.
_WRITTEN_COLUMNS = {"logged_output": "count logged_tool_calls", "tests_line": "verified source"}
_JUDGES = ("judge", "pairwise")
_SENT = ("system", "user", "content", "rubric", "goal")  # The keys whose templates go to a model.
_MOST_NAMES = 30
_LIKE_A_REFERENCE = re.compile(r"(?i)answer|expect|gold|truth|solution|reference|label|output")
_SURELY_A_REFERENCE = re.compile(
    r"(?:gold|golden|true|correct|right|expected)(?:answers?|labels?|outputs?|responses?)|gold|truth"
)

_JINJA = re.compile(r"(?s)\{%-?\s*raw\b.*?(?:endraw|\Z)|\{\{.*?(?:\}\}|\Z)|\{%.*?(?:%\}|\Z)|\{#.*?(?:#\}|\Z)")
_PRINTED_WHOLE = re.compile(r"\{\{-?\s*+(\w++)\s*+(?:-?\}\}|\|\s*+(?:tojson|dump|string|trim|safe)\b)")
_NAME = r"([^\W\d][\w.-]{0,80}(?: \w{1,40}){0,3}?)"
_PLACEHOLDER = re.compile(
    "|".join(
        [
            rf"\$?\{{ ?\$?{_NAME}(?:![rsa])?(?::[<>^,.\d]+[a-z%]?)? ?\}}",  # {plan}, ${plan}, {$PLAN}, {price:.2f}
            r"\$([^\W\d]\w*)",
            rf"%\({_NAME}\)[sdf]",
            rf"\[\[ ?{_NAME} ?\]\]",
            rf"<< ?{_NAME} ?>>",
        ]
    )
)


class _Setting(NamedTuple):
    """One piece of text among a suite's keys."""

    place: str  # Such as variants.v1.
    key: str
    text: str


def _settings(place: str, key: str, value: Any) -> Iterator[_Setting]:
    if isinstance(value, str):
        yield _Setting(place, key, value)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            if key in ("when", "where", "route", "holdout", "critical"):  # The keys of a condition are columns.
                yield _Setting(place, "condition", str(name))
            yield from _settings(place, str(name), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _settings(place, key, item)


class ColumnUse:
    """Reads the suite's own description, so that a new kind of variant or scorer needs nothing here."""

    def __init__(
        self, suite: SuiteFile, variants: Mapping[str, BuiltInVariant], scorers: Mapping[str, BuiltInScorer]
    ) -> None:
        parts: dict[str, Any] = {f"variants.{name}": variant.describe() for name, variant in variants.items()}
        parts |= {f"scorers.{name}": scorer.describe() for name, scorer in scorers.items()}
        parts["suite"] = suite.model_copy(update=dict.fromkeys(("cases", "models", "variants", "scorers"))).describe()
        self._has_simulated_user = suite.simulated_user is not None
        self._default_columns = {column for scorer in scorers.values() for column in scorer.default_columns()}
        self._settings = [setting for place, keys in parts.items() for setting in _settings(place, "", keys)]

    def _places(self, key: str, *texts: str) -> list[str]:
        return list(dict.fromkeys(place for place, name, text in self._settings if name == key and text in texts))

    def _code_places(self) -> list[str]:
        """The variants and scorers that are the user's own functions or classes."""
        return [place for place, key, text in self._settings if key == "function" or (key == "type" and ":" in text)]

    def uses(self) -> Uses:
        used_by_name, whole = set(), set()
        for place, key, text in self._settings:
            names = variables(text) if "{" in text else set()
            whole |= {name for name in names if _is_looked_into(name, text)}
            if key in _SENT:
                used_by_name |= names
            elif key == "column" and place.startswith("variants."):
                used_by_name.add(text)
        for place in self._code_places():
            whole |= {"input", "expected"} if place.startswith("variants.") else {"expected"}
        # A judge of the whole suite needs its reference, even where a case's checks use that column too.
        check_columns = [] if self._places("type", *_JUDGES) else self._check_columns()
        return Uses(
            used_by_name=frozenset(map(fold, used_by_name)),
            whole=frozenset(map(fold, whole)),
            check_columns=frozenset(map(fold, check_columns)),
            expects_object=bool(self._places("type", "fields")),
        )

    def _check_columns(self) -> list[str]:
        places = self._places("type", "checks")
        return [text for place, key, text in self._settings if key == "column" and place in places]

    def _used(self, cases: list[Case]) -> set[str]:
        settings = list(self._settings)
        for column in self._check_columns():
            settings += [setting for case in cases for setting in _settings("", "", structured(case.get(column)))]
        used = set(_OWN_COLUMNS.split()) | self._default_columns
        for sign, written in _WRITTEN_COLUMNS.items():
            used |= {sign, *written.split()} if sign in cases[0] else set()
        if self._has_simulated_user:
            used.add("goal")
        for _, key, text in set(settings):
            used |= variables(text) if "{" in text else set()
            if key in ("column", "condition", "cluster"):
                used.add(text)
            elif key == "type" and text in _JUDGES:
                used.add("rubric")
        return set(map(fold, used))

    def notes(self, dataset: Dataset) -> str:
        used = self._used(dataset.cases)
        unused = [label for label, names in dataset.others.items() if not names & used]
        line = f"Columns: {dataset.describe_parts() or 'none has a standard name'}."
        if unused:
            proviso = ", unless your own code reads them" if self._code_places() else ""
            line += f" No prompt or scorer uses{proviso}: {some(unused, _MOST_NAMES)}."
        warnings = [*self._missing_reference(dataset, unused), *self._leaks(dataset)]
        warnings += _better_reference(dataset, unused)
        warnings += self._placeholders(dataset.cases)
        if assertions := [label for label in unused if label.startswith("__expected")]:
            warnings.append(
                f"Warning: promptfoo's assertions in {some(assertions)} are not checked. "
                "To keep them, run `evalkit import promptfoo` on the config that names this file."
            )
        return "\n".join([line, *dataset.notes, *warnings])

    def _sent_whole(self) -> set[str]:
        """The columns that some variant's model gets with all that they hold."""
        settings = [setting for setting in self._settings if setting.place.startswith("variants.")]
        templates = [setting for setting in settings if setting.key in _SENT]
        names = {name for _, _, text in templates for name in _PRINTED_WHOLE.findall(text) if name in variables(text)}
        with_model = {place for place, key, _ in settings if key == "model"}
        with_own_user = {place for place, key, _ in templates if key == "user"}
        return names | ({"input"} if with_model - with_own_user else set())

    def _leaks(self, dataset: Dataset) -> Iterator[str]:
        """Where a model is sent the expected answer, or a member of an object that is named like one."""
        reference = fold(dataset.parts.get("expected", ""))
        leaks = []
        for name in sorted(self._sent_whole() - {"expected"}):
            label = dataset.parts.get(name, name)
            paths = {path for case in dataset.cases for path in key_paths(structured(case.get(name)))}
            leaks += [label] if fold(label) == reference else []
            for path in sorted(paths):
                member = ".".join([label, *path])
                if _is_named_like_a_reference(path[-1]) or fold(member) == reference:
                    leaks.append(member)
        if leaks:
            yield (
                f"Warning: the model is sent {some(leaks)}, which may be the reference answer. "
                "If so, write a `user` template that names only what the model should see."
            )

    def _missing_reference(self, dataset: Dataset, unused: list[str]) -> Iterator[str]:
        judges = [place.removeprefix("scorers.") for place in self._places("type", *_JUDGES)]
        suspects = [label for label in unused if spelling(label) not in case_spellings("bookkeeping")]
        suspects = [label for label in suspects if not label.startswith("__")]  # promptfoo's own columns.
        suspects.sort(key=lambda label: not _LIKE_A_REFERENCE.search(label))
        if judges and suspects and not any(has_content(case["expected"]) for case in dataset.cases):
            yield (
                f"Warning: the judge ({some(judges)}) gets no reference answer. If one is in {some(suspects)}, "
                f"name its column: cases: {{path: ..., columns: {{expected: {suspects[0]}}}}}."
            )

    def _placeholders(self, cases: list[Case]) -> Iterator[str]:
        """Placeholders in another tool's syntax that name a column. Any other braces are plain text."""
        for place, key, text in dict.fromkeys(self._settings):
            matches = _PLACEHOLDER.finditer(_JINJA.sub("\n", text)) if key in (*_SENT, "value") else ()
            for placeholder, path in {match[0]: match[match.lastindex or 0] for match in matches}.items():
                column, dot, members = path.partition(".")
                if any(case.get(column) is not None for case in cases):
                    name = column if column.isidentifier() else fold(column)
                    yield (
                        f"Warning: {place}: {key} holds {placeholder}, which is sent as it stands. To fill in that "
                        f"column, write {{{{ {name}{dot}{members} }}}}. If it is meant, put it inside {{% raw %}}."
                    )


def _is_named_like_a_reference(name: str) -> bool:
    return spelling(name) in case_spellings("expected", "facts") or bool(_SURELY_A_REFERENCE.fullmatch(spelling(name)))


def _better_reference(dataset: Dataset, unused: list[str]) -> Iterator[str]:
    """Beside a column such as `gold` or `true_answer`, `answer` is likely to be a model's."""
    rivals = [label for label in unused if _SURELY_A_REFERENCE.fullmatch(spelling(label))]
    if rivals and fold(dataset.parts.get("expected", "")) == "answer":
        yield (
            f"Warning: '{dataset.parts['expected']}' is used as the expected answer. If it is a model's reply, "
            f"name the right column: cases: {{path: ..., columns: {{expected: {rivals[0]}}}}}."
        )


def _is_looked_into(name: str, template: str) -> bool:
    """Whether the template does more with a variable than print it."""
    return any(
        re.search(rf"\b{re.escape(name)}\b", tag) and tag.strip("{}- \t\n") != name for tag in _JINJA.findall(template)
    )
