"""Writing a tried version into the files that the baseline came from."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from evalkit.analysis.merge import differing
from evalkit.core.diff import unified
from evalkit.core.errors import EvalkitError
from evalkit.core.secrets import scrub, secrets_in, unmasked
from evalkit.core.spec import Description
from evalkit.core.text import printable, some
from evalkit.data.files import read_text
from evalkit.data.prompt_files import parse_prompt_file
from evalkit.data.python_strings import split_name, with_literal
from evalkit.data.storage.replacing import replace_files
from evalkit.models import Model, Scope
from evalkit.runner.plan import Plan
from evalkit.runner.suite_file import SuiteFile
from evalkit.variants.prompt import Prompt
from evalkit.variants.same_as import SameAs
from evalkit.workflows.editing.past import EarlierRuns, Result, content_of, setting_hashes, standing_hold
from evalkit.workflows.editing.prompts import Version, Which, find_version
from evalkit.workflows.editing.yaml_edit import with_key


@dataclass(repr=False)
class Promotion:
    """Made by `Suite.promote`, which prints it."""

    version: str
    variant: str  # The suite's variant that takes the version's prompt and settings.
    files: list[Path] = field(default_factory=list)  # Those that were written.
    backup: Path | None = None  # The folder with a copy of each, as it was.
    diff: str = ""
    to_paste: str = ""  # The keys that could not be written.
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        parts = []
        if self.files:
            parts += [f"Wrote {self.version} into {some([str(file) for file in self.files])}.", self.diff.rstrip("\n")]
            parts.append(f"A copy of what it replaced is in {self.backup}.")
        if self.to_paste:
            parts += [f"This cannot be written for you. Paste it into the variant '{self.variant}':", self.to_paste]
        return printable("\n\n".join([*parts, *self.notes]))

    def _ipython_display_(self) -> None:
        """It has been printed, so a notebook need not show it again."""


def promote(plan: Plan, suite: SuiteFile, path: Path | None, which: Which, force: bool) -> Promotion:
    """`path` is the suite file, if there is one."""
    past = EarlierRuns(plan)
    name, tried = version = find_version(plan, past, which)
    if not isinstance(tried, Prompt):
        raise EvalkitError(f"promote writes a prompt, and '{name}' is a {tried.kind}.")
    target, written = _baseline_source(suite)
    current = written.bind(plan.scope)
    changes = _changes(written, current, tried, plan.scope)
    promotion = Promotion(name, target)
    if not changes:
        promotion.notes = [f"'{target}' already has the prompt and settings of {name}."]
    elif past.promotion_of(version.content) and version.content != past.baseline and not force:
        promotion.notes = [
            f"A later version has taken the place of {name}, so nothing is written. force=True goes back."
        ]
    else:
        results = _results_against(current, past.results(version.content))
        objection = _objection(past, version, results, written, current)
        if objection and not force:
            raise EvalkitError(f"{objection} Nothing was written; force=True writes it all the same.")
        texts, unwritten = _new_texts(changes, written, target, plan.scope.root, path)
        _write(plan.scope.root, texts, promotion)
        promotion.to_paste = _text_to_paste(unwritten, as_yaml=path is not None)
        promotion.notes = [
            *_paste_notes(unwritten),
            *_variant_notes(plan, name, target, promotion.files),
            f"Forced, though {objection}" if objection else _confirmation_note(name, results),
        ]
    print(promotion)
    return promotion


def _baseline_source(suite: SuiteFile) -> tuple[str, Prompt]:
    """The variant that holds the baseline's prompt, as the user wrote it. It is another if the first is `same_as`."""
    name = next(iter(suite.variants))
    for _ in suite.variants:
        if isinstance(variant := suite.variants[name], SameAs):
            name = variant.same_as if variant.same_as in suite.variants else name
    if not isinstance(variant := suite.variants[name], Prompt):
        raise EvalkitError(
            f"the baseline '{name}' is a {variant.kind}, so it has no prompt to replace. The try's card shows its "
            "prompt: put that into your application."
        )
    return name, variant


def _changes(written: Prompt, current: Prompt, tried: Prompt, scope: Scope) -> Description:
    """The keys to give the variant, with their new values."""
    before, after = current.describe(), tried.describe()
    changes = {}
    for key in differing(before, after):
        if key == "model":
            changes[key] = unmasked(_model_keys(written.model, tried.model, scope))
        elif not key.endswith("_file"):
            changes[key] = after.get(key, getattr(tried, key))
    return changes


def _model_keys(written: Model, tried: Model, scope: Scope) -> str | Description:
    """The shortest way to name the tried model. The suite's `models` stay as they are, as a judge may use them too."""
    wanted = tried.describe()
    candidates = []
    for name in dict.fromkeys([written.model, *scope.models, tried.model]):
        declared = scope.model(Model(name)).describe()
        if declared["model"] == tried.model:
            overrides = {key: wanted.get(key, getattr(tried, key)) for key in differing(declared, wanted)}
            candidates.append({"model": name} | overrides)
    shortest = min(candidates, key=len, default=wanted)
    return shortest if len(shortest) > 1 else str(shortest["model"])


def _results_against(current: Prompt, results: list[Result]) -> list[Result]:
    """Those from runs that knew the prompt which is about to be replaced, as it is now."""
    content, hashes = content_of(current.describe()), setting_hashes(current.describe())
    return [each for each in results if content in each.run.contents.values() or each.record.started_from == hashes]


