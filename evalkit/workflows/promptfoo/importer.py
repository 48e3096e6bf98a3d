"""A promptfoo configuration as a suite: its prompts times its providers are the variants, its tests the cases."""

import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from keyword import iskeyword
from pathlib import Path
from typing import Any

from evalkit.core.case import Case, conversation
from evalkit.core.errors import EvalkitError
from evalkit.core.templates import render
from evalkit.core.text import fold, plural
from evalkit.data.nested import structured
from evalkit.data.storage import write_file
from evalkit.models import Forecast
from evalkit.runner.plan import resolve
from evalkit.runner.session import Options
from evalkit.runner.suite_file import SuiteFile
from evalkit.runner.units import Unit, unit_job
from evalkit.workflows.promptfoo.assertions import argument_schemas
from evalkit.workflows.promptfoo.cases import CHECKS, as_case, lose_test_keys, read_tests
from evalkit.workflows.promptfoo.media import FILES
from evalkit.workflows.promptfoo.providers import Provider, read_providers
from evalkit.workflows.promptfoo.source import Keys, Origin, mapping, read_document
from evalkit.workflows.promptfoo.suite_keys import assemble
from evalkit.workflows.promptfoo.templates import STAND_IN, Template, read_templates

_CARRIED = (
    "description prompts providers targets tests scenarios defaultTest assertionTemplates evaluateOptions $schema"
)
_EXAMPLE = "example"  # The id of the case that stands in where no test carries over.
_EXAMPLE_PROMPT = "Write your prompt here."


@dataclass(frozen=True, repr=False)
class Imported:
    """`suite` is the file that was written, `lost` what could not be carried over, and `notes` what to check."""

    suite: Path
    summary: str
    lost: list[str]
    notes: list[str]

    def _remarks(self) -> list[str]:
        lines = ["Not carried over:", *(f"- {line}" for line in self.lost)] if self.lost else []
        return lines + (["To check:", *(f"- {line}" for line in self.notes)] if self.notes else [])

    def __repr__(self) -> str:
        whole = "" if self.lost else " Everything was carried over."
        next_step = f"Next: evalkit estimate {self.suite}"
        return "\n".join([f"Wrote {self.suite}: {self.summary}.{whole}", *self._remarks(), next_step])


def import_promptfoo(
    config: str | os.PathLike[str], out: str | os.PathLike[str], *, overwrite: bool = False
) -> Imported:
    """Write OUT/suite.yaml with its cases and prompts. No code from the config is run, and no key is copied."""
    path, folder = Path(config), Path(out)
    origin = _open(path / "promptfooconfig.yaml" if path.is_dir() else path)
    providers = read_providers(origin.config.get("providers") or origin.config.get("targets"), origin)
    if not providers:
        origin.notes.append(f"No provider was carried over, so {STAND_IN} stands in. Set yours under `models`.")
        providers = [Provider("model", {"model": STAND_IN}, [], [])]
    origin.tool_schemas = argument_schemas([tool for provider in providers for tool in provider.tools])
    with origin.trying("defaultTest"):
        default_test = mapping(origin.load(origin.config.get("defaultTest")), "defaultTest")
        lose_test_keys(default_test, origin, "defaultTest", "provider")
        origin.default_test = default_test
    suite, rows, files = _loadable(origin, providers)

    checks = sum(len(row[CHECKS]) for row in rows)
    summary = f"{plural(len(rows), 'case')}, {plural(len(suite['variants']), 'variant')}, {plural(checks, 'check')}"
    result = Imported(folder / "suite.yaml", summary, origin.left_behind(), list(dict.fromkeys(origin.notes)))
    remarks = "".join(f"# {''.join(c if c.isprintable() else ' ' for c in line)}\n" for line in result._remarks())
    files["suite.yaml"] = remarks + files["suite.yaml"]
    for name in [*reversed(files), *origin.copies]:
        if (folder / name).exists() and not overwrite:
            raise EvalkitError(f"{folder / name} is in the way. Choose another --out, or pass --overwrite.")
    _write_folder(folder, files, origin.copies)
    return result


