"""The product inside a real Jupyter kernel."""

import shutil
import threading

import pytest
from jupyter_client.manager import start_new_kernel

import evalkit as ek

from helpers import write_suite
from server import default


@pytest.fixture
def kernel():
    manager, client = start_new_kernel()

    def execute(code):
        shown = []
        reply = client.execute_interactive(code, timeout=120, output_hook=lambda m: shown.append(m["content"]))
        assert not [output for output in shown if output.get("name") == "stderr"]  # Jupyter shows that in red.
        return reply["content"], "".join(output.get("text", "") for output in shown)

    execute("import evalkit as ek")
    yield manager, execute
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_two_runs_and_one_after_an_interrupt(server, kernel):
    manager, execute = kernel
    write_suite(10, run={"concurrency": 4})
    for _ in range(2):
        reply, shown = execute("print('scored', ek.Suite.from_yaml().run(cache=False).scores.score.count())")
        assert "scored 20" in shown
        assert "10/10 cases, 0 errors, $" in shown

    shutil.rmtree(".evalkit")  # Those runs stored their replies.
    server.requests.clear()
    answered, gate, lock = [], threading.Event(), threading.Lock()

    def hang_after_twelve(call):
        with lock:
            answered.append(call)
            place = len(answered)
        if place == 16:  # All four places now hang, so the first twelve replies have arrived.
            manager.interrupt_kernel()
        if place > 12:
            gate.wait()
        return default(call)

    server.respond = hang_after_twelve
    reply, shown = execute("ek.Suite.from_yaml().run(out='out')")  # It returns though its calls never do.
    gate.set()
    assert reply["ename"] == "KeyboardInterrupt"
    assert reply["traceback"] == ["Stopped. ek.load('out') opens what was done; running again pays only for the rest."]
    stopped = ek.load("out")
    assert (stopped.status, len(stopped.scores)) == ("interrupted", 20)
    assert list(stopped.calls["error"].notna()) == [False] * 12 + [True] * 4  # The calls that were cut off count too.

    server.respond = default
    reply, shown = execute("print('scored', ek.Suite.from_yaml().run(out='out').scores.score.count())")
    assert "scored 20" in shown
    assert len(server.requests) == 40 + 4


def test_a_refusal_shows_its_message_and_no_traceback(server, kernel):
    _, execute = kernel
    write_suite(2)
    reply, _ = execute("ek.Suite.from_yaml().promote()")
    assert reply["ename"] == "EvalkitError"
    assert reply["traceback"] == [
        "EvalkitError: nothing has been tried yet against this baseline. Call try_edit first, or name a version."
    ]
