"""promptfoo's tests as cases."""

import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.templates import render, variables
from evalkit.core.text import fold
from evalkit.data.files import Row, read_rows
from evalkit.data.files.cells import cell
from evalkit.data.headers import USUAL_HEADERS
from evalkit.workflows.promptfoo.assertions import from_cell, picks_from_call, to_checks
from evalkit.workflows.promptfoo.media import FILES, read_variable, take_files
from evalkit.workflows.promptfoo.source import Keys, Origin, PastLimit, is_file, listed, mapping, read_document

MAX_CASES = 100_000
CHECKS = "checks"
_DOCUMENTS = (".yaml", ".yml", ".json", ".jsonl")
_SPECIAL = {"__expected", "__expected1", "__description"}
Test = tuple[str, Keys]  # Its place, for messages, and its keys.


def read_tests(origin: Origin) -> list[Keys]:
    """A row for each test and combination of its variables."""
    default = origin.default_test
    tests = list(_tests(origin.config.get("tests"), origin))
    tests += _scenarios(origin)
    if not origin.config.get("tests") and not origin.config.get("scenarios"):
        tests = [("the default test", {})]
    readable, count = [], 0
    for place, test in tests:
        with origin.trying(place):
            options = mapping(default.get("options"), "options") | mapping(test.get("options"), "options")
            choices = _choices(_vars(default, origin) | _vars(test, origin), options, origin)
            count += math.prod(map(len, choices.values()))
            _check_count(count, place)
            readable.append((place, test, options, choices))
    rows: list[Keys] = []
    for place, test, options, choices in readable:
        with origin.trying(place):
            for combination in itertools.product(*choices.values()):
                values = dict(zip(choices, combination, strict=True))
                row = {"case_id": f"test-{len(rows) + 1}"} | _row(values, test, origin, place)
                case = as_case(row, place)
                shared = None if options.get("disableDefaultAsserts") else default.get("assert")
                checks = to_checks(shared, case, origin, "defaultTest", options.get("transform"))
                checks += to_checks(test.get("assert"), case, origin, place, options.get("transform"))
                rows.append(row | {CHECKS: _without_implied(checks)})
            lose_test_keys(test, origin, place, "")
    return rows


def _without_implied(checks: list[Keys]) -> list[Keys]:
    """promptfoo's `is-json` holds for any tool call. Here it would test the text beside the call, and fail."""
    needs_call = any(check["type"] == "tool_call" and not check.get("negate") for check in checks)
    return [check for check in checks if not (needs_call and check == {"type": "json"})]


def lose_test_keys(test: Keys, origin: Origin, place: str, options: str) -> None:
    origin.lose_keys(place, test, "description vars assert metadata options threshold")
    given = mapping(test.get("options"), "options")
    origin.lose_keys(place, given, f"disableDefaultAsserts disableVarExpansion transform {options}")
    if given.get("transform") and not picks_from_call(given["transform"], origin.tool_schemas):
        origin.lose(place, "the transform, which is code (checks see the answer as it came)")
    if test.get("threshold") is not None:
        origin.lose(place, "the threshold on the weighted score (here every check must pass)")


def as_case(row: Keys, place: str) -> Case:
    case = Case(dict.fromkeys(USUAL_HEADERS) | row)
    case.place = place
    return case


def _tests(entries: Any, origin: Origin) -> Iterator[Test]:
    for number, entry in enumerate(listed(entries), 1):
        with origin.trying(f"test {number}"):
            reference = entry.get("path") if isinstance(entry, dict) and "path" in entry else entry
            if not isinstance(reference, str):
                yield f"test {number}", mapping(origin.load(entry), "a test")
                continue
            for path in origin.paths(reference, anywhere=True):
                with origin.trying(path.name):
                    yield from _file_tests(path, origin)


def _file_tests(path: Path, origin: Origin) -> Iterator[Test]:
    if path.suffix.lower() not in _DOCUMENTS:
        for row in read_rows(path, _SPECIAL | set(map(fold, origin.used))):
            yield path.name + row.place.removeprefix(str(path)), _row_test(row)
        return
    for number, test in enumerate(listed(read_document(path)), 1):
        place = f"{path.name}, test {number}"
        with origin.trying(place):
            test = mapping(test, "a test")
            test = test if test.keys() & {"vars", "assert", "description"} else {"vars": test}
            yield place, test | {"vars": [_beside(part, path, origin) for part in listed(test.get("vars"))]}


def _beside(part: Any, test_file: Path, origin: Origin) -> Any:
    """A file of variables is looked for beside the test file that names it, and then beside the config."""
    if not isinstance(part, str):
        return part
    reference = os.path.relpath(test_file.parent / part.removeprefix("file://"), origin.folder)
    try:
        origin.paths(reference)
    except EvalkitError:
        return part
    return reference


