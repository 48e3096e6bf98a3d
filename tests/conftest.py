import compileall
import gc
import os
import sys

import pytest
from clock import simulated
from hypothesis import HealthCheck, settings

# It takes `render_page` by name. Imported later, it could keep the stand-in of `without_the_page` for good.
import evalkit.report.saving

from server import Server

settings.register_profile(
    "quick", derandomize=True, max_examples=20, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_configure():
    """Many tests start a process. It need not compile the package again, nor start threads for large matrices."""
    compileall.compile_dir(evalkit.__path__[0], quiet=2)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="module")
def quick_garbage_collection():
    """What has been imported so far stays to the end, so no later collection needs to look at it."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def other_test_modules_hidden(request):
    """evalkit would take them for modules of the user's project, and trace the imports of each after every edit."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in sys.modules if name.startswith("test_") and name != request.module.__name__]:
            patch.delitem(sys.modules, name)
        yield


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Every test works in its own folder, with its own loopback server as the default address."""
    scripted = Server()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # A run adds its folder, and each later run would search it.
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "GITHUB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    monkeypatch.setenv("OPENAI_API_KEY", "fake-key-5150")
    yield scripted
    scripted.close()
    assert not scripted.faults, "the test's own script failed"


@pytest.fixture
def clock(monkeypatch):
    """The test's calls are made in simulated time."""
    with simulated(monkeypatch) as simulated_clock:
        yield simulated_clock


@pytest.fixture
def without_the_page(request, monkeypatch):
    """Drawing report.html is most of a small run's time. A test that is marked `page` still does it."""
    if not request.node.get_closest_marker("page"):
        monkeypatch.setattr("evalkit.report.page.render_page", lambda *_, **__: "")
