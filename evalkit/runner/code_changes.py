"""The code that differs between the baseline and each variant, for the report."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from evalkit.core.secrets import scrub
from evalkit.variants.at_ref import FunctionAtRef
from evalkit.variants.function import Function
from evalkit.variants.variant import Variant

_LARGEST_FILE = 200_000  # Bytes.
_MOST_FILES = 30


def code_changes(variants: Mapping[str, Variant]) -> dict[str, dict[str, tuple[str, str]]]:
    """By variant, then by file: the baseline's text and the variant's."""
    functions = _functions(variants)
    old = functions.pop(next(iter(variants)), None)
    changes = {name: list(_differing(old, new))[:_MOST_FILES] for name, new in functions.items()} if old else {}
    return {name: {file: (scrub(a), scrub(b)) for file, a, b in files} for name, files in changes.items() if files}


def ref_caveats(variants: Mapping[str, Variant]) -> list[str]:
    """Which files a function reads is known only after a run, and so is whether the two sides differ."""
    functions = _functions(variants).values()
    edits = [function for function in functions if not isinstance(function, FunctionAtRef)]
    pairs = [(old, edit) for old in functions if isinstance(old, FunctionAtRef) for edit in edits]
    return list(dict.fromkeys(caveat for old, edit in pairs for caveat in old.caveats(edit)))


def _functions(variants: Mapping[str, Variant]) -> dict[str, Function]:
    return {name: part for name, each in variants.items() for part in each.walk() if isinstance(part, Function)}


def _differing(old: Function, new: Function) -> Iterator[tuple[str, str, str]]:
    if old.sources.root == new.sources.root:  # Two functions of one project.
        with suppress(OSError, TypeError):
            before, after = (inspect.getsource(each.function) for each in (old, new))  # type: ignore[arg-type]
            if before != after:
                yield "source", before, after
        return
    for name in sorted({name for each in (old, new) for name in each.sources.known | each.files_seen()}):
        if isinstance(old, FunctionAtRef) and old.is_todays(name):  # One side may have written a secret to it.
            continue
        texts = [_text(each.sources.root / name) for each in (old, new)]
        # A file that only one side has may be one that git does not track, and such files hold secrets.
        if texts[0] != texts[1] and (None not in texts or name.endswith(".py")):
            yield name, texts[0] or "", texts[1] or ""


def _text(file: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        if file.stat().st_size <= _LARGEST_FILE and not file.name.startswith("."):
            return file.read_text("utf-8")
    return None
