"""One run from start to end: check, estimate, execute, tabulate, store."""

import logging
import platform
import subprocess
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from evalkit.core.errors import EvalkitError, Failure, NotRun
from evalkit.core.scale import infer_bounds
from evalkit.core.text import dollars, in_notebook, notify, plural, shorten
from evalkit.data import storage
from evalkit.data.cases import as_record
from evalkit.data.storage import RunData, RunInfo
from evalkit.data.storage.case_files import add_files
from evalkit.models import Usage, prices
from evalkit.models.user_code import FUNCTION_EXIT
from evalkit.runner.early_stop import EarlyStop
from evalkit.runner.engine import Engine, Options, unlimited_models
from evalkit.runner.estimate import estimate, known_lengths
from evalkit.runner.plan import Plan
from evalkit.runner.units import Unit, make_units

logger = logging.getLogger(__name__)
_USERS_OWN_ERRORS = ("function_error", "scorer_invalid", "pattern_timeout")  # They are results, not failed calls.


def run_plan(
    plan: Plan,
    options: Options,
    out: Path | None = None,
    overwrite: bool = False,
    units: list[Unit] | None = None,
    then: Callable[[RunData, Engine], None] | None = None,
) -> RunData:
    """Run and store. After an interrupt or a fault of this machine, what was done is stored, then it is raised.

    `then` adds further work to the run, under the same ledger and budget.
    """
    units = make_units(plan) if units is None else units
    early = EarlyStop(plan) if plan.settings.stop_early else None
    logger.info("running %s: %d cases, %s scored by %s", plan.name, len(plan.cases), [*plan.variants], [*plan.scorers])
    with Engine(plan, options) as engine, storage.claim(out or _new_folder(plan), overwrite):
        logger.info("the cache is %s", engine.client.cache.path)
        _prepare(plan, units, engine)
        try:
            engine.execute(plan, early.order(units) if early else units, enough=early.observe if early else None)
            data = _collect(plan, units, engine)
            if early is not None:
                data.info.early_stop = early.describe(stopped=engine.halted is not None)
                engine.halted = None  # Further work that the budget refuses was not stopped early.
            if data.info.suite.gate and data.info.status in (*storage.ALL_TRIED, "partial"):
                from evalkit.runner.recheck import recheck

                data.tables["rechecks"] = recheck(plan, data, engine)
            if then is not None:
                then(data, engine)
            if len(engine.client.ledger.rows) > len(data["calls"]):
                data.tables["calls"] = storage.table("calls", engine.client.ledger.rows)
        except (KeyboardInterrupt, EvalkitError) as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            engine.halted = (
                NotRun("interrupted", "the run was interrupted") if interrupted else NotRun("failed", str(error))
            )
            data = _collect(plan, units, engine)
            save(data, out or _new_folder(plan), report=False)
            _tell_of_stop(error, str(data.folder))
            raise
        _finish(plan, data, engine, out or _new_folder(plan))
    return data


def _tell_of_stop(error: BaseException, folder: str) -> None:
    """In a notebook the interrupt still ends the cell and those queued after it, but shows as one line."""
    if isinstance(error, KeyboardInterrupt) and in_notebook():
        line = f"Stopped. ek.load({folder!r}) opens what was done; running again pays only for the rest."
        error._render_traceback_ = lambda: [line]  # type: ignore[attr-defined]
    else:
        notify(f"Stopped. What was done is in {folder}; running again pays only for the rest.")


def _prepare(plan: Plan, units: list[Unit], engine: Engine) -> None:
    """Check the cases, keys and prices, and show the estimate. Any refusal comes here, before the first call."""
    client = engine.client
    if plan.column_notes:
        notify(plan.column_notes)
    expected = estimate(plan, units, client.cache)
    for name, scorer in plan.scorers.items():
        if not any(scorer.applies(case) for case in plan.cases):
            notify(f"Warning: the scorer '{name}' applies to none of these cases.")
    for request in expected._examples:
        client.budget.worst(request)
        if request.model.backend != "local":
            client.live.check(request)
    client.budget.on_order = client.bulk.batches.on_order(expected._keys)
    notify(repr(expected))
    if client.budget.capped and expected.calls and (names := unlimited_models(plan)):
        highest_price = max(
            prices.cost(model, Usage(0, 1000), False) or 0 for model in plan.models() if model.model in names
        )
        if highest_price:
            overshoot = dollars(highest_price * plan.settings.concurrency)
            notify(
                f"Warning: {', '.join(names)} has no max_tokens, so the budget reserves from the replies seen so far. "
                f"It could overshoot by {overshoot} for every 1,000 tokens by which "
                "the calls in flight outgrow those. Set max_tokens to make the cap exact."
            )


