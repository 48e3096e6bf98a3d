"""What a person reads: sentences, figures, HTML and Markdown. Nothing here can call a model."""

from evalkit.report.markdown import render_summary
from evalkit.report.page import render_page
from evalkit.report.terminal import render_text

__all__ = ["render_page", "render_summary", "render_text"]
