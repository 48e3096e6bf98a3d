"""A case's `files` cell becomes checked images and PDFs."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalkit.core.attachment import Attachment, is_cut_short, media_type_of
from evalkit.core.case import Case, texts
from evalkit.core.errors import EvalkitError, located
from evalkit.core.text import notify, plural, shorten
from evalkit.data.nested import structured

LARGEST_FILE_MB = 20
LARGEST_CASE_MB = 50
MOST_FILES_PER_CASE = 100
_MEGABYTE = 1_000_000
_SEPARATORS = "\n;|,"  # In the order in which they are tried.
_MEDIA_NAME = re.compile(r"\.(png|jpe?g|gif|webp|pdf|bmp|tiff?|heic|avif|svg)\b", re.IGNORECASE)


def attach_files(cases: Sequence[Case], folder: Path, files_from: Sequence[Path], in_templates: bool) -> None:
    """Set each case's `attached_files`. Names are relative to `folder`, and may lead only there or to `files_from`.

    `in_templates` says that a prompt prints the column.
    """
    names_by_case = [(case, _names(case["files"], folder)) for case in cases if case.get("files")]
    every_name = {name for _, names in names_by_case for name in names}
    if not every_name:
        return
    if _is_ordinary_column(every_name, folder, in_templates):
        if not in_templates:
            notify("Warning: the column 'files' names no image or PDF, so no file is sent.")
        return
    allowed = [folder.resolve(), *(_named_folder(path) for path in files_from)]
    checked: dict[str, Attachment] = {}
    for case, names in names_by_case:
        with located(case.place):
            if len(names) > MOST_FILES_PER_CASE:
                raise EvalkitError(f"it has {len(names):,} files, and the limit is {MOST_FILES_PER_CASE}.")
            for name in names:
                if name not in checked:
                    checked[name] = _check(name, folder, allowed)
            case.attached_files = tuple(checked[name] for name in names)
            megabytes = sum(file.path.stat().st_size for file in case.attached_files) / _MEGABYTE
            if megabytes > LARGEST_CASE_MB:
                raise EvalkitError(f"its files come to {megabytes:,.1f} MB, and the limit is {LARGEST_CASE_MB} MB.")


def files_note(cases: Sequence[Case]) -> str:
    """A further line for the notes on the columns, so that nobody sends files unawares."""
    files = {file.sha256 for case in cases for file in case.attached_files}
    with_files = sum(bool(case.attached_files) for case in cases)
    return f"\nFiles: {plural(len(files), 'file')} attached to {plural(with_files, 'case')}." if files else ""


def names_media(cell: Any) -> bool:
    return any(map(_MEDIA_NAME.search, texts(cell)))


def _is_ordinary_column(names: set[str], folder: Path, in_templates: bool) -> bool:
    """A column may be called `files` and hold something else, such as the source files that a commit touches."""
    media_names = {name for name in names if _MEDIA_NAME.search(name)}
    if in_templates:
        return not any(os.path.lexists(_locate(name, folder)) for name in media_names)
    return not media_names and not any(os.path.lexists(_locate(name, folder)) for name in names)


def _named_folder(path: Path) -> Path:
    if not path.is_dir():
        raise EvalkitError(f"cases: files_from names {path}, which is not a folder.")
    return path.resolve()


def _names(cell: Any, folder: Path) -> list[str]:
    """A list, one name, or several names with a separator. A name that exists may hold a separator itself."""
    cell = structured(cell)
    names = [name.strip() for name in texts(cell)]
    if isinstance(cell, str):
        for separator in _SEPARATORS:
            names = [piece.strip() for name in names for piece in _split(name, separator, folder)]
    return [name for name in names if name]


def _split(name: str, separator: str, folder: Path) -> list[str]:
    return name.split(separator) if separator in name and not os.path.lexists(_locate(name, folder)) else [name]


def _locate(name: str, folder: Path) -> Path:
    """The path of a name that may have been typed on another system, with its slashes and its form of accents."""
    portable = name.removeprefix("file://").replace("\\", "/")
    paths = [folder / unicodedata.normalize(form, portable) for form in ("NFC", "NFD")]
    return next((path for path in (folder / portable, *paths) if os.path.lexists(path)), paths[0])


def _check(name: str, folder: Path, allowed: list[Path]) -> Attachment:
    short_name = shorten(name, 200)
    if re.match("https?://", name, re.IGNORECASE):
        raise EvalkitError(f"'{short_name}' is a web address. Download the file, and put it beside the dataset.")
    try:
        path = Path(os.path.realpath(_locate(name, folder)))
        if not any(path.is_relative_to(root) for root in allowed):
            raise EvalkitError(
                f"the file '{short_name}' is outside the dataset's folder. To allow that, name its folder in the "
                "suite: cases: {path: ..., files_from: [FOLDER]}."
            )
        if not path.is_file():
            raise EvalkitError(f"there is no file '{short_name}'. Names are relative to {allowed[0]}.")
        megabytes = path.stat().st_size / _MEGABYTE
        if megabytes > LARGEST_FILE_MB:
            raise EvalkitError(
                f"'{short_name}' is too large: {megabytes:,.1f} MB, and the limit is {LARGEST_FILE_MB} MB."
            )
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        raise EvalkitError(f"cannot read the file '{short_name}': {getattr(error, 'strerror', error)}.") from None
    media_type = media_type_of(content)
    if media_type is None:
        raise EvalkitError(
            f"'{short_name}' is not a supported file: its content is not PNG, JPEG, GIF, WebP or PDF. "
            "Convert it, or rename the column if 'files' is not meant to be sent."
        )
    if is_cut_short(content, media_type):
        raise EvalkitError(f"'{short_name}' is cut short, so no model can read it. Copy or download it again.")
    return Attachment(name, path, media_type, hashlib.sha256(content).hexdigest())
