"""The cases' images and PDFs in a run folder: one copy of each content, and the table that lists them."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from evalkit.core.attachment import SUFFIXES, Attachment
from evalkit.core.frames import records
from evalkit.data.files import Cells
from evalkit.data.run_tables import table
from evalkit.data.storage.run_info import RunData

FOLDER = "case-files"


def add_files(data: RunData, by_case: Mapping[str, Sequence[Attachment]]) -> None:
    """List the cases' files in the run, so that writing it stores them."""
    rows: list[Cells] = []
    for case_id, files in by_case.items():
        for file in files:
            data.file_sources[file.sha256] = file.path
            rows.append({"case_id": case_id, "name": file.name, "media_type": file.media_type, "sha256": file.sha256})
    if rows:
        data.tables["files"] = table("files", rows)


def files_by_case(data: RunData) -> dict[str, list[Attachment]]:
    """Each case's files, from the dataset if the run is not yet written, else from the run folder."""
    files: dict[str, list[Attachment]] = {}
    for row in records(data["files"]) if "files" in data.tables else []:
        sha256, media_type = row["sha256"], row["media_type"]
        # A run folder may come from someone else, and its table must not lead to any other file.
        if not re.fullmatch("[0-9a-f]{64}", sha256) or media_type not in SUFFIXES:
            continue
        path = data.file_sources.get(sha256) or Path(data.folder or "", FOLDER, sha256 + SUFFIXES[media_type])
        if not path.is_symlink():
            files.setdefault(row["case_id"], []).append(Attachment(row["name"], path, media_type, sha256))
    return files


def copy_files(data: RunData, folder: Path) -> None:
    """A file that has vanished since the run began is left out, as the paid results matter more."""
    distinct = {file.sha256: file for files in files_by_case(data).values() for file in files}
    for file in distinct.values():
        if file.path.is_file():
            (folder / FOLDER).mkdir(exist_ok=True)
            shutil.copyfile(file.path, folder / FOLDER / (file.sha256 + SUFFIXES[file.media_type]))
