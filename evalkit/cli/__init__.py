"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import copy
import gc
import io
import logging
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import evalkit
from evalkit.cli import causes, data, golden_set, pull_request, results, running
from evalkit.core.errors import EvalkitError
from evalkit.core.secrets import scrub
from evalkit.core.text import notify, printable

# `evalkit --help` lists the commands by what one is trying to do.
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


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(scrub(super().format(record)))


def _start_logging(verbose: bool) -> None:
    """Only our own logger is turned up, as those of HTTP libraries print headers and bodies."""
    logger = logging.getLogger("evalkit")
    if verbose and not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_LogFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)


def _add_to_commands(group: Any, option: Any) -> None:
    for command in getattr(group, "commands", {}).values():
        command.params.append(option)
        _add_to_commands(command, option)


class _Commands(TyperGroup):
    """Lists the commands by task, takes --verbose anywhere, and shows an expected failure as one message."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        verbose = copy.copy(next(option for option in self.params if option.name == "verbose"))
        verbose.expose_value = False
        _add_to_commands(self, verbose)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except EvalkitError as error:
            notify(f"Error: {error}")
            raise typer.Exit(2) from None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        listed = {name for names in _TASKS.values() for name in names}
        tasks = _TASKS | {"More": tuple(name for name in self.commands if name not in listed)}
        name_width = max(map(len, self.commands))
        help_width = formatter.width - name_width - _INDENT_AND_GAP
        for task, names in tasks.items():
            rows = [(name.ljust(name_width), self.commands[name].get_short_help_str(help_width)) for name in names]
            if rows:
                with formatter.section(task):
                    formatter.write_dl(rows)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"evalkit {evalkit.__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=_Commands,
    help="Do you ship the edited prompt? Exit codes: 0 passed, 1 failed a gate, 2 no decision, 3 waiting for a batch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _group in (running, results, pull_request, data, causes, golden_set):
    app.add_typer(_group.app)


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", callback=_start_logging, help="Log each step and call to standard error.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000, 20, 100)  # A command makes many lasting objects; frequent collections only slow it.
    atexit.register(gc.freeze)  # And nothing is gained by collecting them on the way out.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A terminal shows only its own encoding. A file or a pipe gets the whole text.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        app(prog_name="evalkit")
    except Exception:  # A fault of ours must not exit 1, which says that a gate failed.
        sys.excepthook(*sys.exc_info())
        sys.exit(2)
