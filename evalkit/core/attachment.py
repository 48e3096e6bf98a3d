"""An image or PDF of a case, and the part of a message that stands for it."""

import base64
import functools
import hashlib
import io
import math
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalkit.core.errors import Failure

PDF = "application/pdf"
SUFFIXES = {"image/png": ".png", "image/jpeg": ".jpg", "image/gif": ".gif", "image/webp": ".webp", PDF: ".pdf"}
_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"%PDF-": PDF}

# Each provider counts in its own way. These are middling figures, which a first run corrects.
_PIXELS_PER_TOKEN = 750
_FEWEST_IMAGE_TOKENS = 250
MOST_IMAGE_TOKENS = 1600  # Providers scale a larger image down.
_PATCH_PIXELS = 32  # A model that reads an image at its full size counts one token for each such square.
PHOTO_TOKENS = 12_000  # At full size, for 12 megapixels.
_TOKENS_PER_PAGE = 2000

PDF_LOCK = threading.Lock()  # PDFium cannot be used from two threads at once.


def media_type_of(content: bytes) -> str | None:
    """The type that a file's first bytes show, if models can read it. A file's name often lies."""
    if content[:4] == b"RIFF" and content[8:12] == b"WEBP":
        return "image/webp"
    return next((media_type for start, media_type in _SIGNATURES.items() if content.startswith(start)), None)


def is_cut_short(content: bytes, media_type: str) -> bool:
    """Whether an image lacks its end, as after a download that broke off. Cameras may add data after the end."""
    if media_type == "image/png":
        return b"IEND" not in content
    if media_type == "image/jpeg":
        place = 2
        while content[place : place + 1] == b"\xff" and content[place + 1 : place + 2] not in (b"\xda", b"\xff"):
            place += 2 + int.from_bytes(content[place + 2 : place + 4])  # A header may hold a whole thumbnail.
        return content.find(b"\xff\xd9", place) < 0
    if media_type == "image/webp":
        return len(content) < 8 + int.from_bytes(content[4:8], "little")
    return media_type == "image/gif" and not content.rstrip(b"\0\r\n").endswith(b";")


def estimate_tokens(source: Path | bytes, media_type: str, full_size: bool) -> int:
    """About how many input tokens a file takes. One that cannot be opened counts as one page or a large image."""
    import imagesize
    from pypdf import PdfReader

    try:
        stream = io.BytesIO(source if isinstance(source, bytes) else source.read_bytes())
        if media_type == PDF:
            return len(PdfReader(stream).pages) * _TOKENS_PER_PAGE
        width, height = imagesize.get(stream)
    except Exception:  # A damaged file can raise anything in a reader.
        return _TOKENS_PER_PAGE if media_type == PDF else MOST_IMAGE_TOKENS
    if full_size and width > 0:
        return math.ceil(int(width) / _PATCH_PIXELS) * math.ceil(int(height) / _PATCH_PIXELS)
    tokens = int(width * height) // _PIXELS_PER_TOKEN if width > 0 else MOST_IMAGE_TOKENS
    return min(max(tokens, _FEWEST_IMAGE_TOKENS), MOST_IMAGE_TOKENS)


@dataclass(frozen=True)
class Attachment:
    """One of a case's `files`. Its bytes stay on disk until a request is sent.

    Attributes:
        name: The file as the dataset names it.
        path: Where it is.
        media_type: Such as `image/png` or `application/pdf`.
        sha256: The hash of its content.
    """

    name: str
    path: Path
    media_type: str
    sha256: str

    @functools.cached_property
    def tokens(self) -> int:
        return estimate_tokens(self.path, self.media_type, full_size=False)

    @functools.cached_property
    def tokens_at_full_size(self) -> int:
        return estimate_tokens(self.path, self.media_type, full_size=True)

    def read(self) -> bytes:
        """The content. A file that has changed is refused, as its reply would be cached under the old hash."""
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise Failure("file_changed", f"{self.name} can no longer be read: {error.strerror}") from None
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise Failure("file_changed", f"{self.name} changed during the run; run again")
        return content


class AttachmentPart(dict[str, Any]):
    """A part of a message that names a file by its content, which is all that cache keys and stored messages hold."""

    def __init__(self, attachment: Attachment) -> None:
        super().__init__(type="attachment", media_type=attachment.media_type, sha256=attachment.sha256)
        self.attachment = attachment

    def inline(self) -> dict[str, Any]:
        """The part with the file's bytes in it."""
        return inline_part(self.attachment.media_type, base64.b64encode(self.attachment.read()).decode())


def inline_part(media_type: str, encoded: str) -> dict[str, Any]:
    """A Chat Completions part that holds a file in base64. The real name is not sent, as it may give the answer."""
    url = f"data:{media_type};base64,{encoded}"
    if media_type == PDF:
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
