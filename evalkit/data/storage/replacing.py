"""Replacing a run's folder, or several of the user's files, all or nothing."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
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
    """Give each file its new content. Returns the folder that holds copies of what they held."""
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


@contextmanager
def folder_locked(folder: Path) -> Iterator[bool]:
    """Keep other runs out of `folder`. It gives whether the folder is empty."""
    from filelock import FileLock, Timeout

    target = folder.resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
    with ExitStack() as held:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(lock)
            held.callback(_remove_lock_file, Path(lock.lock_file))
            # An earlier run was killed while it swapped the folders.
            if _set_aside(target).exists() and not target.exists():
                _set_aside(target).rename(target)
            is_empty = not target.exists() or not any(target.iterdir())
        except Timeout:
            raise EvalkitError(f"another run is writing to {folder}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise EvalkitError(f"cannot write a run to {folder}: {error.strerror}.") from None
        yield is_empty


def _remove_lock_file(path: Path) -> None:
    with suppress(OSError):  # Windows keeps an open file, and the lock removes it there by itself.
        path.unlink()


def _set_aside(target: Path) -> Path:
    return target.with_name(f".{target.name}.previous")


def swap_folder(new: Path, target: Path) -> None:
    """The old run is deleted only once the new one is in its place."""
    old = _set_aside(target)
    try:
        if target.exists():
            shutil.rmtree(old, ignore_errors=True)
            target.rename(old)
        new.rename(target)
    except BaseException:
        if old.exists() and not target.exists():
            shutil.move(old, target)  # This copies the folder if renaming it fails again.
        raise
    shutil.rmtree(old, ignore_errors=True)
