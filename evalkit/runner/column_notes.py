"""What the user is told about the columns before any call. Nothing here changes a case."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.opened import Opened
from evalkit.core.spec import Spec
from evalkit.core.templates import variables
from evalkit.core.text import fold, some
from evalkit.data.cases import Dataset
from evalkit.data.headers import OWN_COLUMNS, is_named, spelling
from evalkit.data.nested import has_content, key_paths, structured
from evalkit.runner.suite_file import SuiteFile
from evalkit.scorers.checks import Checks
from evalkit.scorers.judge import RubricJudge
from evalkit.scorers.scorer import Scorer
from evalkit.variants.column import Column
from evalkit.variants.conversations.simulated_user import SimulatedUser
from evalkit.variants.function import Function
from evalkit.variants.prompt import Prompt
from evalkit.variants.variant import Variant

# What evalkit writes into the golden sets that it makes, by the column that shows such a set.
_WRITTEN_COLUMNS = {"logged_output": ("count", "logged_tool_calls"), "tests_line": ("verified", "source")}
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


def check_guesses(dataset: Dataset, variants: Mapping[str, Spec]) -> None:
    """Refuse a guess that a variant speaks against: with `Translate into {{ target }}`, `target` is no reference."""
    for spec in _within(*variants.values()):
        if isinstance(spec, Column):
            names, parts = {spec.column}, ["expected"]
        elif isinstance(spec, Prompt):  # Without a `user` template, the context would be sent a second time.
            names, parts = spec.variables(), ["expected"] if spec.user else ["expected", "context"]
        else:
            continue
        for part in parts:
            if used := dataset.guessed.get(part, set()).intersection(map(fold, names)):
                raise EvalkitError(
                    f"a variant uses '{min(used)}', which by its name is also each case's {part}. If it is not, "
                    f"write cases: {{path: ..., columns: {{{part}: null}}}}. If it is, put '{min(used)}' for null."
                )


def column_notes(
    dataset: Dataset,
    suite: SuiteFile,
    variants: Mapping[str, Variant],
    scorers: Mapping[str, Scorer],
    user: SimulatedUser | None,
) -> str:
    """How the columns were read, which of them go unused, and what looks like a mistake."""
    parts: dict[str, Spec] = {f"variants.{name}": variant for name, variant in variants.items()}
    parts |= {f"scorers.{name}": scorer for name, scorer in scorers.items()}
    if user:
        parts["simulated_user"] = user
    judges = [name for name, scorer in scorers.items() if any(isinstance(spec, RubricJudge) for spec in scorer.walk())]
    specs = _within(*parts.values())
    used = _used_columns(specs, suite, dataset.cases)
    unused = [label for label, names in dataset.others.items() if not names & used]

    line = f"Columns: {dataset.describe_parts() or 'none has a standard name'}."
    if unused:
        has_own_code = any(
            isinstance(spec, Function) or (isinstance(spec, Scorer) and spec.own_code()) for spec in specs
        )
        proviso = ", unless your own code reads them" if has_own_code else ""
        line += f" No prompt or scorer uses{proviso}: {some(unused, _MOST_NAMES)}."
    warnings = [
        *_unused_references(dataset, unused, judges),
        *_leaks(dataset, [spec for spec in specs if isinstance(spec, Prompt)]),
        *_placeholders(dataset.cases, parts),
    ]
    return "\n".join([line, *dataset.notes, *(f"Warning: {warning}" for warning in warnings)])


def _within(*parts: Spec) -> list[Spec]:
    return [spec for part in parts for spec in part.walk()]


def _templates(spec: Spec) -> list[tuple[str, str]]:
    """Each template, with its key."""
    keys = spec.template_keys if isinstance(spec, Prompt | Scorer | SimulatedUser) else ()
    return [(key, text) for key in keys for text in _texts(getattr(spec, key))]


def _texts(setting: object) -> list[str]:
    if isinstance(setting, dict | list):
        return [text for item in (setting.values() if isinstance(setting, dict) else setting) for text in _texts(item)]
    return [setting] if isinstance(setting, str) else []


def _used_columns(specs: list[Spec], suite: SuiteFile, cases: list[Case]) -> set[str]:
    names = {*OWN_COLUMNS, suite.cluster or "", "goal" if suite.simulated_user else ""}
    for condition in (suite.holdout, *(rule.critical for rule in suite.gate)):
        names.update(condition if isinstance(condition, Mapping) else ())
    for sign, written in _WRITTEN_COLUMNS.items():
        if sign in cases[0]:
            names |= {sign, *written}
    checks = []
    for spec in specs:
        with suppress(EvalkitError):  # The rehearsal reports a bad check.
            checks += [check for case in cases for check in spec.checks_of(case)] if isinstance(spec, Checks) else []
    for spec in (*specs, *checks):
        names.update(column for _, template in _templates(spec) for column in variables(template))
        if isinstance(spec, Scorer):
            names.update(spec.columns_read())
        elif isinstance(spec, Column):
            names.add(spec.column)
    return set(map(fold, names))


def _unused_references(dataset: Dataset, unused: list[str], judges: list[str]) -> Iterator[str]:
    """Columns that nothing reads, and that may say what a right answer is."""
    suspects = [label for label in unused if not is_named(label, "bookkeeping") and not label.startswith("__")]
    suspects.sort(key=lambda label: not _LIKE_A_REFERENCE.search(label))
    if judges and suspects and not any(has_content(case["expected"]) for case in dataset.cases):
        yield (
            f"the judge ({some(judges)}) gets no reference answer. If one is in {some(suspects)}, "
            f"name its column: cases: {{path: ..., columns: {{expected: {suspects[0]}}}}}."
        )
    # Beside a column such as `gold` or `true_answer`, `answer` is likely to be a model's.
    rivals = list(filter(_is_surely_a_reference, unused))
    if rivals and fold(dataset.parts.get("expected", "")) == "answer":
        yield (
            f"'{dataset.parts['expected']}' is used as the expected answer. If it is a model's reply, "
            f"name the right column: cases: {{path: ..., columns: {{expected: {rivals[0]}}}}}."
        )
    if assertions := [label for label in unused if label.startswith("__expected")]:
        yield (
            f"promptfoo's assertions in {some(assertions)} are not checked. "
            "To keep them, run `evalkit import promptfoo` on the config that names this file."
        )


def _sent_whole(prompt: Prompt) -> set[str]:
    """The columns that the model gets with all that they hold."""
    printed = {name for template in prompt.templates() for name in _PRINTED_WHOLE.findall(template)}
    printed &= prompt.variables()
    return printed if prompt.user else printed | {"input"}


def _leaks(dataset: Dataset, prompts: list[Prompt]) -> Iterator[str]:
    """Where a model is sent the expected answer, or a member of an object that is named like one."""
    reference = fold(dataset.parts.get("expected", ""))
    leaks = []
    for name in sorted({name for prompt in prompts for name in _sent_whole(prompt)} - {"expected"}):
        label = dataset.parts.get(name, name)
        if fold(label) == reference:
            leaks.append(label)
        header = label.partition(".")[0] if isinstance(dataset.cases[0].get(name), Opened) else label
        senders = [prompt for prompt in prompts if name in _sent_whole(prompt)]
        cells = (prompt.sees(case).get(name) for prompt in senders for case in dataset.cases)
        objects = (structured(cell) for cell in cells if not isinstance(cell, Opened))
        for path in sorted({path for members in objects for path in key_paths(members)}):
            member = ".".join([header, *path])
            if is_named(path[-1], "expected", "facts") or _is_surely_a_reference(path[-1]) or fold(member) == reference:
                leaks.append(member)
    if leaks:
        yield (
            f"the model is sent {some(leaks)}, which may be the reference answer. "
            "If so, write a `user` template that names only what the model should see."
        )


def _is_surely_a_reference(name: str) -> bool:
    return bool(_SURELY_A_REFERENCE.fullmatch(spelling(name)))


def _placeholders(cases: list[Case], parts: Mapping[str, Spec]) -> Iterator[str]:
    """Placeholders in another tool's syntax that name a column. Any other braces are plain text."""
    templates = [(place, *each) for place, part in parts.items() for spec in part.walk() for each in _templates(spec)]
    for place, key, text in dict.fromkeys(templates):
        matches = _PLACEHOLDER.finditer(_JINJA.sub("\n", text))
        for placeholder, path in {match[0]: match[match.lastindex or 0] for match in matches}.items():
            column, dot, members = path.partition(".")
            if any(case.get(column) is not None for case in cases):
                name = column if column.isidentifier() else fold(column)
                yield (
                    f"{place}: {key} holds {placeholder}, which is sent as it stands. To fill in that "
                    f"column, write {{{{ {name}{dot}{members} }}}}. If it is meant, put it inside {{% raw %}}."
                )
