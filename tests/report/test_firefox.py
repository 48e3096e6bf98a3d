"""The report in Firefox, opened as a file. Playwright needs its own build, so this speaks WebDriver BiDi itself."""

import asyncio
import json
import shutil
import subprocess
from contextlib import contextmanager

import aiohttp
import pytest

from helpers import suite

READ_THE_REPORT = """(async () => {
  const until = async (selector) => {
    while (!document.querySelector(selector)) await new Promise((resume) => setTimeout(resume, 50));
  };
  document.querySelector("nav a[href='#tab-scores']").click();
  await until("[data-chart=distribution] svg");
  location.hash = "q=question+29";
  await until("details.case[data-case=c29]:only-of-type");
  return document.body.innerText;
})()"""


@contextmanager
def firefox(profile):
    """Gives the address of a headless Firefox's remote control."""
    program = shutil.which("firefox") or shutil.which("firefox-esr")
    if program is None:
        pytest.skip("no firefox on PATH")
    arguments = [program, "--headless", "--offline", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[-1] for line in process.stderr if "BiDi listening on" in line)
        finally:
            process.terminate()


async def evaluate(address, page, script):
    """The script's result on the page, and the errors that the page logged."""
    errors = []
    async with aiohttp.ClientSession() as session, session.ws_connect(f"{address}/session") as socket:

        async def send(method, **params):
            await socket.send_json({"id": 1, "method": method, "params": params})
            while (message := json.loads((await socket.receive(timeout=120)).data))["type"] == "event":
                if message["params"]["level"] == "error":
                    errors.append(message["params"]["text"])
            assert message["type"] == "success", message
            return message["result"]

        await send("session.new", capabilities={})
        await send("session.subscribe", events=["log.entryAdded"])
        tab = (await send("browsingContext.create", type="tab"))["context"]
        await send("browsingContext.navigate", context=tab, url=page.resolve().as_uri(), wait="complete")
        reply = await send("script.evaluate", expression=script, target={"context": tab}, awaitPromise=True)
    return reply["result"]["value"], errors


def test_the_decision_the_charts_and_the_search_work(tmp_path):
    run = suite(30).run()
    (tmp_path / "profile").mkdir()
    with firefox(tmp_path / "profile") as address:
        text, errors = asyncio.run(evaluate(address, run.report(), READ_THE_REPORT))
    assert "No harm found in v2" in text
    assert errors == []
