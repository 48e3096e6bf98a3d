"""All of the project that one function rests on. A function is known by this, and not by its name."""

import dis
import functools
import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Self

from evalkit.core.errors import EvalkitError
from evalkit.core.project import reads
from evalkit.core.project.modules import files_of, fingerprint, is_own, project_root, with_imports
from evalkit.core.text import digest, notify, some

Fingerprints = dict[str, str | None]  # By path from the project's root.


@dataclass
class Sources:
    root: Path
    modules: set[Path]
    known: Fingerprints  # Of the modules, and of the files that the function is declared to read.
    hash: str  # Of `known`, and of any code that has no file, as in a notebook.
    seen: Fingerprints = field(default_factory=dict)  # Of the files that it has been seen to read, as it read them.
    _siblings: Fingerprints = field(default_factory=dict)  # By a pattern, such as prompts/*.md.

    @classmethod
    def of(cls, function: Any, folder: Path, declared: Iterable[str] = (), named: str = "") -> Self:
        """`named` is the module that the suite names, where a decorator may hide it."""
        reads.watch(folder)
        parts = list(_parts(function, {}))
        namespaces = [part for part in parts if isinstance(part, dict)]
        modules = with_imports(
            [*files_of(named), *(Path(namespace["__file__"]).absolute() for namespace in namespaces)]
            + [part for part in parts if isinstance(part, Path)]
        )
        _refuse_old_code(modules, namespaces)
        root = project_root(folder)
        files = sorted(modules.union(*(_declared(folder, pattern) for pattern in declared)))
        known = {_name(file, root): fingerprint(file) for file in files}
        sources = cls(root, modules, known, digest([known, [part for part in parts if isinstance(part, str)]]))
        sources.note_reads()
        return sources

    def note_reads(self) -> None:
        files = sorted(reads.read_by(self.modules) - self.modules)
        self.seen = {_name(file, self.root): reads.as_read[file] for file in files if file in reads.as_read}

    def siblings(self) -> Fingerprints:
        """The names of the files that are like those it read. Python does not tell when code looks for one in vain."""
        patterns = {(file.parent / f"*{file.suffix}").as_posix() for file in map(Path, self.seen) if file.suffix}
        for pattern in sorted(patterns - self._siblings.keys()):
            self._siblings[pattern] = fingerprint(self.root / pattern)
        return self._siblings

    def still_has(self, files: Fingerprints) -> bool:
        return all(fingerprint(self.root / name) == files[name] for name in files)


def _name(file: Path, root: Path) -> str:
    return Path(os.path.relpath(file, root) if file.drive == root.drive else file).as_posix()


def _declared(folder: Path, pattern: str) -> list[Path]:
    from glob import glob

    matches = [folder / name for name in glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207
    if not matches:
        raise EvalkitError(f"files: nothing matches '{pattern}', beside the suite.")
    inside = [file for match in matches for file in (match, *match.glob("**/*"))]
    return [file for file in inside if file.is_file() and "__pycache__" not in file.parts]


def _refuse_old_code(modules: set[Path], namespaces: list[dict[str, Any]]) -> None:
    edited = reads.edited(modules)
    held = {str(file) for file in edited if file in modules or file in reads.read_at_import}
    if old := held | {namespace["__file__"] for namespace in namespaces if reads.OUTDATED in namespace}:
        raise EvalkitError(
            f"{some(sorted(old))} changed after Python imported the function, so the old code would run. Restart the "
            'kernel, or name the function as text, "package.module:name", which is imported again after each edit.'
        )
    if edited:
        names = some(sorted(map(str, edited)))
        notify(f"Note: {names} changed. If your function keeps what it read in memory, restart the kernel.")


def _parts(value: Any, met: dict[int, Any]) -> Iterator[dict[str, Any] | Path | str]:
    """The namespaces of the user's modules that a value leads to, files that it imports, and all else as text."""
    if isinstance(value, str | bytes | int | float | PurePath):
        yield value if isinstance(value, str) else repr(value)
        return
    if id(value) in met:
        return
    met[id(value)] = value
    inner: list[Any] = []
    namespace: dict[str, Any] = {}
    if isinstance(value, list | tuple | set | frozenset | dict):
        yield f"{type(value).__name__} of {len(value)}"
        items = value.items() if isinstance(value, dict) else value
        inner = ["None" if item is None else item for item in list(items)]
        if isinstance(value, set | frozenset):
            inner.sort(key=repr)
    elif isinstance(value, functools.partial):
        inner = [value.func, *value.args, value.keywords]
    elif isinstance(value, MethodType):
        inner = [value.__func__, value.__self__]
    elif isinstance(value, ModuleType):
        namespace = vars(value)
    elif isinstance(value, FunctionType):
        namespace = value.__globals__
        inner = [value.__defaults__, value.__kwdefaults__, *_read_by(value.__code__, dict(_closed_over(value)))]
        if "__file__" not in namespace:
            yield from _code_parts(value.__code__, namespace, inner)
        elif _was_reloaded(value):
            namespace = namespace | {reads.OUTDATED: True}
    elif not isinstance(value, type):
        inner = [type(value), inspect.getattr_static(value, "__wrapped__", None)]
    elif value.__module__ == "__main__":
        members = vars(value).items()
        inner = [member for name, member in members if isinstance(member, FunctionType) or not name.startswith("_")]
    else:
        inner = [sys.modules.get(value.__module__)]
    if namespace.get("__file__") and is_own(namespace["__file__"]):
        yield namespace
    for each in inner:
        yield from _parts(each, met)


def _closed_over(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue


def _read_by(code: CodeType, variables: Mapping[str, Any]) -> list[Any]:
    """Their values, but for a list that the code only appends to. Such a log changes with each run, and no answer."""
    steps = pairwise(dis.get_instructions(code))
    read = [step.argval for step, after in steps if after.argval != "append" or after.opcode not in dis.hasname]
    return [value for name, value in variables.items() if name in read or not isinstance(value, list)]


def _code_parts(code: CodeType, namespace: Mapping[str, Any], used: list[Any]) -> Iterator[Path | str]:
    """For a function that was written in a notebook. It adds the globals that the function names to `used`."""
    yield f"{code.co_code.hex()} {code.co_names}"
    used += _read_by(code, {name: namespace[name] for name in code.co_names if name in namespace})
    yield from (file for name in code.co_names if name not in namespace for file in files_of(name))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_parts(constant, namespace, used)
        else:
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)


def _was_reloaded(function: FunctionType) -> bool:
    """Whether its module now holds another function that was made by the same `def`."""
    now = function.__globals__.get(function.__qualname__)
    is_namesake = isinstance(now, FunctionType) and now.__code__.co_qualname == function.__code__.co_qualname
    return is_namesake and now.__code__ != function.__code__  # type: ignore[union-attr]
