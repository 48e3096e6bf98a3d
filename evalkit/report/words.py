"""The verdict in plain sentences."""

from evalkit.analysis.compare import Paired, failures
from evalkit.store import RunData


def sentences(paired: Paired) -> list[str]:
    lines = []
    for row in paired.summary.to_dict("records"):
        if row["n"]:
            lines.append(
                f"{row['variant']} against {row['baseline']} on {row['scorer']}: {row['verdict']}; "
                f"{row['diff']:+.3g} (95% interval {row['ci_low']:+.3g} to {row['ci_high']:+.3g}, {row['n']} cases)."
            )
    for row in paired.levels.to_dict("records"):
        mean = f"{row['mean']:.3g}" if row["n"] else "unknown"
        planned = row["ok"] + row["error"] + row["not_run"]
        lines.append(f"{row['variant']}: mean {row['scorer']} {mean}, {row['ok']} of {planned} scored.")
    if missing := failures(paired.data):
        lines.append("Missing scores: " + ", ".join(f"{count} {kind}" for kind, count in missing.items()) + ".")
    return lines


def render_text(paired: Paired) -> str:
    return "\n".join(sentences(paired))


def render_summary(data: RunData) -> str:
    return "".join(f"    {line}\n" for line in render_text(Paired(data)).split("\n"))


def headline(paired: Paired) -> str:
    """The verdict in one sentence."""
    return sentences(paired)[0]
