"""Which part of a prompt edit did the damage."""

from evalkit.blame.result import Blame
from evalkit.blame.run import blame

__all__ = ["Blame", "blame"]
