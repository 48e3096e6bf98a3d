"""Several suites on one screen: a row for each, in the terminal and in the pull request comment."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from evalkit.report.markdown import LIMIT, marker
from evalkit.report.markdown_blocks import byte_size, fold_out, table, take_fitting
from evalkit.report.terminal import aligned

# By exit code, the worst first.
_RESULTS = {1: ("❌", "failed"), 2: ("⚠️", "no decision"), 3: ("⏳", "waiting"), 0: ("✅", "passed")}
_NOT_GATED = ("⚪", "not gated")


class SuiteResult(NamedTuple):
    suite: str
    exit_code: int
    sentence: str  # The decision, or why the suite was not run.
    folder: str | None = None
    is_gated: bool = True

    @property
    def outcome(self) -> tuple[str, str]:
        """A suite with no gate exits 0 whatever its advice, which is no pass."""
        return _RESULTS[self.exit_code] if self.is_gated or self.exit_code else _NOT_GATED


def worst_exit_code(codes: Iterable[int]) -> int:
    return min(codes, key=list(_RESULTS).index)


def _opening(results: Sequence[SuiteResult]) -> str:
    words = [result.outcome[1] for result in results]
    counts = ", ".join(f"{words.count(word)} {word}" for _, word in (*_RESULTS.values(), _NOT_GATED) if word in words)
    return f"Suites: {counts}."


def render_text(results: Sequence[SuiteResult]) -> str:
    rows = [[result.suite, result.outcome[1], result.sentence] for result in results]
    return "\n".join([_opening(results), *aligned(rows)])


def render_comment(results: Sequence[SuiteResult], comments: dict[str, str], report_url: str | None) -> str:
    """`comments` has each run's own comment, by its folder. They follow in folds, the worst first, while they fit."""
    worst_first = sorted(results, key=lambda result: list(_RESULTS).index(result.exit_code))
    rows = [[each.suite, " ".join(each.outcome), each.sentence] for each in worst_first]
    key = " ".join(sorted(result.suite for result in results))
    blocks = [f"{marker(key)}\n**{_opening(results)}**", table([["suite", "result", "decision"], *rows], 400)]
    if report_url:
        blocks.append(f"[Full reports]({quote(report_url[:2000], safe=':/?&=#%+~@')})")
    room = LIMIT - byte_size("\n\n".join(blocks)) - 300
    for result in worst_first:
        if result.folder is not None:
            body = comments[result.folder].partition("\n")[2]
            fold = take_fitting([fold_out(result.suite, body)], room)
            room -= sum(byte_size(each) + 2 for each in fold)
            blocks += fold
    return "\n\n".join(blocks) + "\n"
