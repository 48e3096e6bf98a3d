import re

from helpers import suite
from server import PRICE, default


def grid_rows(run):
    """The text of the grid's cells, by row, or None where the report has no grid."""
    table = re.search(r'<table class="prompt-grid">(.*?)</table>', run.report().read_text(), re.DOTALL)
    if table is None:
        return None
    rows = [re.split("<t[hd](?: [^>]*)?>", row)[1:] for row in table[1].split("<tr>")[1:]]
    return [[" ".join(re.sub("<[^>]*>", " ", cell).split()) for cell in row] for row in rows]


def test_the_report_shows_prompts_by_models(server):
    server.respond = lambda call: "BAD" if call.model == "small" and call.system.startswith("one") else default(call)
    models = {name: {"model": name, "price": PRICE} for name in ("small", "<i>large", "grader")}
    variants = {"now": {"model": "small", "system": "one"}, "new": {"model": ["small", "<i>large"], "system": "two"}}
    heading, now, new = grid_rows(suite(12, models=models, variants=variants).run())
    assert heading[1:] == ["small", "&lt;i&gt;large"]
    assert now[0] == "now" and now[1].startswith("2.0") and "baseline" in now[1] and now[2] == "not run"
    assert all(cell.startswith("9.0") and "+7.0" in cell and "1,000 answers: $" in cell for cell in new[1:])


def test_plain_variants_make_no_grid():
    assert grid_rows(suite().run()) is None


def test_nor_do_names_with_an_at_sign_that_share_one_model():
    variants = {"old@prod": {"model": "bot", "system": "one"}, "new@dev": {"model": "bot", "system": "two"}}
    assert grid_rows(suite(variants=variants).run()) is None
