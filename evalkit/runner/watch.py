"""Which of a suite's files have changed on disk. A notebook keeps one Suite open while they are edited."""

import os
from pathlib import Path

from evalkit.core.project.modules import fingerprint
from evalkit.data.python_strings import split_name
from evalkit.runner.suite_file import SuiteFile


def fingerprints(suite: SuiteFile, path: Path) -> dict[Path, str | None]:
    """A hash of the suite file, its dataset, and the prompts and rubrics that it names. None for a missing file."""
    parts = [*suite.variants.values(), *suite.scorers.values()]
    specs = [spec for part in parts for spec in part.walk()]
    names = [value for spec in specs for key, value in spec if key.endswith("_file")]
    files = [
        split_name(path.parent / name)[0] for name in (suite.cases.path, *names) if isinstance(name, str | os.PathLike)
    ]
    return {file: fingerprint(file) for file in (path, *files)}


def changed(known: dict[Path, str | None]) -> list[Path]:
    return [file for file, was in known.items() if fingerprint(file) != was]