def _row_test(row: Row) -> Keys:
    test: Keys = {"vars": {}, "metadata": {}, "assert": []}
    for name, text in row.cells.items():
        if not name.startswith("__"):
            test["vars"][name] = text
        elif not text.strip():
            continue
        elif name.lower().startswith("__expected"):
            threshold = row.cells.get(f"__config:{name}:threshold") or row.cells.get("__config:__expected:threshold")
            test["assert"].append(from_cell(text) | ({"threshold": threshold} if threshold else {}))
        elif name.startswith("__metadata:"):
            items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", text)]
            test["metadata"][name.removeprefix("__metadata:").removesuffix("[]")] = items if "[]" in name else text
        elif not re.fullmatch(r"__config:__expected\d*:threshold", name):
            test[name.removeprefix("__")] = text
    return test


def _scenarios(origin: Origin) -> Iterator[Test]:
    for number, entry in enumerate(listed(origin.config.get("scenarios")), 1):
        with origin.trying(f"scenario {number}"):
            for scenario in listed(origin.load(entry)):
                scenario = mapping(scenario, "a scenario")
                tests = list(_tests(scenario.get("tests") or [{}], origin))
                settings = list(_tests(scenario.get("config") or [{}], origin))
                _check_count(len(tests) * len(settings), f"scenario {number}")
                for (_, shared), (place, test) in itertools.product(settings, tests):
                    merged: Keys = {
                        "vars": _vars(shared, origin) | _vars(test, origin),
                        "assert": [*listed(shared.get("assert")), *listed(test.get("assert"))],
                    }
                    for key in ("metadata", "options"):
                        merged[key] = mapping(shared.get(key), key) | mapping(test.get(key), key)
                    yield f"scenario {number}, {place}", shared | test | merged


def _vars(test: Keys, origin: Origin) -> Keys:
    values: Keys = {}
    for part in listed(test.get("vars")):
        loaded = origin.load(f"file://{part.removeprefix('file://')}" if isinstance(part, str) else part)
        for variables_of_one_file in listed(loaded):
            values |= mapping(variables_of_one_file, "vars")
    return values


def _choices(given: Keys, options: Keys, origin: Origin) -> dict[str, list[Any]]:
    """Each variable's values. A test is run with every combination of them."""
    choices = {}
    expands = not options.get("disableVarExpansion")
    for name, value in given.items():
        if is_file(value) and expands:
            choices[name] = [read_variable(path) for path in origin.paths(value)]
        else:
            several = expands and isinstance(value, list) and value and isinstance(value[0], str)
            choices[name] = [_load(item, origin) for item in (value if several else [value])]
    return choices


def _check_count(cases: int, place: str) -> None:
    if cases > MAX_CASES:
        raise PastLimit(
            f"{place} takes the config past the limit of {MAX_CASES:,} cases, so nothing was written. "
            "Split the config, or set disableVarExpansion where a list is one value."
        )


def _load(value: Any, origin: Origin) -> Any:
    if not is_file(value):
        return origin.load_nested(value)
    loaded = [read_variable(path) for path in origin.paths(value)]
    if len(loaded) > 1 and any(isinstance(item, Path) for item in loaded):
        raise EvalkitError(f"{value} names several images or PDFs for one variable")
    return loaded[0] if len(loaded) == 1 else loaded


def _row(values: Keys, test: Keys, origin: Origin, place: str) -> Keys:
    values = take_files(values, origin)
    row = {name: cell(value) for name, value in values.items()}
    for name, value in values.items():
        origin.typed[name] = origin.typed.get(name, True) and isinstance(value, int | float | None)
    if taken := next((name for name in row if fold(name) in (CHECKS, "case_id")), None):
        raise EvalkitError(f"the test, as evalkit has its own use for a variable named '{taken}'; rename it")
    if len(set(map(fold, row))) < len(row):
        raise EvalkitError("the test, as two of its variables differ only in letter case; rename one")
    for name, value in list(row.items()):
        if isinstance(value, str) and "{{" in value and variables(value) and variables(value) <= row.keys() - {name}:
            row[name] = render(value, as_case(row, place), f"the variable '{name}'")
    names = set(map(fold, row))
    for name in sorted(origin.used):
        if fold(name) not in names or row.get(name, "") is None:
            row[name] = ""
            origin.notes.append(f"Some tests lack the variable '{name}'. As in promptfoo, it is empty there.")
    metadata = mapping(origin.default_test.get("metadata"), "metadata") | mapping(test.get("metadata"), "metadata")
    if test.get("description"):
        metadata["description"] = test["description"]
    names = {*map(fold, row), CHECKS, FILES, "rubric", *USUAL_HEADERS, *itertools.chain(*USUAL_HEADERS.values())}
    return row | {f"metadata_{name}" if fold(name) in names else name: value for name, value in metadata.items()}
