"""The providers that a model's `provider` key can name, with their usual addresses and keys."""

import re
from typing import NamedTuple

OPENAI_ADDRESS = "https://api.openai.com/v1"
_RECENT_GPT = re.compile(r"gpt-(5\.[6-9]|[6-9])")


class Provider(NamedTuple):
    key_variables: tuple[str, ...]
    address: str | None = None
    address_variable: str = ""


# None stands for Chat Completions, which evalkit speaks itself. The others go through pydantic-ai.
TESTED = {
    None: Provider(("OPENAI_API_KEY",), OPENAI_ADDRESS, "OPENAI_BASE_URL"),
    "openai-responses": Provider(("OPENAI_API_KEY",), OPENAI_ADDRESS, "OPENAI_BASE_URL"),
    "anthropic": Provider(("ANTHROPIC_API_KEY",), "https://api.anthropic.com", "ANTHROPIC_BASE_URL"),
    "google": Provider(
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL"
    ),
}
OTHER_NAMES = {"openai": None, "openai-chat": None, "gemini": "google", "google-gla": "google"}


def is_recent_gpt(name: str) -> bool:
    """From GPT-5.6 on, a prompt's cache needs marks, and images are read at their full size."""
    return _RECENT_GPT.search(name.lower()) is not None


def provider_named(name: str | None) -> Provider:
    """pydantic-ai knows the address of any provider that is not listed here."""
    if name is None or name in TESTED:
        return TESTED[name]
    return Provider((f"{name.upper().replace('-', '_')}_API_KEY",))
