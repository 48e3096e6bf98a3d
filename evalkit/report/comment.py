"""How a pull request comment is known again."""

from evalkit.core.text import digest


def marker(key: str) -> str:
    """The hidden first line by which a comment is found again."""
    return f"<!-- evalkit {digest(key)[:12]} -->"
