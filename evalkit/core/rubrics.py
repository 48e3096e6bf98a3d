"""The rubrics that come with evalkit. Those for a scale are text files in presets/."""

import functools
from importlib.resources import files
from typing import Literal

Preset = Literal["correctness", "completeness", "relevance", "tone", "refusal", "safety"]
PAIRWISE_RUBRIC = (
    "The better answer does what was asked, is correct, and makes nothing up. After that, prefer the clearer one."
)


def general_rubric(rubric: str | None, preset: Preset | None, scale: tuple[float, float]) -> str:
    """A judge's rubric for all cases, as a template. The user's adds to a preset, and replaces the standard one."""
    if preset is None and rubric is not None:
        return rubric
    return "\n\n".join(filter(None, [_on_scale(preset or "standard", *scale), rubric]))


@functools.cache
def _on_scale(name: str, low: float, high: float) -> str:
    text = (files("evalkit.core") / "presets" / f"{name}.txt").read_text("utf-8").strip()
    return text.format(low=f"{low:g}", middle=f"{(low + high) / 2:g}", high=f"{high:g}")
