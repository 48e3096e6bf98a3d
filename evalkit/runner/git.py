"""Files as they were at a git ref. The user's working tree, index and branches are only ever read."""

import itertools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from evalkit.core.errors import EvalkitError

T = TypeVar("T")
_MOST_COPIED_BYTES, _MOST_COPIED_FILES = 200_000_000, 2000  # Of what git ignores: in all, and in one folder.
_NOT_COPIED = {"__pycache__", ".evalkit"}
_UNSHALLOW = (
    "Give actions/checkout `fetch-depth: 0`, or run "
    "`git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`."
)


def _git(folder: Path, *arguments: str, query: str | None = None, index: Path | None = None) -> bytes:
    """Whatever a user wrote goes in through `query`, on standard input, where it cannot be an option."""
    if query is not None and not query.isprintable():
        raise EvalkitError(f"{query!r} cannot be looked up in git: it holds a control character.")
    line = b"" if query is None else os.fsencode(query) + b"\n"
    environment = os.environ | {"GIT_OPTIONAL_LOCKS": "0"} | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        process = subprocess.run(["git", *arguments], cwd=folder, input=line, capture_output=True, env=environment)
    except OSError as error:
        raise EvalkitError(f"a ref needs git, which could not be run: {error.strerror}.") from None
    if process.returncode:
        complaint = process.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise EvalkitError(f"git cannot look up the ref ({complaint}). Run inside the repository, or remove `ref`.")
    return process.stdout


def head_commit(folder: Path) -> str | None:
    """None outside a repository, or without git."""
    with suppress(EvalkitError):
        return _git(folder, "rev-parse", "--verify", "HEAD").decode().strip()
    return None


def _size(path: Path) -> int:
    """In bytes. A folder of very many files, such as a virtual environment, counts as too large to copy."""
    inside = list(itertools.islice(path.rglob("*"), _MOST_COPIED_FILES))
    if len(inside) == _MOST_COPIED_FILES:
        return _MOST_COPIED_BYTES + 1
    return sum(file.stat().st_size for file in (path, *inside) if file.is_file())


class Commit:
    """A tag or a commit as it is given. For a branch, the commit at which ours left it."""

    def __init__(self, folder: Path, ref: str) -> None:
        self.ref = ref
        self.top = Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n"))).resolve()
        fields = _git(folder, "cat-file", "--batch-check", query=f"{ref}^{{commit}}").split()
        if len(fields) != 3 or fields[1] != b"commit":  # Git prints the id, type and size.
            if self._is_shallow():
                raise EvalkitError(f"the ref '{ref}' is not in this shallow clone. {_UNSHALLOW}")
            raise EvalkitError(f"git does not know the ref '{ref}'. Run `git fetch`, and see `git branch -a`.")
        self.id = fields[0].decode()
        full_name = _git(folder, "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", ref)
        if full_name.startswith((b"refs/heads/", b"refs/remotes/")):
            self.id = self._merge_base()

    def _is_shallow(self) -> bool:
        return _git(self.top, "rev-parse", "--is-shallow-repository").strip() == b"true"

    def _merge_base(self) -> str:
        try:
            return _git(self.top, "merge-base", self.id, "HEAD").decode().strip()
        except EvalkitError:
            if self._is_shallow():
                cause = f"this shallow clone lacks the commit at which the branch left '{self.ref}'. {_UNSHALLOW}"
            else:
                cause = f"this branch shares no history with '{self.ref}'. Give a tag or a commit as the ref."
            raise EvalkitError(cause) from None

    def _lines(self, command: str, *arguments: str) -> list[str]:
        return [os.fsdecode(line) for line in _git(self.top, command, "-z", *arguments).split(b"\0") if line]

    def changed_files(self) -> set[Path]:
        """What differs in the working tree. A new file counts only once it is added."""
        rows = [line.split("\t", 2) for line in self._lines("diff-index", "--numstat", "--no-renames", self.id)]
        return {self.top / name for added, removed, name in rows if (added, removed) != ("0", "0")}

    def write_tree(self, tree: Path) -> list[Path]:
        """Write the commit's files, through an index of our own. Gives what it added from the working tree."""
        index = tree.with_name(f"{tree.name}.index")
        (tree / ".git").mkdir(parents=True)  # It marks the project's root.
        plain = ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false"]
        _git(self.top, *plain, "read-tree", self.id, index=index)
        _git(self.top, *plain, "checkout-index", "--all", f"--prefix={tree.as_posix()}/", index=index)
        return self._add_ignored(tree)

    def _add_ignored(self, tree: Path) -> list[Path]:
        """Such as .env or an index. The old code may write to them, so only what is too large to copy is linked."""
        ignored = map(Path, self._lines("ls-files", "--others", "--ignored", "--exclude-standard", "--directory"))
        names = [name for name in ignored if _NOT_COPIED.isdisjoint(name.parts) and not os.path.lexists(tree / name)]
        sizes = {name: _size(self.top / name) for name in names if (tree / name).resolve().is_relative_to(tree)}
        room = _MOST_COPIED_BYTES
        for name in sorted(sizes, key=sizes.__getitem__):
            source, room = self.top / name, room - sizes[name]
            with suppress(OSError):  # It cannot be read, or it came with its folder.
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                if room < 0:
                    (tree / name).symlink_to(source)
                elif source.is_dir():
                    shutil.copytree(source, tree / name, symlinks=True)
                else:
                    shutil.copy2(source, tree / name)
        return list(sizes)

    def read(self, path: Path, reader: Callable[[Path], T]) -> T:
        """What `reader` makes of the file that was at this working-tree path."""
        name = Path(os.path.relpath(path.parent.resolve() / path.name, self.top)).as_posix()
        if name.startswith("../"):
            raise EvalkitError(f"{path} is outside the repository, so it has no version at {self.ref}. Move it in.")
        reply = _git(self.top, "cat-file", "--batch", "--follow-symlinks", query=f"{self.id}:{name}")
        header, _, content = reply.partition(b"\n")
        if header.split()[1:2] != [b"blob"]:
            raise EvalkitError(
                f"{name} is new: it does not exist at {self.ref}. Merge it there first; until then, give the "
                "baseline its own model and prompt in place of same_as and ref."
            )
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, path.name)
            copy.write_bytes(content[:-1])
            try:
                return reader(copy)
            except EvalkitError as error:
                raise EvalkitError(str(error).replace(str(copy), f"{self.ref}:{name}")) from None
