"""A real headless Chromium. `with opened(path) as page:` gives a Playwright page on that HTML file.

Leaving the block fails the test if the page logged an error, opened a dialog or asked for anything but itself.
"""

import asyncio
import atexit
import functools
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# This list replaces Playwright's own, so it repeats the part of that which matters here.
UNUSED_FEATURES = [
    # The address bar's popups are pages too. They load with each window, and cost as much as the report does.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"),
    # These would use the network.
    *("AimEnabled", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints"),
    *("PreconnectToSearch", "Translate", "HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable"),
    # Playwright needs these off.
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "PaintHolding"),
    "ThirdPartyStoragePartitioning",
]
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    f"--disable-features={','.join(UNUSED_FEATURES)}",
]


@functools.cache
def _started():
    """The one browser of this process, and the event loop that Playwright drives it with."""
    found = next(filter(None, map(shutil.which, NAMES)), None)
    if found is None:
        pytest.skip("no chromium or google-chrome on PATH")
    playwright = sync_playwright().start()
    browser = playwright.chromium.launch(executable_path=found, args=FLAGS)
    atexit.register(_stop, playwright)
    return browser, asyncio.get_running_loop()


def _stop(playwright):
    with chromium() as browser:
        browser.close()
        playwright.stop()


@contextmanager
def chromium():
    """The browser. Playwright marks its loop as running, which outside this block would make `asyncio.run` fail."""
    loop_before = asyncio._get_running_loop()
    browser, loop = _started()
    asyncio._set_running_loop(loop)
    try:
        yield browser
    finally:
        asyncio._set_running_loop(loop_before)


@contextmanager
def opened(path, fragment="", browser=None, width=1440, height=900, **options):
    """`options` are those of Playwright's `new_context`, such as color_scheme or java_script_enabled."""
    if browser is None:
        with chromium() as own, opened(path, fragment, own, width, height, **options) as page:
            yield page
        return
    address, faults = Path(path).resolve().as_uri(), []

    def requested(request):
        if not request.url.startswith((address, "data:", "blob:")):
            faults.append(f"requested {request.url}")

    with browser.new_context(viewport={"width": width, "height": height}, offline=True, **options) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("request", requested)
        page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: faults.append(error.stack or str(error)))
        page.on("dialog", lambda dialog: (faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.goto(address + fragment)
        yield page
        assert not faults, faults