def _new_folder(plan: Plan) -> Path:
    """runs/<name>/<time>, or the folder of the run that is waiting for its batch."""
    if runs := storage.runs_in(plan.runs_folder):
        with suppress(EvalkitError):
            if storage.read_info(runs[-1]).status == "waiting":
                return runs[-1]
    return plan.runs_folder / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3]


def _status(engine: Engine, rows: list[dict[str, Any]]) -> tuple[str, str | None]:
    """The run's status, and for any but a complete one, why."""
    client = engine.client
    if engine.halted is not None and engine.halted.kind != "stopped_early":
        return engine.halted.kind, engine.halted.message
    if client.sender.stop_errors:
        return "failed", " ".join(dict.fromkeys(f"{error}." for error in client.sender.stop_errors))
    failures = [Failure.from_stored(row["error"]) for row in rows if row.get("error")]
    messages = {failure.kind: failure.message for failure in failures}
    for kind, status in ((FUNCTION_EXIT, "failed"), ("batch_pending", "waiting"), ("budget_exhausted", "partial")):
        if kind in messages:
            return status, messages[kind]
    missing = [row for row in rows if row["status"] == "error"]
    if any(Failure.from_stored(row["error"]).kind not in _USERS_OWN_ERRORS for row in missing):
        count = f"{len(missing):,} of {plural(len(rows), 'score')} {'is' if len(missing) == 1 else 'are'} missing"
        return storage.INCOMPLETE, f"{count}. The same command asks again for only what failed"
    return storage.FINISHED, None


def _collect(plan: Plan, units: list[Unit], engine: Engine) -> RunData:
    rows = engine.rows(plan, units)
    status, message = _status(engine, rows["scores"])
    rows |= {"cases": [as_record(case) for case in plan.cases], "calls": engine.client.ledger.rows}
    tables = {name: storage.table(name, table_rows) for name, table_rows in rows.items()}
    scores = tables["scores"]
    scales = {
        stored: scorer.scale_for(name, scorer.bounds() or infer_bounds(scores["score"][scores["scorer"] == stored]))
        for name, scorer in plan.scorers.items()
        for stored in scorer.names(name)
    }
    finished = sum(unit.done for unit in units)
    info = {
        "format": storage.FORMAT,
        "status": status,
        "message": message,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "suite": plan.describe(),
        "scales": scales,
        "held_out": [case["case_id"] for case in plan.cases if case["case_id"] in plan.held_out],
        "warnings": engine.client.watch.warnings,
        "git_commit": _git_commit(plan.scope.root),
        "versions": {"python": platform.python_version()}
        | {name: version(name) for name in ("prompt-evalkit", "aiohttp", "genai-prices")},
        "lengths": {role: {**sums, "units": finished} for role, sums in engine.client.ledger.lengths.items()},
    }
    data = RunData(RunInfo.model_validate(info | plan.run_info), tables)
    add_files(data, {case["case_id"]: case.attached_files for case in plan.cases})
    return data


def _git_commit(root: Path) -> str | None:
    try:
        git = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], cwd=root, capture_output=True, text=True)
    except OSError:
        return None
    return git.stdout.strip() or None


def _finish(plan: Plan, data: RunData, engine: Engine, folder: Path) -> None:
    client = engine.client
    save(data, folder)
    client.cache.set_note(f"lengths:{plan.name}", known_lengths(plan, client.cache) | data.info.lengths)
    unpriced = f" + {plural(client.ledger.unpriced, 'unpriced call')}" if client.ledger.unpriced else ""
    daily = plan.settings.daily_budget_usd
    today = dollars(client.cache.spent_today()) + ("" if daily is None else f" of {dollars(daily)}")
    notify(f"Spent {dollars(client.ledger.billed)}{unpriced} on this run; {today} today.")
    errors = data["scores"]["error"][data["scores"]["status"] == "error"]
    if not client.sender.stop_errors:  # Those are the run's message.
        one_of_each_kind = {Failure.from_stored(error).kind: error for error in errors}
        for error in list(one_of_each_kind.values())[:5]:
            notify(f"An example of a failure: {shorten(error, 400)}")
    if data.info.message:
        notify(f"The run is not finished ({data.info.status}): {data.info.message.rstrip('.')}.")


def save(data: RunData, folder: Path, report: bool = True) -> None:
    """Write the run folder, with the pages that are made from its tables."""
    from evalkit.analysis.compare import Paired
    from evalkit.report import render_page, render_summary

    paired = Paired(data)
    pages = {"report.html": render_page(paired), "summary.md": render_summary(paired)} if report else {}
    storage.write(data, folder, pages)
    logger.info("stored the run in %s with status %s", folder, data.info.status)
