"""Pure statistics: arrays in, an Interval out."""

from evalkit.analysis.stats.intervals import (
    ALPHA,
    JUST_PAST_ZERO,
    PAD,
    Floats,
    Interval,
    cases_needed,
    padded_t,
    paired_test,
    rate_interval,
    wilson,
)

__all__ = [
    "ALPHA",
    "JUST_PAST_ZERO",
    "PAD",
    "Floats",
    "Interval",
    "cases_needed",
    "padded_t",
    "paired_test",
    "rate_interval",
    "wilson",
]
