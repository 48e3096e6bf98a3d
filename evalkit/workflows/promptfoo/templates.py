"""promptfoo's prompts as templates."""

import json
import re
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from typing import Any

from evalkit.core.case import Case, require
from evalkit.core.content import map_texts, texts_in
from evalkit.core.errors import EvalkitError
from evalkit.core.spec import default
from evalkit.core.templates import variables
from evalkit.core.text import to_json
from evalkit.data.files import parse_yaml, read_rows, read_text
from evalkit.data.files.cells import plain
from evalkit.data.messages import standard_role
from evalkit.models import Model, ModelRef
from evalkit.variants.prompt import Prompt
from evalkit.workflows.promptfoo.media import chat_content, without_file_parts
from evalkit.workflows.promptfoo.source import Origin, is_file, listed, mapping

STAND_IN = "gpt-6-luna"  # The model where no provider carries over.
_BRACE = "__opening_brace__"
_PATH = re.compile(r"(exec:.*|[^\s{}]+\.(txt|md|j2|jsonl?|ya?ml|csv|[cm]?[jt]s|py|rb|go|sh)(:\w+)?)")
_DUMPED = re.compile(r"(:\s*)\{\{\s*([\w.]+)\s*\|\s*dump\s*(?:\|\s*safe\s*)?\}\}")
_CONDITION = re.compile(r"\{%-?\s*(?:if|elif|for)\b.{0,500}?%\}")
_NAME_OR_TEXT = re.compile(r"""'[^']*'|"[^"]*"|[\w.]+""")
_TAG = re.compile(r"(?s)\{%-?\s*raw\b.*?(?:endraw|\Z)|\{\{.{0,2000}?\}\}|\{%.{0,2000}?%\}")
# What Nunjucks takes from JavaScript, as Jinja writes it.
_NUNJUCKS = {
    r"^(\{%-?\s*for\s+\w+\s*,\s*\w+\s+in\s+)([\w.]+)(?=\s*-?%\})": r"\1(\2.items() if \2 is mapping else \2)",
    r"(?<![\w.\])'\"])(?!loop\.)([^\W\d][\w.]*)\.length\b(?![.(])": r"(\1.length if \1 is mapping else \1 | length)",
    r"^(\{%-?\s*)elseif\b": r"\1elif",
    r" ([=!])== ": r" \1= ",
}


class Template(Prompt):
    """Its `user` is None where the case's input is the whole conversation, or `messages` end with the user's turn."""

    label: str
    model: ModelRef = default(Model(STAND_IN))

    def with_values(self, names: Container[str]) -> "Template":
        """In conditions, these numbers and truth values are false where a test lacks them."""

        def as_value(word: re.Match[str]) -> str:
            return f"(({word[0]} or 'false') | load)" if word[0] in names else word[0]

        return self.rewritten(lambda text: _CONDITION.sub(lambda tag: _NAME_OR_TEXT.sub(as_value, tag[0]), text))

    def rewritten(self, rewrite: Callable[[str], str]) -> "Template":
        messages = [message | {"content": map_texts(message.get("content"), rewrite)} for message in self.messages]
        system, user = map_texts(self.system, rewrite), map_texts(self.user, rewrite)
        return Template(label=self.label, system=system, messages=messages, user=user)

    def with_files(self, origin: Origin) -> "Template":
        """Without the last turn's parts that sent a file variable. If only text is left, that is the user template."""
        if self.user is not None:
            return self
        *earlier, last = self.messages
        content = without_file_parts(last["content"], origin)
        if isinstance(content, str):
            return self.model_copy(update={"messages": earlier, "user": content})
        if not any(map(variables, texts_in(content))):
            raise EvalkitError("a prompt whose last turn has an image and no variable")
        return self.model_copy(update={"messages": [*earlier, last | {"content": content}]})


