"""Files as they were at a git ref. The user's working tree, index and branches are only ever read."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from evalkit.core.errors import EvalkitError

T = TypeVar("T")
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

    def write_tree(self, tree: Path) -> None:
        """Write the commit's files, through an index of our own. What git ignores, such as .env, is linked in."""
        index = tree.with_name(f"{tree.name}.index")
        (tree / ".git").mkdir(parents=True)  # It marks the project's root.
        plain = ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false"]
        _git(self.top, *plain, "read-tree", self.id, index=index)
        _git(self.top, *plain, "checkout-index", "--all", f"--prefix={tree.as_posix()}/", index=index)
        for name in map(Path, self._lines("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")):
            if "__pycache__" not in name.parts and (tree / name.parent).resolve().is_relative_to(tree):
                with suppress(OSError):  # The commit has such a file, or lacks its folder.
                    (tree / name).symlink_to(self.top / name)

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
