"""Where the user's own modules lie, and which of them one imports. Nothing here runs them."""

import ast
import functools
import hashlib
import json
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from evalkit.core.text import digest

EVALKIT = str(Path(__file__).parents[2]) + os.sep
_NAMES_A_MODULE = re.compile(r"[A-Za-z_]\w{0,60}([./]\w{1,60}){1,10}")
_LOADS_BY_PATH = re.compile(rb"sys\.path|runpy|importlib|__import__|addsitedir|subprocess|\bexec\(")
_NOT_OWN = (EVALKIT, sysconfig.get_path("stdlib") + os.sep, "<")  # Code with no file has a name such as <string>.


def is_own(file: str | Path) -> bool:
    """False for a file of Python itself, of evalkit or of an installed package."""
    name = str(file)
    return not (name.startswith(_NOT_OWN) or "site-packages" in name or "dist-packages" in name)


def project_root(folder: Path) -> Path:
    """The repository that holds the folder, or else the nearest Python project, or else the folder."""
    markers = (above / name for name in (".git", "pyproject.toml") for above in (folder, *folder.parents))
    return next((marker.parent for marker in markers if marker.exists()), folder)


def put_on_path(folder: Path) -> list[Path]:
    """Make the project importable, ahead of an installed copy of it. Gives the folders that now come first."""
    root = project_root(folder)
    above = [each for each in (folder, *folder.parents) if each.is_relative_to(root)]
    installed = [each for each in _installed_from() if each.is_relative_to(root)]
    projects = [each for each in above if (each / "pyproject.toml").exists() or (each / "setup.py").exists()]
    packaged = [each / "src" for each in (*projects, *installed)]
    first = [str(each) for each in dict.fromkeys([folder, *packaged, *installed]) if each.is_dir()]
    last = [str(each) for each in (*(each / "src" for each in above), root) if each.is_dir()]
    sys.path[:] = dict.fromkeys([*first, *sys.path, *last])
    return [Path(each) for each in first]


@functools.cache
def _installed_from() -> list[Path]:
    """The folders that pip has installed packages from."""
    from urllib.request import url2pathname

    records = [file for each in site.getsitepackages() for file in Path(each).glob("*.dist-info/direct_url.json")]
    addresses = [urlsplit(json.loads(record.read_bytes())["url"]) for record in records]
    return [Path(url2pathname(address.path)) for address in addresses if address.scheme == "file"]


def fingerprint(path: Path) -> str | None:
    """A hash of a file's content, or of the names in a folder or a `*.md` of it. None if there is nothing to read."""
    try:
        if path.stem == "*":
            return digest(sorted(each.name for each in path.parent.glob(path.name)))
        if path.is_dir():
            return digest(sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__"))))
        status = path.stat()
        return _hash(path, status.st_ctime_ns, status.st_mtime_ns, status.st_size) if path.is_file() else None
    except OSError:
        return None


@functools.lru_cache(maxsize=100_000)
def _hash(file: Path, *_version: int) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def syntax_of(file: Path) -> list[ast.AST]:
    """The imports and the constants of a module. One that cannot be parsed has none."""
    return _syntax(file, fingerprint(file))


@functools.lru_cache(maxsize=10_000)
def _syntax(file: Path, _version: str | None) -> list[ast.AST]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return []
    names = [node.id for node in nodes if isinstance(node, ast.Name)]
    names += [node.attr for node in nodes if isinstance(node, ast.Attribute)]
    if {"import_module", "__import__"}.intersection(names):  # It may import any module in or below its own folder.
        for beside in file.parent.glob("**/*.py" if file.with_name("__init__.py").exists() else "*.py"):
            name = ".".join(beside.relative_to(file.parent).with_suffix("").parts)
            nodes.append(ast.ImportFrom(name, [], level=1))
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom | ast.Constant)]


def loads_by_path(file: Path) -> bool:
    """Whether the module may run code that its imports do not show."""
    return not file.is_file() or bool(_LOADS_BY_PATH.search(file.read_bytes()))


def files_of(module: str, folders: Iterable[Path] | None = None) -> list[Path]:
    """The files that importing a dotted name runs, looked for in `folders`: by default the user's own on the path."""
    for folder in (Path(each).absolute() for each in sys.path if is_own(each)) if folders is None else folders:
        parts = module.split(".")
        stems = [folder.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
        files = [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]
        if files:  # Python looks no further either.
            return [file for file in files if is_own(file)]
    return []


def packages_around(file: Path) -> Iterator[Path]:
    """The folders of the packages that hold this module, the innermost first."""
    for folder in file.parents:
        if not (folder / "__init__.py").is_file():
            return
        yield folder


def with_imports(files: Iterable[Path], known: dict[Path, list[Path]] | None = None) -> set[Path]:
    """These modules, and all the user's own that they import, at the top or inside a function, or name in text.

    `known` keeps each module's own imports, for a caller that asks about many modules in a row.
    """
    known = {} if known is None else known
    found: set[Path] = set()
    waiting = list(files)
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            if file not in known:
                known[file] = [*_imported_by(file), *(folder / "__init__.py" for folder in packages_around(file))]
            waiting += known[file]
    return found


def _imported_by(file: Path) -> Iterator[Path]:
    for node in syntax_of(file):
        if isinstance(node, ast.Import):
            yield from (found for alias in node.names for found in files_of(alias.name))
        elif isinstance(node, ast.ImportFrom):
            folders = file.parents[node.level - 1 : node.level] if node.level else None
            for name in [alias.name for alias in node.names] or [""]:
                yield from files_of(".".join(filter(None, [node.module, name])), folders)
        elif isinstance(node, ast.Constant) and _NAMES_A_MODULE.fullmatch(text := str(node.value)):
            # It may be run in another process, or loaded by that name.
            module = text.removesuffix(".py").replace("/", ".")
            yield from files_of(module, [file.parent, project_root(file.parent)]) or files_of(module)
