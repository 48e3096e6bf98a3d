"""Small pictures of the cases' images and PDFs, within a budget of bytes."""

import base64
import functools
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evalkit.core.attachment import PDF, PDF_LOCK
from evalkit.core.content import decode
from evalkit.core.text import digest, notify
from evalkit.data.storage import RunData
from evalkit.data.storage.case_files import files_by_case

# The longest side, in pixels. The first pictures can be enlarged to read, while the budget has room for the others.
_SMALL, _LARGE = 320, 1400
_MOST_LARGE, _ROOM_FOR_A_SMALL_ONE = 50, 10_000
_MOST_PIXELS = 60_000_000  # A small file can unpack to gigabytes.
_MOST_PICTURES = 500  # Each takes time to make, and the worst cases come first.
_DATA_URL = re.compile(r"(data:(?:image/[\w.+-]+|application/pdf);base64,)[A-Za-z0-9+/]{64,}={0,2}")


class _File(NamedTuple):
    name: str
    key: str  # The same for the same content.
    source: Path | bytes
    media_type: str


def without_base64(text: str) -> str:
    """The text without the bytes of any image that is written into it."""
    return _DATA_URL.sub(r"\1…", text) if ";base64," in text else text


def thumbnails(data: RunData, case_ids: Iterable[str], budget: int) -> dict[str, Any]:
    """`cases` has each case's files as [name, place in `pictures`]. The place is -1 for a file with no picture."""
    files = _files(data)
    cases: dict[str, list[tuple[str, int]]] = {}
    pictures: list[str] = []
    places: dict[str, int] = {}
    case_ids = list(filter(files.__contains__, case_ids))
    distinct = len({file.key for case_id in case_ids for file in files[case_id]})
    for case_id in case_ids:
        for file in files[case_id]:
            if file.key not in places:
                spare = budget - _ROOM_FOR_A_SMALL_ONE * (distinct - len(places))
                picture = _picture(file, _LARGE) if spare > 0 and len(places) < _MOST_LARGE else None
                if picture is None or len(picture) > spare:
                    picture = _picture(file, _SMALL) if budget > 0 and len(pictures) < _MOST_PICTURES else None
                budget -= len(picture or "")
                places[file.key] = -1
                if picture and budget >= 0:
                    places[file.key] = len(pictures)
                    pictures.append(picture)
            cases.setdefault(case_id, []).append((file.name, places[file.key]))
    return {"cases": list(cases.items()), "pictures": pictures}


def case_thumbnails(data: RunData, case_id: str) -> list[tuple[str, str | None]]:
    """The name and picture of each of one case's files."""
    return [(file.name, _picture(file, _SMALL)) for file in _files(data).get(case_id, [])]


def _files(data: RunData) -> dict[str, list[_File]]:
    files = {
        case_id: [_File(file.name, file.sha256, file.path, file.media_type) for file in attached]
        for case_id, attached in files_by_case(data).items()
    }
    cases = data["cases"]
    for column in cases:
        for case_id, cell in zip(cases["case_id"].tolist(), cases[column].tolist(), strict=True):
            if isinstance(cell, str) and ";base64," in cell:
                files.setdefault(case_id, []).extend(_written_into(cell, str(column)))
    return files


def _written_into(cell: str, column: str) -> Iterator[_File]:
    for url in _DATA_URL.finditer(cell):
        if decoded := decode(url[0]):
            yield _File(f"in {column}", digest(url[0]), *decoded)


def _picture(file: _File, side: int) -> str | None:
    """A `data:` URL of the image, or of a PDF's first page, drawn afresh. None if the file cannot be opened."""
    try:
        from PIL import Image, ImageOps

        if file.media_type == PDF:
            image = _first_page(file.source, side)
        else:
            source = io.BytesIO(file.source) if isinstance(file.source, bytes) else file.source
            with Image.open(source, formats=["PNG", "JPEG", "GIF", "WEBP"]) as opened:
                if opened.width * opened.height > _MOST_PIXELS:
                    return None
                opened.thumbnail((side, side))
                image = ImageOps.exif_transpose(opened)
        picture = io.BytesIO()
        image.convert("RGBA").save(picture, "WEBP", quality=70, method=2)
    except ImportError:
        _ask_for_the_extra()
        return None
    except Exception:  # A damaged file can raise anything in a decoder, and the report must still be made.
        return None
    return f"data:image/webp;base64,{base64.b64encode(picture.getvalue()).decode()}"


@functools.cache  # Said once, however many files there are.
def _ask_for_the_extra() -> None:
    notify('To see pictures of the cases\' files: pip install "prompt-evalkit[media]"')


def _first_page(source: Path | bytes, side: int) -> Any:
    import pypdfium2

    with PDF_LOCK, pypdfium2.PdfDocument(source) as document:
        page = document[0]
        return page.render(scale=side / max(page.get_size())).to_pil()
