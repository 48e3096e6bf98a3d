"""Replacing several of the user's files, all or nothing, with a copy of what they held."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify

_FOLDER = Path(".evalkit", "replaced")
# It lists the files while they are being replaced. If it is still there afterwards, the process was killed.
_JOURNAL = _FOLDER / "unfinished.json"


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Wait until no other process is replacing files of the project in `root`."""
    from filelock import FileLock

    try:
        with FileLock((root / _FOLDER / ".lock").resolve(), is_singleton=True):
            yield
    except OSError as error:
        raise EvalkitError(f"cannot write {error.filename}: {error.strerror}. Fix that and try again.") from None


def replace_files(root: Path, contents: Mapping[Path, bytes]) -> Path:
    """Give each file its new content. Returns the folder that holds the copies."""
    copies = _FOLDER / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
    with locked(root):
        (root / copies).mkdir()
        journal = []
        for number, (file, content) in enumerate(contents.items(), 1):
            copy = copies / f"{number}-{file.name}"
            shutil.copy2(file, root / copy)
            journal.append([os.path.relpath(file.resolve(), root.resolve()), str(copy), _hash(content)])
        swap(root / _JOURNAL, json.dumps(journal).encode())
        try:
            for file, content in contents.items():
                swap(file.resolve(), content)
        except BaseException:
            undo_unfinished(root)
            raise
        (root / _JOURNAL).unlink()
    return root / copies


def undo_unfinished(root: Path) -> None:
    """Put back the files of a replacement that was cut short. One that has been edited since is left alone."""
    journal = root / _JOURNAL
    if not journal.exists():
        return
    with locked(root):
        if not journal.exists():  # Its process was still at work, and has now finished.
            return
        for name, copy, written in json.loads(journal.read_bytes()):
            file = root / name
            _draft(file).unlink(missing_ok=True)
            if file.exists() and _hash(file.read_bytes()) == written:
                swap(file, (root / copy).read_bytes())
                notify(f"Note: a promotion was cut short, so {file} is put back as it was. Promote again.")
        journal.unlink()


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _draft(file: Path) -> Path:
    return file.with_name(f".{file.name}.new")


def swap(file: Path, content: bytes) -> None:
    """The file keeps its permissions, and no reader ever sees half of it."""
    draft = _draft(file)
    draft.write_bytes(content)
    if file.exists():
        shutil.copymode(file, draft)
    draft.replace(file)
