"""What the user's modules have read in this process, as Python's audit events tell it, and what has changed since."""

import ast
import functools
import os
import re
import struct
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from evalkit.core.project.modules import EVALKIT, files_of, fingerprint, is_own, project_root, syntax_of, with_imports

OUTDATED = "__evalkit_outdated__"  # Marks the namespace of a module that has been dropped, to be imported again.
_EVENTS = frozenset({"open", "exec", "os.listdir", "os.scandir"})
_roots: set[Path] = set()  # Only reads inside these folders count.
_read_by: dict[Path | None, set[Path]] = defaultdict(set)  # By module. None is code that has no file.
_written: set[Path] = set()  # Such as a log, which is no part of the application.
as_read: dict[Path, str | None] = {}  # Each file's fingerprint when it was last imported or read.
read_at_import: set[Path] = set()
_variables_before: dict[str, str | None] = {}  # Of the environment: those that the application has set.


def watch(folder: Path) -> None:
    """Note from now on what the user's code reads in the project that holds this folder."""
    if not _roots:
        sys.addaudithook(_on_event)
    _roots.add(project_root(folder))
    for file, module in own_modules():
        if file not in as_read:  # Nobody saw its import, so it is taken to have read the files that it names.
            named = set(_files_named_in(file))
            _read_by[file] |= named
            read_at_import.update(named)
            as_read.update({each: fingerprint(each) for each in (file, *named) if each not in as_read})
            if _was_edited_after_import(module):
                as_read[file] = None


def own_modules() -> Iterator[tuple[Path, ModuleType]]:
    for module in list(sys.modules.values()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(file, str) and file.endswith(".py") and is_own(file):
            yield Path(file).absolute(), module


def _files_named_in(file: Path) -> Iterator[Path]:
    texts = [node.value for node in syntax_of(file) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    names = {part for text in texts for part in re.split(r"[/\\]", text)}
    root = project_root(file.parent)
    paths = [path for folder in file.parents if folder.is_relative_to(root) for path in folder.glob("*")]
    paths = [path for path in paths if path.name in names]
    for path in paths:
        if path.is_dir():
            paths += [inside for inside in path.glob("*") if inside.name in names or inside.stem in names]
        elif path.suffix != ".py":
            yield path


def _was_edited_after_import(module: ModuleType) -> bool:
    """An import leaves the source's time and size in the header of the compiled file."""
    spec = vars(module).get("__spec__")
    if sys.dont_write_bytecode or spec is None or type(spec.loader) is not SourceFileLoader:
        return False
    try:
        flags, seconds, size = struct.unpack_from("<4xIII", Path(spec.cached).read_bytes())
        source = Path(spec.origin).stat()
    except (OSError, TypeError, struct.error):
        return False
    is_current = (seconds, size) == (int(source.st_mtime), source.st_size)
    return not (flags or is_current) and os.access(Path(spec.cached).parent, os.W_OK)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "os.putenv" and _application_frames(sys._getframe().f_back):
        variable = os.fsdecode(arguments[0])
        _variables_before.setdefault(variable, os.environ.get(variable))
    if event not in _EVENTS:
        return
    name = getattr(arguments[0], "co_filename", None) if event == "exec" else arguments[0]
    if not isinstance(name, str | os.PathLike) or not is_own(os.fspath(name)) or "\0" in str(name):
        return
    caller = sys._getframe().f_back
    path = Path(os.path.abspath(name))  # noqa: PTH100  A link is not followed.
    # Libraries list the folders on the path to find their plugins.
    is_search = str(path) in map(os.path.abspath, sys.path)
    is_imports_own = is_search or caller is None or "importlib._bootstrap" in caller.f_code.co_filename
    if event == "exec":
        as_read[path] = fingerprint(path)
    elif is_imports_own or not any(map(path.is_relative_to, tuple(_roots))):
        return
    _note(path, caller, is_write=event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))


def _application_frames(frame: FrameType | None) -> list[FrameType] | None:
    """The user's frames, or None unless the application is running, which it does at import or on evalkit's threads."""
    own = []
    while frame is not None and not frame.f_code.co_filename.startswith(EVALKIT):
        if is_own(frame.f_code.co_filename):
            own.append(frame)
        frame = frame.f_back
    is_evalkits_own = frame is not None and not own
    is_users_own_doing = threading.current_thread() is threading.main_thread() and not _is_import(own)
    return None if is_evalkits_own or is_users_own_doing else own


def _is_import(frames: list[FrameType]) -> bool:
    return any(each.f_code.co_name == "<module>" and each.f_globals.get("__name__") != "__main__" for each in frames)


def original_environment() -> dict[str, str]:
    """Without what today's code has set, as by loading a file of settings. Another commit's must set its own."""
    return {name: value for name, value in {**os.environ, **_variables_before}.items() if value is not None}


def _note(path: Path, frame: FrameType | None, is_write: bool) -> None:
    own = _application_frames(frame)
    if own is None:
        return
    if is_write:
        _written.add(path)
        return
    reader = own[0].f_globals.get("__file__") if own else None
    _read_by[Path(reader).absolute() if reader else None].add(path)
    as_read[path] = fingerprint(path)
    if _is_import(own):
        read_at_import.add(path)


def read_by(modules: Iterable[Path]) -> set[Path]:
    """The files that these modules have been seen to read, and those that any module among them has read."""
    found: set[Path] = set()
    waiting: list[Path | None] = [*modules, None]
    while waiting:
        new = set(_read_by.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found - _written


def edited(modules: set[Path]) -> set[Path]:
    """Those of the modules, and of the files that they have read, which are no longer as they were read."""
    return {file for file in modules | read_by(modules) if file in as_read and as_read[file] != fingerprint(file)}


def drop_outdated(name: str, folders: list[Path]) -> None:
    """Forget the modules that would keep `import name` from giving today's code, from these folders first."""
    imports: dict[Path, list[Path]] = {}
    modules = with_imports(files_of(name), imports)
    stale = edited(modules)
    find = functools.partial(files_of, folders=folders)
    for file, module in list(own_modules()):
        # Another suite's folder may have given a module of the same name.
        namesakes = find(module.__name__)
        is_another = bool(modules.intersection(namesakes)) and file.resolve() not in map(Path.resolve, namesakes)
        used = with_imports([file], imports) if stale else set()
        if module.__name__ != "__main__" and (is_another or stale & (used | read_by(used))):
            _drop(module)
    for file in stale:
        del as_read[file]


def _drop(module: ModuleType) -> None:
    vars(module)[OUTDATED] = True
    sys.modules.pop(module.__name__, None)
    package, _, member = module.__name__.rpartition(".")
    if package in sys.modules and vars(sys.modules[package]).get(member) is module:
        delattr(sys.modules[package], member)
    if compiled := vars(module).get("__cached__"):  # It would hide an edit of the same size in the same second.
        Path(compiled).unlink(missing_ok=True)