def read_templates(origin: Origin) -> list[Template]:
    entries = origin.config.get("prompts") or "{{prompt}}"
    if isinstance(entries, dict) and not entries.keys() & {"id", "raw"}:
        entries = [{"id": name, "label": label} for name, label in entries.items()]
    templates = []
    for number, entry in enumerate(listed(entries), 1):
        with origin.trying(f"prompt {number}"):
            keys = {"raw": entry} if isinstance(entry, str | list) else mapping(entry, "a prompt")
            origin.lose_keys(f"prompt {number}", keys, "id raw label")
            for name, content in _contents(keys.get("raw") or keys.get("id"), origin, f"prompt-{number}"):
                with origin.trying(f"the prompt '{name}'"):
                    templates.append(_template(str(keys.get("label") or name), content).rewritten(_as_jinja))
    return templates


def _contents(source: Any, origin: Origin, name: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(source, str) or not (is_file(source) or _PATH.fullmatch(source)):
        if isinstance(source, str) and re.fullmatch(r"[a-z]+://\S+", source):
            raise EvalkitError(f"{source.partition(':')[0]} prompts are not fetched")
        yield name, source
        return
    for path in origin.paths(source, anywhere=True):
        suffix = path.suffix.lower()
        if suffix in (".yaml", ".yml"):
            parts = [_from_yaml(read_text(path), path.name)]
        elif suffix == ".csv":
            rows = [Case(row.cells) for row in read_rows(path, ("prompt", "label"))]
            yield from ((row.get("label") or path.stem, require(row, "prompt")) for row in rows)
            continue
        else:
            text = read_text(path).replace("\r\n", "\n")
            parts = re.split({".txt": r"(?m)^---[ \t]*$", ".jsonl": "\n"}.get(suffix, r"\Z"), text)
            parts = [part.strip() for part in parts if part.strip()]
        if not parts:
            raise EvalkitError(f"{path.name} is empty")
        for number, part in enumerate(parts, 1):
            yield path.stem + (f"-{number}" if len(parts) > 1 else ""), part


def _as_jinja(text: str) -> str:
    def rewritten(tag: re.Match[str]) -> str:
        code = tag[0]
        for nunjucks, jinja in () if code.endswith("endraw") else _NUNJUCKS.items():
            code = re.sub(nunjucks, jinja, code)
        return code

    return _TAG.sub(rewritten, text)


def _from_yaml(text: str, place: str) -> Any:
    """YAML would read the braces of `content: {{ question }}` as an object, so they are hidden from it."""
    document = plain(parse_yaml(re.sub(r"\{(?=[{%])", _BRACE, text), place))
    return json.loads(to_json(document).replace(_BRACE, "{"))


def _template(label: str, content: Any) -> Template:
    if isinstance(content, str) and re.match(r"\s*- +role:", content):
        content = _from_yaml(content, "its YAML")
    if isinstance(content, str) and re.match(r"\s*\[\s*\{", content) and '"role"' in content:
        with suppress(ValueError, RecursionError):  # With a loop, it is JSON only once it is filled in.
            content = json.loads(_DUMPED.sub(r'\1"{{ \2 }}"', content), strict=False)
    if isinstance(content, str):
        return Template(label=label, user=content)
    messages = listed(content)
    if not messages or not all(isinstance(message, dict) and "role" in message for message in messages):
        raise EvalkitError("a prompt that is neither text nor a list of messages")
    *earlier, last = (
        message | {"role": standard_role(message["role"]), "content": chat_content(message.get("content"))}
        for message in messages
    )
    if last["role"] != "user" or not last.get("content"):
        raise EvalkitError("a list of messages that does not end with the user's turn")
    system = earlier.pop(0).get("content") if earlier and earlier[0]["role"] == "system" else None
    if isinstance(system, list):
        raise EvalkitError("a system message with an image")
    if isinstance(last["content"], list):
        return Template(label=label, system=system, messages=[*earlier, last])
    return Template(label=label, system=system, messages=earlier, user=last["content"])
