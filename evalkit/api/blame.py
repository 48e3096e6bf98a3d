"""What blame found."""

import textwrap

import pandas as pd

from evalkit.api.run import Run
from evalkit.core.text import printable
from evalkit.data.storage import RunData
from evalkit.report.sections.blame import listing, reverted_texts
from evalkit.workflows.blame.result import COLUMNS


class Blame:
    """Made by `Suite.blame`. It is also stored with the run."""

    def __init__(self, data: RunData) -> None:
        self._data = data
        record = data.info.blame
        assert record is not None
        self._record = record

    @property
    def run(self) -> Run:
        return Run(self._data)

    @property
    def hunks(self) -> pd.DataFrame:
        """Likeliest first. A hunk that was never reverted by itself has no `recovery`."""
        return self._data["blame"][COLUMNS].copy()

    @property
    def summary(self) -> str:
        return self._record.summary

    @property
    def prompt(self) -> dict[str, str]:
        """The texts that reverting the blamed hunks changes, by key: `system` or `user`."""
        return dict(self._record.prompt)

    @property
    def exit_code(self) -> int:
        """That of `evalkit blame`: 0, or 2 if the budget or failed calls cut it short."""
        return 2 if self._record.outcome == "unfinished" else 0

    def __repr__(self) -> str:
        blocks = [self.summary, listing(self._data)]
        for key, text in reverted_texts(self._data).items():
            blocks += [f"The {key} prompt with that reverted:", textwrap.indent(text.rstrip("\n"), "    ")]
        return printable("\n\n".join(filter(None, blocks)))
