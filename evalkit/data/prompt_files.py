"""Prompt files that hold more than the prompt: front matter, model settings, test data."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from evalkit.core.errors import EvalkitError
from evalkit.core.spec import Description
from evalkit.core.transcript import Message
from evalkit.data.files import parse_yaml, read_text
from evalkit.data.messages import standard_role

_FRONT_MATTER = re.compile(r"(?s)\s*---[ \t]*\n(.*?\n)?---[ \t]*(?:\n|\Z)")
_ROLE_LINE = re.compile(r"(?im)^[ \t]*#?[ \t]*(system|developer|user|assistant)[ \t]*(?:\[[^\]\n]*\])?[ \t]*:[ \t]*$")
_HISTORY_LOOP = re.compile(
    r"\{%-?\s*for\s+(\w+)\s+in\s+([\w.]+)\s*-?%\}\s*#?\s*\{\{\s*\1\.role\s*\}\}\s*:"
    r"\s*\{\{\s*\1\.content\s*\}\}\s*\{%-?\s*endfor\s*-?%\}"
)
_WITH_FRONT_MATTER = (".prompty", ".prompt", ".md", ".mdx", ".markdown")
_DESCRIPTIVE_KEYS = ("name", "description", "authors", "version", "tags", "title", "messages")


class PromptFile(NamedTuple):
    """`content` is a list of messages, or plain text where the file names no roles."""

    content: str | list[Message]
    unsent: Description  # What the file holds that is not sent and that its owner might expect to count.

    @property
    def left_out(self) -> list[str]:
        return list(self.unsent)

    def prompt_keys(self, text_key: str) -> Description:
        """Those of a Prompt's `system`, `messages` and `user` that the file fills. Plain text goes to `text_key`."""
        if isinstance(self.content, str):
            return {text_key: self.content}
        keys: Description = {}
        between = list(self.content)
        for key, position in (("system", 0), ("user", -1)):
            if between and between[position]["role"] == key and isinstance(between[position].get("content"), str):
                keys[key] = between.pop(position)["content"]
        return keys | ({"messages": between} if between else {})


def parse_prompt_file(text: str, path: Path) -> PromptFile | None:
    """None if the file is only a prompt."""
    name = path.name.lower()
    if name.endswith((".yml", ".yaml", ".json")):
        return _from_document(text, path)
    return _from_markdown(text, path) if name.endswith(_WITH_FRONT_MATTER) else None


def unsent_settings(path: Path) -> Description:
    """What the file holds beside its prompt and its cases."""
    parsed = parse_prompt_file(read_text(path).replace("\r\n", "\n"), path)
    return {key: value for key, value in parsed.unsent.items() if key != "testData"} if parsed else {}


def _left_out(keys: dict[Any, Any]) -> Description:
    return {str(key): value for key, value in keys.items() if (value or value == 0) and key not in _DESCRIPTIVE_KEYS}


def _from_document(text: str, path: Path) -> PromptFile | None:
    """GitHub's `.prompt.yml`. Any other YAML or JSON is a prompt that is written that way, and is sent whole."""
    is_declared = path.stem.lower().endswith(".prompt") or bool(re.search(r"(?m)^testData:", text))
    try:
        document = parse_yaml(text, str(path))
    except EvalkitError:
        if is_declared:
            raise
        return None
    messages = document.get("messages") if isinstance(document, dict) else None
    if isinstance(messages, list) and messages and all(isinstance(item, dict) and "role" in item for item in messages):
        messages = [message | {"role": standard_role(message["role"])} for message in messages]
        return PromptFile(messages, _left_out(document))
    if is_declared:
        raise EvalkitError(f"{path} needs `messages`: a list in which each has a role and a content.")
    return None


def _from_markdown(text: str, path: Path) -> PromptFile | None:
    """Front matter, then a body in which a line such as `user:` starts a message."""
    is_declared = path.name.lower().endswith((".prompty", ".prompt", ".prompt.md"))
    front = _FRONT_MATTER.match(text)
    if front is None and is_declared and text.lstrip().startswith("---"):
        raise EvalkitError(f"{path}: the front matter is never closed. End it with a line of three hyphens.")
    try:
        keys = parse_yaml("\n" + (front[1] or ""), str(path)) if front else None
    except EvalkitError:
        if is_declared:
            raise
        return None
    has_settings = isinstance(keys, dict) and all(re.fullmatch(r"[\w$-]+", str(key)) for key in keys)
    if not is_declared and not has_settings:
        return None  # Markdown that begins with a horizontal rule.
    body = text[front.end() :] if front else text
    left_out = _left_out(keys) if isinstance(keys, dict) else {}
    if not is_declared:
        return PromptFile(body.lstrip("\n"), left_out)
    left_out |= {f"the loop over {loop[2]}": loop[0] for loop in _HISTORY_LOOP.finditer(body)}
    opening, *pieces = _ROLE_LINE.split(_HISTORY_LOOP.sub("", body))
    if not pieces:
        return PromptFile(opening.strip(), left_out)
    turns = [("system", opening), *zip(pieces[::2], pieces[1::2], strict=True)]
    messages = [{"role": role.lower(), "content": content.strip()} for role, content in turns if content.strip()]
    return PromptFile(messages, left_out)
