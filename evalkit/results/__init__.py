"""What a notebook holds after a run."""

from evalkit.results.comparison import Comparison, compare
from evalkit.results.run import Run, load

__all__ = ["Comparison", "Run", "compare", "load"]