def _objection(
    past: EarlierRuns, version: Version, results: list[Result], written: Prompt, current: Prompt
) -> str | None:
    """Why the version should not be promoted. `results` are its results against today's prompt."""
    name = version.name
    if hold := standing_hold(results):
        return f"{name} was held, and no confirmation has passed it since. {hold.run.folder} says: {hold.sentence()}"
    if results:
        return None
    if earlier := past.results(version.content):
        start = earlier[-1].record.started_from or setting_hashes(earlier[-1].run.baseline)
        keys = differing(start, setting_hashes(current.describe()))
        places = [str(getattr(written, f"{key}_file", None) or key) for key in keys]
        return (
            f"the baseline has changed since {name} was tried ({some(places)}). "
            "Undo that change, or work it into your edit and try that again."
        )
    if any(name in run.contents for run in past.runs):
        return f"{name} has changed since it was tested. Confirm it again."
    return None


def _with_prompt(file: Path, name: str | None, key: str, prompt: str, edited: str | None) -> str:
    """The file's new text. One with front matter or other messages keeps them. `name` is that of a Python string."""
    text = edited or read_text(file).replace("\r\n", "\n")
    if name:
        return with_literal(text, name, prompt, file)
    parsed = parse_prompt_file(text, file)
    if parsed is None:
        return prompt
    wanted = parsed.prompt_keys(key)
    old_prompt = wanted.get(key) or ""
    replaced = text.replace(old_prompt.strip(), prompt.strip(), 1)
    with suppress(EvalkitError):
        reread = parse_prompt_file(replaced, file)
        if reread and reread.prompt_keys(key) == wanted | {key: old_prompt.replace(old_prompt.strip(), prompt.strip())}:
            return replaced
    raise EvalkitError(
        f"{file} holds more than the {key} prompt, which could not be replaced by itself, so nothing was written. "
        "Copy the prompt from the try's card into that file."
    )


def _may_be_written(key: str, value: Any, suite_text: str) -> bool:
    """The suite file gets no secret that it does not hold already, and no function that only this kernel knows."""
    if key == "model":
        return all(secret in suite_text for secret in secrets_in(value))
    functions = [tool.get("run", "") for tool in value] if key == "tools" else []
    return not any(name.startswith("__main__:") or "<" in name for name in functions)


def _new_texts(
    changes: Description, written: Prompt, target: str, root: Path, path: Path | None
) -> tuple[dict[Path, str], Description]:
    """The new text of each file, and the keys that no file can take."""
    texts: dict[Path, str] = {}
    unwritten: Description = {}
    for key, value in changes.items():
        file = getattr(written, f"{key}_file", None)
        if file and isinstance(value, str):
            file, string_name = split_name(root / file)
            texts[file] = _with_prompt(file, string_name, key, value, texts.get(file))
            continue
        keys = {key: value} | ({f"{key}_file": None} if file else {})
        text = None if path is None else texts.get(path) or read_text(path).replace("\r\n", "\n")
        if text and not _may_be_written(key, value, text):
            text = None
        for name, new_value in keys.items():
            text = text and with_key(text, ["variants", target], name, new_value)
        if path is not None and text:
            texts[path] = text
        else:
            unwritten |= keys
    return texts, unwritten


def _write(root: Path, texts: dict[Path, str], promotion: Promotion) -> None:
    """Each file keeps its line ends and its byte order mark."""
    contents = {}
    for file, text in texts.items():
        old_text = read_text(file)
        encoding = "utf-8-sig" if file.read_bytes().startswith(codecs.BOM_UTF8) else "utf-8"
        contents[file] = (text.replace("\n", "\r\n") if "\r\n" in old_text else text).encode(encoding)
        promotion.diff += scrub(unified(old_text, text, str(file)))
    if contents:
        promotion.files, promotion.backup = list(contents), replace_files(root, contents)


def _text_to_paste(keys: Description, as_yaml: bool) -> str:
    parts = []
    for key, value in keys.items():
        yaml_text = yaml.safe_dump({key: value}, allow_unicode=True, sort_keys=False).rstrip("\n")
        part = yaml_text if as_yaml else f"{key}={_python_literal(value)},"
        parts.append(scrub(part) if key == "model" else part)
    return "\n".join(parts)


def _paste_notes(keys: Description) -> Iterator[str]:
    if secrets_in(keys.get("model")):
        yield "Note: [key] stands for a secret in the model's settings. Fill it in yourself."
    if any("run" in tool for tool in keys.get("tools", [])):
        yield "Note: each `run` names a tool's function. Make sure that it can be imported by that name."


def _python_literal(value: Any) -> str:
    """A prompt of several lines reads best in triple quotes, where those need no escapes."""
    if not isinstance(value, str) or "\n" not in value:
        return repr(value)
    needs_escapes = "\\" in value or '"""' in value or value.endswith('"') or not value.replace("\n", "").isprintable()
    return repr(value) if needs_escapes else f'"""{value}"""'


def _variant_notes(plan: Plan, version: str, target: str, written: list[Path]) -> Iterator[str]:
    """What the promotion means for the suite's other variants."""
    others = {name: each for name, each in plan.scope.variants.items() if name != target}
    for name, variant in others.items():
        files = {plan.scope.root / value for key, value in variant if key.endswith("_file") and value}
        if shared := [str(file) for file in written if file in files]:
            yield f"Note: '{name}' reads {some(shared)} too, so it has changed as well."
    if names := [name for name in others if name != version and not isinstance(others[name], SameAs)]:
        yield f"Note: the next run compares {some(names)} with this prompt. Take out what you are done with."


def _confirmation_note(name: str, results: list[Result]) -> str:
    confirmations = [result for result in results if result.is_confirmation]
    if not confirmations:
        return f"Note: {name} has not been confirmed."
    return f"Its last confirmation said: {confirmations[-1].sentence()}"
