"""What the sections of the report are made of."""

from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from evalkit.core.text import dollars, plural, shorten

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("evalkit.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Section(NamedTuple):
    id: str
    title: str
    html: Markup
    charts: Mapping[str, Any] = {}  # The figures that it shows, by their keys in charts.js.


def fill(template: str, **values: Any) -> Markup:
    return Markup(TEMPLATES.get_template(f"{template}.html.j2").render(values))


def filled(template: str, title: str, **values: Any) -> Section:
    """The section that one of the templates in `sections/` makes."""
    return Section(template.replace("_", "-"), title, fill(f"sections/{template}", **values))


def asset(name: str) -> Markup:
    return Markup((files("evalkit.report") / "templates" / name).read_text("utf-8"))


def cases_link(case_ids: Iterable[str], title: str, **view: str) -> str:
    """An `href` that opens just these cases in the case list, under `title`. `view` may name a variant and scorer."""
    lines = "\n".join(case_id.replace("\n", " ") for case_id in case_ids)
    return "#" + urlencode({**view, "title": title, "cases": lines})


TEMPLATES.filters.update(dollars=dollars, plural=plural, shorten=shorten, cases_link=cases_link)