def _loadable(origin: Origin, providers: list[Provider]) -> tuple[Keys, list[Keys], dict[str, str]]:
    """The suite's keys, cases and files. What a dry run refuses is left out, and an example fills any gap."""
    templates = read_templates(origin)
    origin.used = used = {name for template in templates for name in template.variables()} - {"env", "_conversation"}
    rows = read_tests(origin) or _example_rows(used, origin)
    typed = {name for name, is_typed in origin.typed.items() if is_typed}
    templates = _usable([template.with_values(typed) for template in templates], rows, origin)
    templates = templates or _example_templates(rows, origin)
    while True:
        settled_notes = len(origin.notes)
        suite, files = assemble(templates, providers, rows, origin)
        refused = _refused_cases(files, origin.copies)
        if not refused:
            return suite, rows, files
        if rows[0]["case_id"] == _EXAMPLE and str(templates[0].user).startswith(_EXAMPLE_PROMPT):
            raise EvalkitError(f"the imported suite would not load, so nothing was written: {refused[_EXAMPLE]}")
        del origin.notes[settled_notes:]
        for case_id, cause in refused.items():
            origin.lose(case_id, f"the test, which evalkit would refuse ({cause.rstrip('.')})")
        if rows[0]["case_id"] == _EXAMPLE:
            templates, rows = _example_templates([{"input": ""}], origin), _example_rows({"input"}, origin)
        else:
            rows = [row for row in rows if row["case_id"] not in refused] or _example_rows(used, origin)


def _example_rows(used: set[str], origin: Origin) -> list[Keys]:
    origin.notes.append("No test was carried over. Replace the example in cases.jsonl with your cases.")
    names = sorted(name for name in used if fold(name) not in (CHECKS, FILES, "case_id")) or ["input"]
    return [{"case_id": _EXAMPLE} | {name: f"your {name}" for name in names} | {CHECKS: []}]


def _example_templates(rows: list[Keys], origin: Origin) -> list[Template]:
    """A prompt that lists the tests' variables."""
    origin.notes.append("No prompt was carried over. Write yours in prompts/prompt.txt.")
    names = dict.fromkeys(name for row in rows for name in row if name.isidentifier() and not iskeyword(name))
    lines = [
        f"{{% if {name} %}}{name}: {{{{ {name} }}}}{{% endif %}}"
        for name in names
        if name not in ("case_id", "description", CHECKS, FILES)
    ]
    return [Template(label="prompt", user="\n".join([_EXAMPLE_PROMPT, *lines]))]


def _open(path: Path) -> Origin:
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        raise EvalkitError(f"{path}: only a YAML or JSON config can be imported, as no code is run.")
    config = read_document(path)
    if not isinstance(config, dict) or not config.keys() & {"prompts", "providers", "tests"}:
        raise EvalkitError(f"{path} is not a promptfoo config: it has no prompts, providers or tests.")
    origin = Origin(path.parent, config)
    origin.lose_keys("the config", config, _CARRIED)
    return origin


def _usable(templates: list[Template], rows: list[Keys], origin: Origin) -> list[Template]:
    """Try each prompt on every case, so that a prompt's fault leaves out that prompt, and never the tests."""
    usable = []
    for template in templates:
        with origin.trying(f"the prompt '{template.label}'"):
            template = template.with_files(origin)
            chats = []
            for row in rows:
                case = as_case(row, row["case_id"])
                *_, last = (render(text, case, "its template") for text in template.templates())
                chats.append(_messages(structured(last)))
                template.preview(case)
            if any(chats) or re.match(r'(?s)\s*\[\s*\{.*"role"', template.user or ""):
                if not all(chats) or len(templates) > 1 or "input" in map(fold, template.variables()):
                    raise EvalkitError("a list of messages that exists only after its template is filled in")
                for row, chat in zip(rows, chats, strict=True):
                    row["input"] = chat
                origin.notes.append("The prompt was filled in for each test: `input` holds the whole conversation.")
                return [template.model_copy(update={"user": None})]
            usable.append(template)
    for row in rows:  # A variable that holds messages is for the template: it is not the conversation to send.
        if "input" not in map(fold, row) and any(_messages(structured(value)) for value in row.values()):
            row["input"] = None
    return usable


def _messages(value: Any) -> list[Keys] | None:
    return conversation(Case(input=value))


def _write_folder(folder: Path, files: Mapping[str, str], copies: Mapping[str, Path]) -> None:
    for name, text in files.items():
        write_file(folder / name, text)
    for name, source in copies.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(source.read_bytes())


def _refused_cases(files: Mapping[str, str], copies: Mapping[str, Path]) -> dict[str, str]:
    """By id, why a dry run in a temporary folder refuses a case. Raises if it refuses the suite as a whole."""
    refused = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        _write_folder(folder, files, copies)
        try:
            plan = resolve(SuiteFile.read(folder / "suite.yaml"), folder / "suite.yaml")
        except EvalkitError as error:
            raise EvalkitError(str(error).replace(temporary, "OUT")) from None
        with closing(Options().open_cache(folder)) as cache:
            for case in plan.cases:
                case.place = "the case"
                try:
                    unit_job(plan, Unit(case, 0, "0")).rehearse(Forecast(cache, lambda _: 1, "0"))
                except EvalkitError as error:
                    refused[case["case_id"]] = str(error).replace(temporary, "OUT")
    return refused
