"""The private event loop, so that a blocking call works alike in a script and in Jupyter.

One loop serves the whole process: users' async clients bind to the loop that first used them, and must
still work in the next run.
"""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from evalkit.core.errors import EvalkitError

T = TypeVar("T")
_THREAD_NAME = "evalkit-loop"
_STARTING = threading.Lock()  # Else two threads that begin together would each make a loop.


class Exited(Exception):
    """Code called sys.exit(). A SystemExit itself would end the event loop."""


@functools.cache
def _loop(_process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()
    return loop


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _STARTING:
        loop = _loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(work, loop)


def block_on(work: Coroutine[Any, Any, T], tick: Callable[[], None] = lambda: None) -> T:
    """Wait for `work`, calling `tick` on this thread. An interrupt cancels it and lets it tidy up."""
    if threading.current_thread().name == _THREAD_NAME:
        work.close()
        raise EvalkitError("a blocking evalkit call was made inside an async variant or scorer; await it.")
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = submit(watched())
    try:
        while wait([future], timeout=0.1).not_done:
            tick()
    except BaseException:
        future.cancel()
        ended.wait(timeout=5)
        raise
    return future.result()


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Run blocking code on a daemon thread, so that code which hangs cannot keep the process alive."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except SystemExit as error:
            future.set_exception(Exited(error.code))
        except BaseException as error:
            # A future cannot carry StopIteration, and callers catch only Exception, which `pytest.fail` is not.
            is_ordinary = isinstance(error, Exception) and not isinstance(error, StopIteration)
            future.set_exception(error if is_ordinary else RuntimeError(repr(error)))

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)
