import json
from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek

from helpers import suite

pytestmark = pytest.mark.usefixtures("without_the_page")


def filled(template, cases):
    return suite(cases=cases, variants={"v": {"model": "bot", "user": template}}).preview()["v"][0]["content"]


@pytest.mark.parametrize("ending", ["jsonl", "yaml", "parquet"])
@pytest.mark.parametrize(("value", "branch"), [(False, "no"), (0, "no"), (0.0, "no"), (None, "no"), ("false", "yes")])
def test_a_condition_sees_the_values_own_type(ending, value, branch):
    rows = [{"input": "q", "member": value}]
    if ending == "parquet":
        pd.DataFrame(rows).to_parquet("c.parquet")
    else:
        Path(f"c.{ending}").write_text(json.dumps(rows))
    assert filled("{% if member %}yes{% else %}no{% endif %}", f"c.{ending}") == branch


def test_a_csv_cell_is_text():
    Path("c.csv").write_text("input,member,count\nq,false,0\n")
    assert filled("{% if member and count %}{{ count + count }}{% endif %}", "c.csv") == "00"


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ price }} {{ member }} {{ count }}", "1.50 false 10"),
        ("{{ count + 1 }} {{ count > 9 }} {{ price * count }} {{ count + count }}", "11 True 15.0 20"),
        ("{{ member is false }} {{ member == false }} {{ note is none }}", "True True True"),
        ("{{ [member, count] | tojson }} {{ note | tojson }}", "[false, 10] null"),
        ("{{ member == 'false' }} {{ count != '10' }} {{ count in ['10'] }}", "True False True"),
        ("{{ 'No. ' + count }} {{ count ~ '!' }} {{ count[:1] }} {{ count.zfill(3) }}", "No. 10 10! 1 010"),
        ("{{ count < '9' }} {{ count >= price }} {{ {'10': 'ten'}[count] }}", "True True ten"),
        ("{{ count | int + 1 }} {{ price | float }} {{ member | upper }}", "11 1.5 FALSE"),
    ],
)
def test_numbers_print_as_spelt_and_work_as_numbers_and_as_text(template, text):
    Path("c.jsonl").write_text('{"price": 1.50, "member": false, "count": 10, "note": null}')
    assert filled(template, "c.jsonl") == text


@pytest.mark.parametrize("as_cell", [dict, json.dumps, repr])
def test_a_key_named_like_a_method(as_cell):
    cases = [{"order": as_cell({"items": ["pan"], "title": "Mine"})}]
    assert filled("{{ order.items }} {{ order.title }}", cases) == '["pan"] Mine'
    assert filled("{% for key, _ in order.items() %}{{ key }} {% endfor %}", cases) == "items title "
    with pytest.raises(ek.EvalkitError, match="no key 'values'"):
        filled("{{ order.values }}", cases)


@pytest.mark.parametrize("cell", ['["pan","lid"]', "['pan', 'lid']", "['pan'\n 'lid']"])
def test_a_list_in_a_csv_cell(cell):
    pd.DataFrame({"basket": [cell], "empty": ["[]"]}).to_csv("c.csv", index=False)
    assert filled("{% for item in basket %}<{{ item }}>{% endfor %}", "c.csv") == "<pan><lid>"
    assert filled("{{ basket | length }} {{ basket[1] }} {{ basket | join('+') }}", "c.csv") == "2 lid pan+lid"
    assert filled("{{ basket }}{% if empty or 'pa' in basket %}!{% endif %}", "c.csv") == cell
