"""What blame found."""

import textwrap

from evalkit.api.run import Run
from evalkit.core.text import printable
from evalkit.data.storage import RunData
from evalkit.report.sections.blame import listing, reverted_texts
from evalkit.workflows.blame.result import COLUMNS


class Blame:
    """Made by `Suite.blame`. It is also stored with the `run`.

    Attributes:
        hunks: Likeliest first. A hunk that was never reverted by itself has no `recovery`.
        prompt: The texts that reverting the blamed hunks changes, by key: `system` or `user`.
        exit_code: That of `evalkit blame`: 0, or 2 if the budget or failed calls cut it short.
    """

    def __init__(self, data: RunData) -> None:
        record = data.info.blame
        assert record is not None
        self._data = data
        self.run = Run(data)
        self.hunks = data["blame"][COLUMNS].copy()
        self.summary, self.prompt = record.summary, dict(record.prompt)
        self.exit_code = 2 if record.outcome == "unfinished" else 0

    def __repr__(self) -> str:
        blocks = [self.summary, listing(self._data)]
        for key, text in reverted_texts(self._data).items():
            blocks += [f"The {key} prompt with that reverted:", textwrap.indent(text.rstrip("\n"), "    ")]
        return printable("\n\n".join(filter(None, blocks)))
