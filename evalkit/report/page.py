"""The report: one self-contained HTML file."""

import html

import jinja2
from plotly.offline import get_plotlyjs

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired, with_texts
from evalkit.report.words import headline
from evalkit.store import RunData
from evalkit.text import dollars

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("evalkit.report"), autoescape=True)


def render_html(data: RunData, *, title: str | None = None, note: str | None = None) -> str:
    paired = Paired(data)
    distributions = {
        scorer: [
            {
                "type": "histogram",
                "name": html.escape(variant, quote=False),
                "x": means[variant].dropna().tolist(),
            }
            for variant in data.variants
        ]
        for scorer, means in paired.means.items()
    }
    return _TEMPLATES.get_template("report.html.j2").render(
        title=title or data.meta["suite"]["name"],
        note=note,
        sentences=[headline(paired)],
        distributions=distributions,
        regressions=with_texts(paired.changed(-1), paired).to_dict("records"),
        spend=spend.breakdown(data).to_dict("records"),
        dollars=dollars,
        plotly=get_plotlyjs(),
    )
