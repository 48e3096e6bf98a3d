"""A temporary checkout of another commit, and the process in which its code runs."""

import asyncio
import gc
import itertools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from evalkit.core.errors import Failure
from evalkit.core.project.modules import is_own, put_on_path
from evalkit.core.project.reads import original_environment
from evalkit.models.ask import Ask
from evalkit.models.user_code import FUNCTION_EXIT

Inbox = Callable[[str, Any], object]  # Takes the kind and the value of each message about one request.


class Checkout:
    """`write` fills a folder with the commit's files. The process and the folder go when this object does."""

    def __init__(self, write: Callable[[Path], list[Path]], top: Path, suite_folder: Path) -> None:
        gc.collect()  # It ends the processes of earlier runs, which a notebook would otherwise pile up.
        self._top = top
        self._tree = Path(tempfile.mkdtemp(prefix="evalkit-")).resolve() / top.name
        weakref.finalize(self, shutil.rmtree, self._tree.parent, ignore_errors=True)
        self.ignored = write(self._tree)  # No commit has these, so they are today's.
        put_on_path(suite_folder.resolve())
        folder, working_folder = self.place_of(suite_folder), self.place_of(Path())
        for each in (folder, working_folder):
            each.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-P", "-u", "-m", "evalkit.variants.worker"]
        # In a session of its own it outlives a signal to our process group, and then removes the checkout.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=original_environment(), start_new_session=True
        )
        weakref.finalize(self, _stop, self._process)
        self._numbers = itertools.count()
        self._inboxes: dict[int, Inbox] = {}
        self._reader = threading.Thread(target=_deliver, args=(self._process.stdout, self._inboxes), daemon=True)
        self._reader.start()
        search_path = [str(self.place_of(Path(entry))) if is_own(f"{entry}{os.sep}") else entry for entry in sys.path]
        self._send(self._tree, top, folder, working_folder, search_path)

    def place_of(self, path: Path) -> Path:
        """Where a path of the working tree lies in the checkout. Any other stays as it is."""
        path = path.resolve()
        return self._tree / path.relative_to(self._top) if path.is_relative_to(self._top) else path

    def _send(self, *message: object) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):  # The process has ended, which the reader reports.
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    async def request(self, action: str, *arguments: object, ask: Ask | None = None) -> Any:
        """What the worker's method gives. Its calls to models are made here, with `ask`."""
        number, loop = next(self._numbers), asyncio.get_running_loop()
        messages: asyncio.Queue[tuple[str, Any]] = asyncio.Queue()
        self._inboxes[number] = lambda kind, value: loop.call_soon_threadsafe(messages.put_nowait, (kind, value))
        asking = []
        try:
            if not self._reader.is_alive():
                raise _ended()
            self._send(number, action, arguments)
            while True:
                kind, value = await messages.get()
                if kind == "result":
                    return value
                if kind == "error" or ask is None:
                    raise value
                asking.append(asyncio.create_task(self._answer(ask, *value)))
        except asyncio.CancelledError:
            self._send(number, "cancel", ())
            raise
        finally:
            del self._inboxes[number]
            for task in asking:
                task.cancel()

    async def _answer(self, ask: Ask, number: int, arguments: tuple[Any, ...], keys: dict[str, Any]) -> None:
        try:
            reply = await ask(*arguments, **keys)
        except Exception as error:  # It is raised where the function waits, as in this process.
            reply = error
        self._send(number, "answer", (reply,))


def _ended() -> Failure:
    return Failure(FUNCTION_EXIT, "the process that runs the ref's code has ended. What it printed may say why")


def _deliver(replies: IO[bytes], inboxes: dict[int, Inbox]) -> None:
    with replies, suppress(EOFError, pickle.UnpicklingError):
        while True:
            number, kind, value = pickle.load(replies)
            if inbox := inboxes.get(number):
                inbox(kind, value)
    for inbox in list(inboxes.values()):
        inbox("error", _ended())


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()
    with suppress(OSError):
        process.stdin.close()  # type: ignore[union-attr]
