"""The content of a message, which is text or a list of parts: text, images and PDFs."""

import base64
import binascii
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from evalkit.core.attachment import (
    MOST_IMAGE_TOKENS,
    PHOTO_TOKENS,
    Attachment,
    AttachmentPart,
    estimate_tokens,
    inline_part,
    media_type_of,
)
from evalkit.core.transcript import Message

Part = dict[str, Any]
_DATA_URL = re.compile(r"data:[\w.+-]+/[\w.+-]+;base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{64,}={0,2}")


def as_parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def is_media(part: Any) -> bool:
    """Whether a part is an image or a file."""
    if not isinstance(part, dict):
        return False
    kind = part.get("type")
    return isinstance(part, AttachmentPart) or (kind in ("image_url", "file") and kind in part)


def media_url(part: Part) -> str:
    """The address or `data:` URL of an image or file part. It is empty for a file that the provider holds."""
    source = part[part["type"]]
    return str(source.get("url") or source.get("file_data") or "" if isinstance(source, dict) else source)


def decode(text: str) -> tuple[bytes, str] | None:
    """The bytes and type of the image or PDF that `text` holds, as a `data:` URL or as bare base64."""
    prefix = _DATA_URL.match(text)
    encoded = text[prefix.end() :] if prefix else text
    if not prefix and not _BASE64.fullmatch(encoded):
        return None
    try:
        content = base64.b64decode(encoded)
    except (binascii.Error, ValueError):
        return None
    media_type = media_type_of(content) or (prefix and prefix[0].removeprefix("data:").partition(";")[0])
    return (content, media_type) if media_type else None


def media_parts(messages: Iterable[Any]) -> Iterator[Part]:
    for message in messages:
        if isinstance(message, dict) and isinstance(content := message.get("content"), list):
            yield from filter(is_media, content)


def media_tokens(part: Part, full_size: bool) -> int:
    """About how many input tokens an image or file part takes. `full_size` is for a model that scales no image down."""
    if isinstance(part, AttachmentPart):
        return part.attachment.tokens_at_full_size if full_size else part.attachment.tokens
    source = part[part["type"]]
    full_size = full_size and not (isinstance(source, dict) and source.get("detail") in ("low", "high"))
    if decoded := decode(media_url(part)):
        return estimate_tokens(*decoded, full_size)
    return PHOTO_TOKENS if full_size else MOST_IMAGE_TOKENS


def map_texts(content: Any, change: Callable[[str], Any]) -> Any:
    """The content with `change` applied to its text, or to every text and address in its parts."""
    if isinstance(content, list):
        return [map_texts(part, change) for part in content]
    if isinstance(content, dict):
        return {key: map_texts(value, change) for key, value in content.items()}
    return change(content) if isinstance(content, str) else content


def texts_in(content: Any) -> Iterator[str]:
    """Every text that `map_texts` would change."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list | dict):
        for item in content.values() if isinstance(content, dict) else content:
            yield from texts_in(item)


def with_attachments(messages: list[Message], attachments: Sequence[Attachment]) -> list[Message]:
    """The messages with the files added to the last user turn."""
    if not attachments:
        return messages
    parts = [AttachmentPart(attachment) for attachment in attachments]
    for index, message in reversed(list(enumerate(messages))):
        if message["role"] == "user":
            extended = message | {"content": [*as_parts(message.get("content")), *parts]}
            return [*messages[:index], extended, *messages[index + 1 :]]
    return [*messages, {"role": "user", "content": parts}]


def inlined(messages: list[Message]) -> list[Message]:
    """The messages as they are sent, with the bytes of each attachment."""
    return [
        message | {"content": [part.inline() if isinstance(part, AttachmentPart) else part for part in content]}
        if isinstance(content := message.get("content"), list)
        else message
        for message in messages
    ]


def without_media(value: Any, media: list[Part]) -> Any:
    """`value` with each image or PDF in it replaced by a numbered mention, and added to `media` if it is new."""
    if isinstance(value, list):
        return [without_media(item, media) for item in value]
    if is_media(value):
        part = value
    elif isinstance(value, dict):
        return {key: without_media(item, media) for key, item in value.items()}
    elif isinstance(value, str) and (decoded := decode(value)):
        part = inline_part(decoded[1], value.rpartition(",")[2])
    else:
        return value
    if part not in media:
        media.append(part)
    return f"[attached file {media.index(part) + 1}]"
