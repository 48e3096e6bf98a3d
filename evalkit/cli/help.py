"""The list of commands in `evalkit --help`, grouped by what one is trying to do."""

from collections.abc import Mapping
from typing import Any

_TASKS = {
    "Start": ("init", "import"),
    "Get cases": ("collect", "cases", "coverage", "draft", "select"),
    "Run and decide": ("estimate", "run", "compare", "history"),
    "Find out why": ("patterns", "blame", "calibrate"),
    "Fix the prompt": ("propose", "promote"),
    "Check a pull request": ("gate", "comment"),
    "Share": ("report", "export"),
}
_INDENT_AND_GAP = 6


def write_commands(commands: Mapping[str, Any], formatter: Any) -> None:
    listed = {name for names in _TASKS.values() for name in names}
    tasks = _TASKS | {"More": tuple(name for name in commands if name not in listed)}
    name_width = max(map(len, commands))
    help_width = formatter.width - name_width - _INDENT_AND_GAP
    for task, names in tasks.items():
        rows = [(name.ljust(name_width), commands[name].get_short_help_str(help_width)) for name in names]
        if rows:
            with formatter.section(task):
                formatter.write_dl(rows)
