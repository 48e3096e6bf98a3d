"""The report's optional parts. Each module here has `section(view)`, which gives a Section or None."""

import importlib
import pkgutil
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from evalkit.analysis.compare import Paired
from evalkit.text import dollars, plural

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("evalkit.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(dollars=dollars, plural=plural)


class View(NamedTuple):
    paired: Paired
    redact: bool = False  # Leave out every input, context, output, reason and claim.


class Section(NamedTuple):
    order: int
    id: str
    title: str
    html: Markup


def fill(template: str, **values: Any) -> Markup:
    return Markup(TEMPLATES.get_template(f"sections/{template}.html.j2").render(values))


def _each(function: str, argument: Any) -> list[Any]:
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return [getattr(module, function)(argument) for module in modules if hasattr(module, function)]


def sections(view: View) -> list[Section]:
    return sorted(section for section in _each("section", view) if section is not None)


def alerts(paired: Paired) -> list[str]:
    """Plain sentences that belong beside the verdict, wherever it is shown. A module adds them with `alerts`."""
    return [sentence for found in _each("alerts", paired) for sentence in found]
