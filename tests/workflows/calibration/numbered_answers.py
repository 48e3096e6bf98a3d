"""Suites whose answers each start with the score that the judge gives them."""

from helpers import suite
from server import verdict

COLUMNS = {"v1": {"column": "old"}, "v2": {"column": "new"}}


def read_the_number(call):
    return verdict(float(call.block("answer").split()[0]))


def scored(old, new, ids=None, **changes):
    ids = ids or [f"c{n}" for n in range(len(old))]
    cases = [
        {"case_id": name, "input": f"question {n}", "old": f"{a} first", "new": f"{b} second"}
        for n, (name, a, b) in enumerate(zip(ids, old, new, strict=True))
    ]
    return suite(cases=cases, **{"variants": COLUMNS} | changes)
