"""The sections that a run may have beside its scores, cases and spend."""

from evalkit.report.sections import (
    agents,
    blame,
    calibration,
    cascade,
    claims,
    classes,
    corrections,
    coverage,
    fields,
    grid,
    instructions,
    judge_health,
    labelling,
    pairwise,
    patterns,
    proposal,
    what_if,
)
from evalkit.report.sections.parts import Section, View

SECTIONS = [
    agents.section,
    blame.section,
    instructions.section,
    proposal.section,
    calibration.section,
    judge_health.section,
    labelling.section,
    cascade.section,
    classes.section,
    fields.section,
    coverage.section,
    grid.section,
    claims.section,
    corrections.section,
    pairwise.section,
    patterns.section,
    what_if.section,
]


def further_sections(view: View) -> list[Section]:
    return [section for make in SECTIONS if (section := make(view))]
