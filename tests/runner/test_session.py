"""One budget for the work of several suites."""

import pytest

from evalkit.runner.plan import resolve
from evalkit.runner.session import Options, Session
from evalkit.runner.suite_file import Settings, SuiteFile
from evalkit.runner.units import make_units

from helpers import write_suite


def test_two_suites_share_one_cap_and_one_ledger(server):
    plans = []
    for name in ("first", "second"):
        path = write_suite(20, f"{name}.yaml", name=name, variants={"v": {"model": "bot", "system": name}})
        plans.append(resolve(SuiteFile.read(path), path))
    work = [(plan, make_units(plan)) for plan in plans]
    with Session(plans[0].scope, Settings(budget_usd=0.015), Options()) as session:
        session.run_plans(work, "run")
    done = [sum(unit.done for unit in units) for _, units in work]
    assert 0 < min(done) <= max(done) < 20
    assert session.client.spend.total == pytest.approx(server.billed)
    assert server.billed <= 0.015
    assert session.unfinished.kind == "budget_exhausted"
