"""A suite's list of the runs that it stored outside its own folder of runs, as with `--out`."""

import json
import os
from contextlib import suppress
from pathlib import Path

from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify
from evalkit.data.storage.run_folder import read_info


def list_run(index: Path, folder: Path, created: str) -> None:
    place = str(folder.resolve())
    with suppress(ValueError):  # On Windows, another drive has no relative path.
        place = os.path.relpath(place, index.parent.resolve())
    try:
        index.parent.mkdir(parents=True, exist_ok=True)
        with index.open("a", encoding="utf-8") as file:
            file.write(json.dumps([place, created]) + "\n")
    except OSError as error:
        notify(f"Warning: later runs will not know of this one, as {index} cannot be written: {error.strerror}.")


def listed_runs(index: Path) -> list[Path]:
    """A folder that is gone, or that now holds another run, is left out."""
    folders = []
    for line in index.read_bytes().splitlines() if index.is_file() else []:
        with suppress(EvalkitError, ValueError, TypeError):
            place, created = json.loads(line)
            folder = (index.parent / place).resolve()
            if read_info(folder).created == created:
                folders.append(folder)
    return folders
