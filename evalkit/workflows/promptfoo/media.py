"""promptfoo's images and PDFs: variables that load one, and the parts of a prompt that send one."""

import hashlib
from pathlib import Path
from typing import Any

from evalkit.core.content import is_media, media_url
from evalkit.core.errors import EvalkitError
from evalkit.core.templates import variables
from evalkit.data.attachments import names_media
from evalkit.workflows.promptfoo.source import IMAGES_AND_PDFS, Keys, Origin, mapping, read_document

FILES = "files"


def read_variable(path: Path) -> Any:
    """An image or PDF stays a path, which `take_files` then moves to the case's files."""
    if path.suffix.lower() not in IMAGES_AND_PDFS:
        return read_document(path)
    if not path.is_file():
        raise EvalkitError(f"there is no file {path.name}")
    return path


def take_files(values: Keys, origin: Origin) -> Keys:
    """The variables, with those that load an image or PDF emptied, and their files listed under `files`."""
    paths = {name: value for name, value in values.items() if isinstance(value, Path)}
    origin.text_variables.update(name for name, value in values.items() if value and name not in paths)
    for name in values.keys() - paths.keys():
        would_be_attached = name not in origin.used and names_media(values[name])
        if name.lower() == FILES and (paths or would_be_attached):
            raise EvalkitError(f"the test, as evalkit has its own use for a variable named '{FILES}'; rename it")
    if not paths:
        return values
    origin.file_variables.update(paths)
    origin.notes.append("Images and PDFs were copied to files/. Each is sent as a file, after the prompt's text.")
    return values | dict.fromkeys(paths, "") | {FILES: [_copy_name(path, origin) for path in paths.values()]}


def _copy_name(path: Path, origin: Origin) -> str:
    """Where the file goes in the new folder. Two files of one name are kept apart."""
    name = f"{FILES}/{path.name}"
    if origin.copies.setdefault(name, path.resolve()) != path.resolve():
        name = f"{FILES}/{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}-{path.name}"
        origin.copies[name] = path.resolve()
    return name


def chat_content(content: Any) -> Any:
    """A message's content in Chat Completions form, from that, Anthropic's or the Responses API's."""
    if isinstance(content, str | None):
        return content
    if not isinstance(content, list):
        raise EvalkitError("a message whose content is neither text nor a list of parts")
    return _text_if_plain([_chat_part(mapping(part, "a part of a message")) for part in content])


def _chat_part(part: Keys) -> Keys:
    kind, source = part.get("type"), part.get("source")
    if kind in ("text", "input_text", "output_text") and isinstance(part.get("text"), str):
        return {"type": "text", "text": part["text"]}
    if is_media(part):
        return part
    if kind == "input_image":
        return {"type": "image_url", "image_url": {"url": part.get("image_url")}}
    if kind == "input_file" and "file_data" in part:
        return {"type": "file", "file": {"filename": part.get("filename"), "file_data": part["file_data"]}}
    if kind in ("image", "document") and isinstance(source, dict) and source.get("type") in ("base64", "url"):
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
        if kind == "image":
            return {"type": "image_url", "image_url": {"url": url}}
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    raise EvalkitError(f"a prompt with a part of type '{kind}', which is not text, an image or a PDF")


def without_file_parts(content: Any, origin: Origin) -> Any:
    """The content without the parts that sent a file variable, as a case's files are sent by themselves."""
    if not isinstance(content, list):
        return content
    kept = []
    for part in content:
        loaded = variables(media_url(part)) & origin.file_variables if is_media(part) else set()
        if mixed := loaded & origin.text_variables:
            raise EvalkitError(f"a prompt whose image '{min(mixed)}' is a file in some tests and text in others")
        if not loaded:
            kept.append(part)
    return _text_if_plain(kept)


def _text_if_plain(parts: list[Keys]) -> Any:
    return parts if any(map(is_media, parts)) else "\n\n".join(part["text"] for part in parts)
