"""In the report: the fields of each `fields` scorer, ranked by what they lost."""

from typing import Any

from evalkit.analysis.compare import Paired
from evalkit.report.sections.parts import Section, View, fill


def _field_row(paired: Paired, score: str, variant: str) -> dict[str, Any]:
    """With no other variant to compare with, what a field lost is the cases that it gets wrong."""
    row = {"score": score, "field": score.removeprefix(f"{paired.scales[score].scorer}.")}
    if variant == paired.baseline:
        values = paired.means[score][variant].dropna()
        return row | {"cases": len(values), "after": values.mean(), "lost": float((1 - values).sum())}
    pairs = paired.pairs(score, variant)
    differences = paired.differences(score, variant)
    return row | {
        "cases": len(pairs),
        "before": pairs["before"].mean(),
        "after": pairs["after"].mean(),
        "lost": -float(pairs["diff"].sum()),
        "fell": int((differences < 0).sum()),
        "rose": int((differences > 0).sum()),
        "test": paired.test(score, variant),
    }


def section(view: View) -> Section | None:
    paired, tables = view.paired, []
    for name, settings in paired.data.info.suite.scorers.items():
        if settings.get("type") != "fields":
            continue
        scores = [score for score, scale in paired.scales.items() if scale.scorer == name and score != name]
        for variant in paired.variants or [paired.baseline]:
            rows = [row for score in scores if (row := _field_row(paired, score, variant))["cases"]]
            if rows:
                rows.sort(key=lambda row: (-row["lost"], row["after"]))
                tables.append({"scorer": name, "variant": variant, "rows": rows})
    return Section(23, "fields", "Fields", fill("sections/fields", tables=tables, paired=paired)) if tables else None
