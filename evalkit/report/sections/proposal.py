"""The fix that `propose` found, or that it found none."""

from evalkit.analysis.compare import Paired
from evalkit.core.text import dollars, plural
from evalkit.data.storage.records import ProposalRecord
from evalkit.report.markdown_blocks import code_block, inline
from evalkit.report.sections.parts import Section, filled


def sentences(record: ProposalRecord) -> list[str]:
    """What follows the summary."""
    effort = f"{plural(record.candidates, 'candidate')} tried. Cost: {dollars(record.cost_usd)}."
    return [effort, f"Reason: {record.reason}"] if record.reason else [effort]


def section(paired: Paired) -> Section | None:
    record = paired.data.info.proposal
    if record is None:
        return None
    return filled("proposal", "A proposed fix", record=record, sentences=sentences(record))


def comment(paired: Paired) -> list[str]:
    record = paired.data.info.proposal
    if record is None:
        return []
    words = inline(" ".join([record.summary, *sentences(record)]), 2000)
    return [f"**Proposal.** {words}", code_block(record.diff, "diff") if record.diff else ""]
