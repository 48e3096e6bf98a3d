"""The token limit that a budget gives a call whose model has no max_tokens. It never shapes a reply that is used."""

import re
from dataclasses import dataclass

from evalkit.models.request import CallError, Reply

FEWEST_TOKENS = 16  # The Responses API takes no lower limit.
_GROWTH = 4
_NAMES_THE_LIMIT = re.compile("max_?(completion_|output_?|new_)?tokens")
_TOO_LOW = re.compile("could not finish|must be greater than (?!or equal)")
_TOO_HIGH = re.compile(r"too (large|high|big)|at most|less than|exceed|greater than|maximum|range|between|> \d|<=")
_OUT_OF_TOKENS = re.compile("length|max.*tokens|malformed", re.IGNORECASE)  # Finish reasons, as servers spell them.


@dataclass
class TokenLimit:
    """The budget grants `wanted` tokens if it can, and refuses the call if it cannot pay for `fewest`."""

    wanted: int
    fewest: int = FEWEST_TOKENS
    is_sent: bool = True

    def raise_above(self, limit: int) -> None:
        self.fewest, self.wanted = 2 * limit, _GROWTH * limit

    def adapt(self, limit: int, error: CallError) -> bool:
        """Whether the server refused the limit itself, and the call should go again with another."""
        words = error.server_message.lower()
        names_it = error.action != "resend" and _NAMES_THE_LIMIT.search(words)
        if names_it and _TOO_LOW.search(words) and "less than" not in words:
            self.raise_above(limit)
        elif error.kind == "context_length" or (names_it and _TOO_HIGH.search(words)):
            # The model cannot write so much, so the same reserve covers a call with no limit.
            self.fewest, self.wanted, self.is_sent = limit, limit, False
        elif error.kind == "request_too_large" and limit // 2 >= self.fewest:
            self.wanted = limit // 2  # A rate limit counts the whole of it.
        else:
            return False
        return True


def was_cut(reply: Reply) -> bool:
    """Whether the budget's limit ended the reply. One that ended far short of it met a limit of the server's own."""
    if reply.limit is None:
        return False
    if reply.usage and reply.usage.output == reply.limit:  # Some servers then say `stop` or `tool_calls`, or nothing.
        return True
    written = reply.text and reply.text + str([reply.tool_calls, reply.other_fields])  # Reasoning counts too.
    most_tokens = reply.usage.output if reply.usage else len(written.encode()) or reply.limit
    return most_tokens >= reply.limit / 2 and bool(_OUT_OF_TOKENS.search(str(reply.finish_reason)))
