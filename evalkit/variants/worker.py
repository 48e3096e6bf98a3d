"""The process that runs a ref's code. The requests of `checkout.py` come pickled on standard input."""

import asyncio
import os
import pickle
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.extension import takes_ask
from evalkit.core.loop import in_thread, submit
from evalkit.core.project import reads
from evalkit.core.project.modules import files_of, fingerprint, is_own
from evalkit.core.project.sources import Fingerprints, Sources
from evalkit.core.spec import Description, import_name
from evalkit.data.messages import Arguments
from evalkit.models import Scope
from evalkit.models.user_code import UserCode, read_prompt
from evalkit.variants.conversations.toolbox import Toolbox
from evalkit.variants.function import Function, VariantReference, encode
from evalkit.variants.tools import Tool, ToolLike, bind_tool

_NO_LIMIT = 10**9  # The parent limits time and concurrency, and cancels a call that is late.
_CHANGES_A_FOLDER = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "shutil.rmtree")


class _Ask:
    """Sends the function's calls to the parent, where the cache, the budget and the ledger are."""

    def __init__(self, worker: "Worker", request: int) -> None:
        self._worker = worker
        self._request = request

    async def __call__(self, *arguments: Any, **keys: Any) -> Any:
        reply = asyncio.get_running_loop().create_future()
        self._worker.asked[id(reply)] = reply
        self._worker.send(self._request, "ask", (id(reply), arguments, keys))
        return await reply

    def __getattr__(self, name: str) -> Any:
        raise EvalkitError("at a ref, ask can be awaited, but not handed to a built-in variant or scorer.")


class Worker:
    """`tree` is the checkout, `top` the user's working tree, and `folder` the suite's place in the checkout."""

    def __init__(self, tree: Path, top: Path, folder: Path) -> None:
        self._tree, self._top, self._scope = tree, top, Scope(folder)
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # What the user's code prints must not mix with the replies.
        self._code = UserCode(_NO_LIMIT, None, nullcontext, os.environ)
        self._functions: list[Any] = []
        self._tools: list[list[Tool]] = []  # Of each prompt.
        self._toolboxes: dict[str, Toolbox] = {}  # By conversation.
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self.asked: dict[int, asyncio.Future[Any]] = {}
        reads.watch(top)
        sys.addaudithook(self._refuse_writes_through_links)

    def send(self, request: int, kind: str, value: Any) -> None:
        self._replies.write(pickle.dumps((request, kind, value)))
        self._replies.flush()

    async def receive(self, request: int, action: str, arguments: tuple[Any, ...]) -> None:
        if action == "cancel":
            if request in self._tasks:
                self._tasks[request].cancel()
        elif action == "answer":
            if not (reply := self.asked.pop(request)).done():
                (reply.set_exception if isinstance(arguments[0], Exception) else reply.set_result)(arguments[0])
        else:
            self._tasks[request] = asyncio.create_task(self._perform(request, action, arguments))

    async def _perform(self, request: int, action: str, arguments: tuple[Any, ...]) -> None:
        try:
            if action == "call":
                value: Any = await self._call(request, *arguments)
            elif action == "run_tool":
                value = await self._run_tool(*arguments)
            else:  # An import may start an event loop of its own, so it runs on a thread.
                loaders: dict[str, Any] = {"variant": self._variant, "tools": self._bind_tools, "prompt": read_prompt}
                value = await in_thread(loaders[action], *arguments)
            self._refuse_todays_files()
            self.send(request, "result", value)
        except Exception as error:
            self.send(request, "error", error if isinstance(error, Failure) else EvalkitError(str(error)))
        finally:
            del self._tasks[request]

    def _variant(self, keys: Description) -> tuple[int, Description, bool, Sources]:
        variant: Any = (VariantReference if "type" in keys else Function)(**keys).bind(self._scope)
        self._refuse_installed(keys.get("type") or keys["function"])
        self._functions.append(variant)
        return len(self._functions) - 1, variant.describe(), takes_ask(variant.function), variant.sources

    def _bind_tools(self, tools: list[ToolLike]) -> tuple[int, list[Tool]]:
        self._tools.append(bound := [bind_tool(tool, self._scope) for tool in tools])
        named = [tool | {"run": import_name(tool["run"])} if "run" in tool else tool for tool in bound]
        return len(self._tools) - 1, named

    async def _call(self, request: int, number: int, case: Case, asks: bool) -> tuple[str, Fingerprints]:
        variant = self._functions[number]
        keys = {"ask": _Ask(self, request)} if asks else {}
        value, _ = await self._code.call(variant.function, case, keys=keys, timeout=_NO_LIMIT)
        variant.sources.note_reads()
        return encode(value), variant.sources.seen

    async def _run_tool(self, number: int, conversation: str, case: Case, name: str, arguments: Arguments) -> str:
        if conversation not in self._toolboxes:
            self._toolboxes[conversation] = Toolbox(self._tools[number], case)
        return await self._toolboxes[conversation].run_function(name, arguments, self._code)

    def _refuse_writes_through_links(self, event: str, arguments: tuple[Any, ...]) -> None:
        """A large folder that git ignores is a link into the working tree."""
        is_write = event in _CHANGES_A_FOLDER or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_write and isinstance(arguments[0], str | os.PathLike):
            path = Path(os.fsdecode(arguments[0])).absolute()
            changed = (path if event == "open" else path.parent).resolve()
            is_outside = changed.is_relative_to(self._top) and not changed.is_relative_to(self._tree)
            if is_outside and path.is_relative_to(self._tree) and is_own(changed):
                raise PermissionError(f"the old code may not write to {changed}, which is too large to copy for it")

    def _refuse_installed(self, name: str) -> None:
        if not any(file.is_relative_to(self._tree) for file in files_of(name.partition(":")[0])):
            raise EvalkitError(
                f"'{name}' comes from outside the repository, so both sides would run the same code. "
                "Put the folder that holds its package on PYTHONPATH."
            )

    def _refuse_todays_files(self) -> None:
        """An absolute path, or an editable install, can lead the ref's code back into the working tree."""
        for file in list(reads.as_read):
            if file.is_relative_to(self._top) and not file.is_relative_to(self._tree):
                old = fingerprint(self._tree / file.relative_to(self._top))
                if old != reads.as_read[file] and file.is_file() and (old is not None or file.suffix == ".py"):
                    raise EvalkitError(
                        f"the old code read today's {file}. Have it find that file from `__file__` or from the "
                        "working directory, and put the folder that holds its package on PYTHONPATH."
                    )


def main() -> None:
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tree, top, folder, working_folder, sys.path[:] = pickle.load(requests)
    os.chdir(working_folder)
    # A process that the old code starts must import old code too.
    os.environ["PYTHONPATH"] = os.pathsep.join(entry for entry in sys.path if is_own(entry + os.sep))
    try:
        worker = Worker(tree, top, folder)
        while True:
            submit(worker.receive(*pickle.load(requests)))
    finally:  # The parent has ended, perhaps by a kill.
        shutil.rmtree(tree.parent, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    main()
