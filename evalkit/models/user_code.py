"""Running users' own functions: sync or async, here or on their executor."""

import asyncio
import functools
import importlib
import inspect
import os
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, asynccontextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.loop import Exited, in_thread
from evalkit.core.project import reads
from evalkit.core.project.modules import packages_around, put_on_path
from evalkit.core.secrets import protect_environment, scrub
from evalkit.core.text import clean, shorten
from evalkit.data.files import read_text
from evalkit.data.python_strings import literal_text, split_name

FUNCTION_EXIT = "function_exit"  # A kind of failure that fails the run: the code meant to end the program.
_ORIGINS: dict[int, tuple[Any, str, str]] = {}  # By id: a function that was loaded by name, its folder and that name.


def load(folder: str, name: str) -> Any:
    """What `package.module:name` names, looked for in `folder` first. An edited module is imported again."""
    module, _, attribute = name.partition(":")
    reads.watch(Path(folder))
    reads.drop_outdated(module, put_on_path(Path(folder)))
    importlib.invalidate_caches()
    loaded = functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    _ORIGINS[id(loaded)] = (loaded, folder, name)
    return loaded


def read_prompt(path: Path) -> str:
    """A file's text, or the string that `FILE.py:NAME` names. The file is imported only if that is no plain literal."""
    file, name = split_name(path)
    source = read_text(file)
    text = source if name is None else literal_text(source, name, file)
    if text is not None:
        return text
    file = file.resolve()
    folder = [file, *packages_around(file)][-1].parent
    module = ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
    try:
        value = load(str(folder), f"{module}:{name}")
    except (Exception, SystemExit) as error:  # Importing runs the user's code.
        raise EvalkitError(f"cannot load {name} from {file.name}: {type(error).__name__}: {error}") from None
    if not isinstance(value, str):
        raise EvalkitError(f"{name} in {file.name} is a {type(value).__name__}. Name a string, or use `function`.")
    return value


def _on_worker(_token: str, function: Any, arguments: tuple[Any, ...], keys: Mapping[str, Any]) -> tuple[Any, float]:
    """Run on an executor. The unique token keeps a cluster from merging repeats into one task.

    A function that the suite names by text comes as its folder and name, and the worker loads it.
    """
    function = load(*function) if isinstance(function, tuple) else function
    start = perf_counter()
    value = function(*arguments, **keys)
    if inspect.iscoroutine(value):
        value = asyncio.run(value)
    return value, perf_counter() - start


@asynccontextmanager
async def supervised(timeout: float) -> AsyncIterator[asyncio.Timeout]:
    """Limits the time of the user's code, and turns its exceptions into Failures that hold no key."""
    try:
        async with asyncio.timeout(timeout) as limit:
            yield limit
    except Failure:  # One of its calls to a model failed.
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():  # The run is being stopped.
            raise
        if limit.expired():
            raise Failure("timeout", f"the function took over {timeout:g} s; raise its timeout") from None
        if isinstance(error, SystemExit | Exited):
            cure = "return an answer, or raise an exception"
            raise Failure(FUNCTION_EXIT, f"the function called sys.exit({error}); {cure}") from None
        protect_environment(os.environ)  # The user's code may have loaded further keys.
        cause = scrub(f"{type(error).__name__}: {error}")
        raise Failure("function_error", clean(shorten(cause, 1000))) from None


class UserCode:
    """Calls users' functions with a limit on concurrency and time."""

    def __init__(
        self,
        concurrency: int,
        executor: Executor | None,
        busy: Callable[[], AbstractContextManager[None]],
        environment: Mapping[str, str],
    ) -> None:
        self._slots = asyncio.Semaphore(concurrency)
        self._executor = executor
        self._busy = busy
        protect_environment(environment)

    async def call(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        keys: Mapping[str, Any] | None = None,
        timeout: float,
        here: bool = False,
    ) -> tuple[Any, float]:
        """What the function returned and the seconds that it took. Its exceptions become Failures.

        `here` keeps it off the executor, for a function that changes objects of this process.
        """
        with self._busy():
            async with self._slots, supervised(timeout):
                return await self._run(function, arguments, keys or {}, here)

    async def _run(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], keys: Mapping[str, Any], here: bool
    ) -> tuple[Any, float]:
        if self._executor is not None and not here:
            sent = _ORIGINS[id(function)][1:] if id(function) in _ORIGINS else function
            return await asyncio.wrap_future(self._executor.submit(_on_worker, uuid.uuid4().hex, sent, arguments, keys))
        start = perf_counter()
        call = functools.partial(function, *arguments, **keys)
        value = call() if inspect.iscoroutinefunction(function) else await in_thread(call)
        if inspect.isawaitable(value):
            value = await value
        return value, perf_counter() - start
