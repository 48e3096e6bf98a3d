"""Who gave each label. One person must not count twice, and nobody's labels may replace another's."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from evalkit.analysis.calibration.labels import match_labels, with_newer
from evalkit.core.errors import EvalkitError
from evalkit.core.text import fold, plural
from evalkit.data.files import Source
from evalkit.data.storage import RunData
from evalkit.data.storage.label_file import Label
from evalkit.workflows.calibration.label_table import read_sheet

_DOWNLOAD_NUMBER = re.compile(r"(?<=\S) ?\(\d+\)$")  # A browser adds it to a name that is taken.
_USUAL_WORDS = "label|review|rating|score|annotation|verdict|grade|export|sheet|result|case|answer|human|my"
_NOBODYS = re.compile(rf"(?i)(?:(?:{_USUAL_WORDS})s?|[\W\d_])+")
_FOLDER_OR_NUMBER = re.compile(r".*/| \d+$")


def read_tables(
    sources: Sequence[Source], data: RunData, earlier: list[Label], scorer: str | None, random: bool | None
) -> tuple[list[Label], list[str]]:
    """The labels, each with its rater, and notes on how they were read. `earlier` are those that the run keeps."""
    given, notes = list[Label](), list[str]()
    for number, source in enumerate(sources, 1):
        name = "table" if len(sources) == 1 else f"table {number}"
        if isinstance(source, str | os.PathLike):
            name = _file_name(Path(source), data.folder)
        sheet, sheet_notes = read_sheet(source, data, random)
        sheet = [label._replace(scorer=label.scorer or scorer) for label in sheet]
        notes += sheet_notes
        rater = _DOWNLOAD_NUMBER.sub("", name)
        # With no rater in it, `labels (1).csv` may be a correction or another person's file.
        is_ambiguous = rater != name and not all(label.rater for label in sheet)
        if original := _original_of(rater, sheet, earlier, data):
            notes.append(f"The labels of '{name}' repeat those of '{original}', so they count as one rater's.")
        sheet = _with_raters(sheet, original or rater, [*earlier, *given])
        protected = [*earlier, *given] if is_ambiguous else given
        if changed := _changed_by(sheet, [label for label in protected if label.rater], data):
            raise EvalkitError(
                f"'{name}' changes {plural(len(changed), 'label')} that '{changed[0].rater}' gave in another file. "
                "If two people gave them, name each file after its rater. Else save the newer file over the older."
            )
        given, _ = with_newer(data, given, sheet)
    return given, notes


def _file_name(file: Path, run_folder: Path | None) -> str:
    """Its name. If that is nobody's, the folder may be, as in `ana/labels`, unless the run lies in that folder too."""
    folder = file.resolve().parent
    is_shared = (run_folder or Path.cwd()).resolve().is_relative_to(folder)
    is_nobodys = _NOBODYS.fullmatch(_DOWNLOAD_NUMBER.sub("", file.stem))
    return f"{folder.name}/{file.stem}" if is_nobodys and not is_shared else file.stem


def _original_of(name: str, sheet: list[Label], earlier: list[Label], data: RunData) -> str | None:
    """If the table was only moved, and perhaps added to, the name that it had before."""
    raters = dict.fromkeys(label.rater for label in earlier if label.rater)
    if name in raters or any(label.rater for label in sheet):
        return None
    for rater in raters:
        if _FOLDER_OR_NUMBER.sub("", rater) == _FOLDER_OR_NUMBER.sub("", name):
            theirs = [label for label in earlier if label.rater == rater]
            newer = match_labels(data, _with_raters(sheet, rater, theirs)).labels
            merged, changed = with_newer(data, theirs, newer)
            if merged == newer and not changed:
                return rater
    return None


def _changed_by(sheet: list[Label], known: list[Label], data: RunData) -> list[Label]:
    if not known:
        return []
    return with_newer(data, match_labels(data, known).labels, match_labels(data, sheet).labels)[1]


def _with_raters(sheet: list[Label], default: str, known: list[Label]) -> list[Label]:
    """`Ana`, `ANA` and `Ana.` are one person, who keeps the first of these spellings."""
    spellings: dict[str, str] = {}

    def first_spelling(rater: str) -> str:
        return spellings.setdefault(fold(unicodedata.normalize("NFKC", rater)).rstrip("."), rater)

    for label in known:
        first_spelling(label.rater or default)
    return [label._replace(rater=first_spelling(label.rater or default)) for label in sheet]
