"""A dry run of the imported suite in a temporary folder, so that what is written always loads."""

import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from evalkit.core.errors import EvalkitError
from evalkit.data.storage import write_file
from evalkit.models import Forecast
from evalkit.runner.plan import resolve
from evalkit.runner.session import Options
from evalkit.runner.suite_file import SuiteFile
from evalkit.runner.units import Unit, unit_job


def write_folder(folder: Path, files: Mapping[str, str], copies: Mapping[str, Path]) -> None:
    for name, text in files.items():
        write_file(folder / name, text)
    for name, source in copies.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(source.read_bytes())


def refused_cases(files: Mapping[str, str], copies: Mapping[str, Path]) -> dict[str, str]:
    """Why each case that a run would refuse is refused, by its id. Raises if the suite as a whole would be."""
    refused = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_folder(folder, files, copies)
        try:
            plan = resolve(SuiteFile.read(folder / "suite.yaml"), folder / "suite.yaml")
        except EvalkitError as error:
            raise EvalkitError(str(error).replace(temporary, "OUT")) from None
        with closing(Options().open_cache(folder)) as cache:
            for case in plan.cases:
                case.place = "the case"
                try:
                    unit_job(plan, Unit(case, 0, "0")).rehearse(Forecast(cache, lambda _: 1, "0"))
                except EvalkitError as error:
                    refused[case["case_id"]] = str(error).replace(temporary, "OUT")
    return refused
