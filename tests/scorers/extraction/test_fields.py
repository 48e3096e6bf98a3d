import json

import pytest

import evalkit as ek

from browser import opened
from helpers import logged

INVOICE = {"total": 1250.5, "due": "2025-03-04", "vendor": {"name": "Acme Ltd", "zip": "02134"}}
SAME = [
    ("$1,250.50", 1250.5),
    ("1.250,50 EUR", "1250.5"),
    (7.0, 7),
    (0.3, 0.1 + 0.2),
    ("$100", "100USD"),
    ("O’Neil", "O'Neil"),
    ("4th of March, 2025", "2025-03-04"),
    ("Tue, Mar 4 2025", "2025/03/04"),
    ("03/25/2025", "25.03.2025"),
    ("2025-03-04T00:00:00Z", "2025-03-04"),
    ("2025-03-04T10:00:00+01:00", "2025-03-04T09:00:00Z"),
    ("March 4, 2025 at 3:00 PM", "2025-03-04T15:00:00"),
    ("Tue, 04 Mar 2025 09:00:00 GMT", "2025-03-04T10:00:00+01:00"),
    ("3/24/2025 12:05 am", "2025-03-24T00:05"),
    ("4 March 2025, 15:00", "2025-03-04"),
    ("20250304", "04MAR2025"),
    ("24.03.25", "2025-03-24"),
    ("($12.50)", -12.5),
    ("-€ 12,50", -12.5),
    ("+12.5", 12.5),
    ("12.50 dollars", "12.5 usd"),
    (" acme  LTD", "Acme Ltd"),
    ("yes", True),
    ("", None),
    ([{"sku": "b", "count": "2"}, {"sku": "A"}], [{"sku": "a"}, {"sku": "b", "count": 2}]),
]
DIFFERENT = [
    (-7, 7),
    ("€100", "$100"),
    ("100 CAD", "100 USD"),
    ("100 euros", "$100"),
    ("March 4, 2025 at 3:00 AM", "2025-03-04T15:00:00"),
    ("INV 12", "ORD 12"),
    ("06/12", "12/24"),
    ("7 or 8", 7),
    (1, True),
    (None, 0),
    (0, None),
    (2134, "02134"),
    ("2025-04-03", "2025-03-04"),
    ("03/04/2025", "2025-03-04"),
    ("2025-03-04", "2025-03-04T09:00:00"),
    (["a", "a"], ["a", "b"]),
    (["a"], "a"),
]


def rights(pairs, **keys):
    answer, expected = ({f"f{n}": pair[side] for n, pair in enumerate(pairs)} for side in (0, 1))
    return list(logged([json.dumps(answer)], {"x": ek.Fields(**keys)}, expected=[expected]).scores["score"][1:])


def test_values_are_compared_as_what_they_are():
    assert dict(enumerate(rights(SAME + DIFFERENT))) == dict(enumerate([1] * len(SAME) + [0] * len(DIFFERENT)))


def test_settings_change_what_is_the_same():
    pairs = [("04/03/2025", "2025-03-04"), (10.01, 10), ("acme", "Acme"), ([2, 1], [1, 2])]
    assert rights(pairs) == [0, 0, 1, 1]
    assert rights(pairs, day_first=True, tolerance=0.01, ignore_case=False, in_order=True) == [1, 1, 0, 0]


def test_each_case_is_scored_on_its_own_fields():
    answer = json.dumps({"Total": "1,250.50", "vendor": {"name": "Acme Ltd", "zip": "99999"}, "extra": 1})
    broken = '{"vendor": {"total": 5}, "total": '
    expected = [json.dumps(INVOICE), {"total": 5}, {"total": 5}]
    run = logged([f"Here:\n```json\n{answer}\n```", broken, ""], {"invoice": ek.Fields()}, expected=expected)
    scores = run.scores.dropna(subset="score").groupby("case_id")[["scorer", "score"]]
    assert dict(scores.get_group("c0").values) == {
        "invoice": 0.5,
        "invoice.total": 1,
        "invoice.due": 0,
        "invoice.vendor.name": 1,
        "invoice.vendor.zip": 0,
    }
    for case_id in ("c1", "c2"):
        assert dict(scores.get_group(case_id).values) == {"invoice": 0, "invoice.total": 0}
    assert run.scores["reason"][0] == "2 of 4 right. Wrong: due, vendor.zip."
    assert list(run.rescore({"again": ek.Fields()}).summary["mean"]) == list(run.summary["mean"])


@pytest.mark.parametrize(
    ("expected", "message"),
    [("total: 5", "must be a JSON object"), ({"due": "03/04/2025"}, "could be two dates. Set `day_first`")],
)
def test_an_unusable_expected_value_is_refused(expected, message):
    with pytest.raises(ek.EvalkitError, match=message):
        logged(["{}"], {"invoice": ek.Fields()}, expected=[expected])


@pytest.mark.page
def test_the_gate_can_name_a_field_and_the_report_ranks_fields_by_loss():
    def edited(n):
        return json.dumps(INVOICE | {"due": "soon" if n < 12 else INVOICE["due"], "total": 0 if n < 2 else 1250.5})

    cases = [{"input": f"bill {n}", "expected": INVOICE, "v1": json.dumps(INVOICE), "v2": edited(n)} for n in range(20)]
    variants = {name: ek.Column(column=name) for name in ("v1", "v2")}
    gate = {"scorer": "invoice.due", "min_mean": 0.9}
    run = ek.Suite(cases=cases, variants=variants, scorers={"invoice": {"type": "fields"}}, gate=gate).run()
    assert run.decision.sentence.startswith("Hold v2: it is worse than v1 on invoice.due")
    with opened(run.folder / "report.html", "#fields") as page:
        assert page.locator("#fields td.name").all_inner_texts()[:2] == ["due", "total"]
        page.locator("#fields a").first.click()
        page.get_by_text("12 cases.").wait_for()


def test_one_field_among_many_is_not_called_worse_by_luck():
    def verdict(count):
        expected = {f"f{n}": 1 for n in range(count)}
        edited = [json.dumps(expected | {"f0": int(n >= 7)}) for n in range(30)]
        cases = [{"input": f"bill {n}", "expected": expected, "v2": edited[n]} for n in range(30)]
        variants = {"v1": ek.Column(column="expected"), "v2": ek.Column(column="v2")}
        run = ek.Suite(cases=cases, variants=variants, scorers={"x": ek.Fields()}).run()
        return run.compare().summary.set_index("scorer")["verdict"]["x.f0"]

    assert (verdict(1), verdict(12)) == ("worse", "inconclusive")


def test_an_empty_object_in_a_later_remark_is_not_the_answer():
    run = logged(['{"total": 7} I would send {} if there were none.'], {"x": ek.Fields()}, expected=[{"total": 7}])
    assert list(run.scores["score"]) == [1, 1]
