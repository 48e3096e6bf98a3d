"""Lists the report of each failed `check()` at the end of pytest's output. It imports nothing else of evalkit."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    lines = []
    for failure in terminalreporter.getreports("failed"):
        message = getattr(getattr(failure.longrepr, "reprcrash", None), "message", "")
        lines += [f"{failure.nodeid}: {path}" for path in re.findall(r"\nReport: (.+report\.html)\Z", message)]
    if lines:
        terminalreporter.section("evalkit reports")
        terminalreporter.write_line("\n".join(lines))
