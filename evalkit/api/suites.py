"""Several suites in one command, one after the other, under one budget."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from evalkit.api.run import Run, load
from evalkit.api.suite import Suite
from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify, to_json
from evalkit.data import storage
from evalkit.report import suites
from evalkit.report.suites import SuiteResult
from evalkit.runner.run import run_plan
from evalkit.runner.session import Options
from evalkit.workflows.blame.run import blame, can_blame

INDEX = "suites.json"  # In the folder of several runs: what became of each suite.
_UNCHANGED = "This branch leaves it unchanged, so it was not run and nothing was spent."


def suite_files(paths: Sequence[Path]) -> list[Path]:
    """The files as they are given, and each folder's suites, at any depth."""
    files = [file for path in paths for file in (_suites_in(path) if path.is_dir() else [path])]
    return list({file.resolve(): file for file in files}.values())


def _suites_in(folder: Path) -> list[Path]:
    """A suite is known by its key `variants`, so that a broken one is reported and not passed over."""
    files = [file for file in sorted(folder.rglob("*.y*ml")) if file.is_file()]
    files = [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]
    key = re.compile(rb"""(?m)(^|^\xef\xbb\xbf|[{,]\s*)["']?variants["']?\s*:|^\s+"variants":""")
    if found := [file for file in files if key.search(file.read_bytes())]:
        return found
    raise EvalkitError(f"there is no suite file in {folder}. A suite is a .yaml file with the key `variants`.")


def run_suites(
    files: Sequence[Path],
    options: Options,
    show: Callable[[Run], None],
    *,
    budget_usd: float | None,
    only: str | None,
    limit: int | None,
    out: Path | None,
    overwrite: bool,
    with_blame: bool,
) -> list[SuiteResult]:
    """Each suite gets what those before it have left of the budget. One that cannot run stops no other."""
    results = []
    for file, folder in zip(files, _folders(files, out), strict=True):
        notify(f"\n{file}")
        paid_before, billed = _paid_today(options, file), 0.0
        try:
            plan = Suite.from_yaml(file)._plan(only, limit, budget_usd=budget_usd)
            if plan.is_untouched:
                notify(_UNCHANGED)
                results.append(SuiteResult(file.as_posix(), 0, _UNCHANGED))
                continue
            if with_blame and can_blame(plan):
                run = Run(blame(plan, options, None, None, folder, overwrite, with_holdout=True))
            else:
                run = Run(run_plan(plan, options, folder, overwrite))
        except EvalkitError as error:
            notify(f"Error: {error}")
            results.append(SuiteResult(file.as_posix(), 2, f"It could not be run: {error}"))
        else:
            show(run)
            sentence, is_gated = run.decision.sentence, run.decision.is_gate
            results.append(SuiteResult(file.as_posix(), run.exit_code, sentence, str(run.folder), is_gated))
            billed = float(run.calls["billed_usd"].sum())
        if budget_usd is not None:
            # The cache also knows what a run paid before it failed, and what a lost reply may have cost.
            spent = max(billed, _paid_today(options, file) - paid_before)
            budget_usd = max(budget_usd - spent, 0)
    if out is not None:
        stored = [result._replace(folder=result.folder and Path(result.folder).name)._asdict() for result in results]
        storage.write_file(out / INDEX, to_json(stored, indent=1) + "\n")
    return results


def _paid_today(options: Options, suite: Path) -> float:
    """By the suite's cache. It is 0 where there is none, or the run will report that it cannot be used."""
    with suppress(EvalkitError), closing(options.open_cache(suite.parent)) as cache:
        if cache.path.exists():
            return cache.spent_today()
    return 0.0


def _folders(files: Sequence[Path], out: Path | None) -> Iterator[Path | None]:
    """Each is named after its file, and numbered where that name is taken."""
    taken = []
    for file in files:
        name = file.resolve().parent.name if file.stem == "suite" else file.stem
        taken.append(name.casefold())
        count = taken.count(name.casefold())
        yield None if out is None else out / (name if count == 1 else f"{name} ({count})")


def comment(folder: Path, report_url: str | None) -> str:
    """The comment on a run folder, or one for all the suites whose `--out` it is."""
    if not (folder / INDEX).is_file():
        return load(folder).comment(report_url)
    try:
        results = [SuiteResult(**keys) for keys in json.loads((folder / INDEX).read_bytes())]
    except (ValueError, TypeError) as error:
        raise EvalkitError(f"{folder / INDEX} is damaged ({error}). Run the suites again.") from None
    comments = {result.folder: load(folder / result.folder).comment() for result in results if result.folder}
    return suites.render_comment(results, comments, report_url)
