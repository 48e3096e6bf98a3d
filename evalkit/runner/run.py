"""One run from start to end: check, estimate, execute, tabulate, store."""

import gc
import logging
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from evalkit.core.errors import EvalkitError, NotRun
from evalkit.core.scale import infer_bounds
from evalkit.core.text import dollars, in_notebook, notify, shorten
from evalkit.data import storage
from evalkit.data.cases import as_record
from evalkit.data.storage import RunData, RunInfo
from evalkit.data.storage.case_files import add_files
from evalkit.data.storage.elsewhere import list_run
from evalkit.runner.code_changes import ref_caveats
from evalkit.runner.estimate import keep_lengths
from evalkit.runner.git import head_commit
from evalkit.runner.plan import Plan
from evalkit.runner.session import Options, Session
from evalkit.runner.status import Ending, ending
from evalkit.runner.units import Unit, make_units
from evalkit.scorers.scorer import score_names

if TYPE_CHECKING:
    from evalkit.analysis.compare import Paired
    from evalkit.runner.early_stop import EarlyStop

logger = logging.getLogger(__name__)
_MOST_EXAMPLES = 5
_HEAD_START_S = 1  # For the first calls, before anything else is loaded.
Further = Callable[[RunData, Session], None]  # More work for a run, under the same ledger and budget.


@contextmanager
def _collecting_garbage_rarely() -> Iterator[None]:
    """A run makes many lasting objects. At Python's own thresholds, looking them over takes an eighth of its time."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and 50_000, 20, 100)  # A threshold of 0 means that the user has switched it off.
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_garbage_rarely()
def run_plan(
    plan: Plan,
    options: Options,
    out: Path | None = None,
    overwrite: bool = False,
    units: list[Unit] | None = None,
    then: Further | None = None,
) -> "Paired":
    """Run and store. After an interrupt or a fault of this machine, what was done is stored, then it is raised.

    The result holds the run as `data`, and remembers the decision that was made for its pages.
    """
    units = make_units(plan) if units is None else units
    early = None
    if plan.settings.stop_early:
        from evalkit.runner.early_stop import EarlyStop  # It imports scipy, which the first call need not wait for.

        early = EarlyStop(plan)
    logger.info("running %s: %d cases, %s scored by %s", plan.name, len(plan.cases), [*plan.variants], [*plan.scorers])
    with Session(plan.scope, plan.settings, options) as session, storage.claim(out or _new_folder(plan), overwrite):
        _announce(plan, units, session)
        try:
            data = _run(plan, units, session, early)
            if then is not None:
                then(data, session)
        except (KeyboardInterrupt, EvalkitError) as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            end = Ending("interrupted", "the run was interrupted") if interrupted else Ending("failed", str(error))
            data = collect(plan, units, session, NotRun(end.status, str(end.message)))
            data.info.status, data.info.message = end
            _save(plan, data, out or _new_folder(plan), report=False)
            _tell_of_stop(error, str(data.folder), options)
            raise
        if len(calls := session.client.calls) > len(data["calls"]):
            data.tables["calls"] = storage.table("calls", calls)
        paired = _save(plan, data, out or _new_folder(plan))
        keep_lengths(plan, session.cache, data.info.lengths)
        _tell_of_end(plan, units, data, session)
    return paired


def _run(plan: Plan, units: list[Unit], session: Session, early: "EarlyStop | None") -> RunData:
    with _loading_the_report():
        order, enough = (early.order(units), early.observe) if early else (units, None)
        stopped = session.run_units(plan, order, enough=enough)
    settled = NotRun("stopped_early", "the comparison was already settled")
    data = collect(plan, units, session, settled if stopped else None)
    if early is not None:
        data.info.early_stop = early.describe(stopped=stopped)
    if data.info.suite.gate and data.info.status in (*storage.ALL_TRIED, "partial"):
        from evalkit.runner.recheck import recheck

        data.tables["rechecks"] = recheck(plan, data, session)
    return data


@contextmanager
def _loading_the_report() -> Iterator[None]:
    """Its libraries take over half a second to import, which can pass while the calls are waited for."""
    loader = threading.Timer(_HEAD_START_S, import_module, ["evalkit.report.page"])
    loader.start()
    try:
        yield
    finally:
        loader.cancel()
        loader.join()


def _tell_of_stop(error: BaseException, folder: str, options: Options) -> None:
    """In a notebook the interrupt still ends the cell and those queued after it, but shows as one line."""
    again = "running again pays only for the rest"
    if options.cache is False:
        again = "running again with the cache on pays only for the rest"
    if isinstance(error, KeyboardInterrupt) and in_notebook():
        line = f"Stopped. ek.load({folder!r}) opens what was done; {again}."
        error._render_traceback_ = lambda: [line]  # type: ignore[attr-defined]
    else:
        notify(f"Stopped. What was done is in {folder}; {again}.")


def _announce(plan: Plan, units: list[Unit], session: Session) -> None:
    if plan.column_notes:
        notify(plan.column_notes)
    session.announce(plan, units)
    for name, scorer in plan.scorers.items():
        if not any(scorer.is_for_case(case) for case in plan.cases):
            notify(f"Warning: the scorer '{name}' applies to none of these cases.")


def _new_folder(plan: Plan) -> Path:
    """runs/<name>/<time>, or the folder of the run that is waiting for its batch."""
    if runs := storage.runs_in(plan.runs_folder):
        with suppress(EvalkitError):
            if storage.read_info(runs[-1]).status == "waiting":
                return runs[-1]
    return plan.runs_folder / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3]


def collect(plan: Plan, units: list[Unit], session: Session, unfinished: NotRun | None) -> RunData:
    """The units as a run's tables. It stores nothing."""
    client = session.client
    rows = session.rows(plan, units, unfinished)
    missing = sum(row["status"] == "error" for row in rows["scores"])
    status, message = ending(plan, units, session, len(rows["scores"]), missing)
    rows |= {"cases": [as_record(case) for case in plan.cases], "calls": client.calls}
    tables = {name: storage.table(name, table_rows) for name, table_rows in rows.items()}
    scores = tables["scores"]
    scales = {
        stored: scorer.scale_for(name, infer_bounds(scores["score"][scores["scorer"] == stored]))
        for name, scorer in plan.scorers.items()
        for stored in score_names(name, plan.parts(name))
    }
    finished = sum(unit.done for unit in units)
    packages = {name: version(name) for name in ("prompt-evalkit", "openai", "genai-prices")}
    info = RunInfo(
        status=status,
        message=message,
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        suite=plan.describe(),
        scales=scales,
        held_out=[case["case_id"] for case in plan.cases if case["case_id"] in plan.held_out],
        warnings=client.warnings,
        versions={"python": platform.python_version()} | packages,
        lengths={role: {**sums, "units": finished} for role, sums in client.lengths.items()},
        **plan.run_info,
    )
    if info.rescored_from is None:
        info.git_commit = head_commit(plan.scope.root)
    data = RunData(info, tables)
    data.info.flags += [*client.notes, *ref_caveats(plan.variants)]
    add_files(data, {case["case_id"]: case.attached_files for case in plan.cases})
    return data


def _tell_of_end(plan: Plan, units: list[Unit], data: RunData, session: Session) -> None:
    daily = plan.settings.daily_budget_usd
    today = dollars(session.cache.spent_today()) + ("" if daily is None else f" of {dollars(daily)}")
    notify(f"Spent {session.client.spend} on this run; {today} today.")
    if (saved := session.client.spend.saved_usd) > 0:
        notify(f"The provider's cache of the prompts saved {dollars(saved)}.")
    if not session.client.stop_errors:  # Those are the run's message.
        by_kind = {each.kind: each for unit in units for each in unit.failures if not isinstance(each, NotRun)}
        for failure in list(by_kind.values())[:_MOST_EXAMPLES]:
            notify(f"An example of a failure: {shorten(str(failure), 400)}")
    if data.info.message:
        notify(f"The run is not finished ({data.info.status}): {data.info.message.rstrip('.')}.")


def _save(plan: Plan, data: RunData, folder: Path, report: bool = True) -> "Paired":
    """Write the run folder, with the pages that are made from its tables."""
    from evalkit.analysis.calibration.inheriting import take_over_labels
    from evalkit.analysis.compare import Paired
    from evalkit.analysis.decision.decide import decision_of
    from evalkit.report.markdown import render_summary
    from evalkit.report.page import render_page

    take_over_labels(data, folder, plan.stored_runs())
    paired = Paired(data)
    pages = {"report.html": render_page(paired), "summary.md": render_summary(paired)} if report else {}
    data.info.advice = {each.variant: each.label for each in decision_of(paired).standings} if report else {}
    storage.write(data, folder, pages)
    parent = folder.resolve().parent
    is_beside_its_source = data.info.rescored_from and parent.parent.name == "runs"
    if parent != plan.runs_folder.resolve() and not (is_beside_its_source or data.info.coverage):
        list_run(plan.runs_index, folder, data.info.created)
    logger.info("stored the run in %s with status %s", folder, data.info.status)
    return paired
