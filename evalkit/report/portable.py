"""HTML that survives wherever a notebook goes.

JupyterLab's export keeps only a few tags, prints the others as text, and drops attributes without a trace. So a card
has only those tags, and its styles stand in `style` attributes.
"""

import functools
import re

from evalkit.report.sections.parts import asset

_KEPT = {"a", "b", "code", "div", "em", "i", "li", "ol", "pre", "span", "strong", "table", "td", "tr", "ul"}
_RENAMED = {"th": "td", "ins": "span", "del": "span", "mark": "span", "q": "span"}  # Any other becomes a div.
_DROPPED = {"thead", "tbody"}
# Where styles are lost, these marks still tell what was removed from what was added.
_MARKS = {"del": ("[-", "-]"), "ins": ("[+", "+]")}
_TAG = re.compile(r"<(/?)(\w+)([^<>]*)>")  # Only our own tags match, as the templates escape all text.
_RULE = re.compile(r"([^{}]+)\{([^{}]*)\}")


def portable(html: str) -> str:
    # The classes keep Jupyter from setting text between dollar signs as mathematics.
    return _TAG.sub(_portable_tag, f'<div class="evalkit tex2jax_ignore mathjax_ignore">{html}</div>')


def _portable_tag(match: re.Match[str]) -> str:
    is_closing, tag, attributes = match.groups()
    if tag in _DROPPED:
        return ""
    if tag == "img":  # No tag can stand in for it. The export's own style sheet hides this class, and so its text.
        return f'<div class="jp-LastModified-hidden" style="display: block">{match[0]}</div>'
    name = tag if tag in _KEPT else _RENAMED.get(tag, "div")
    mark = f'<span style="display: none">{_MARKS[tag][bool(is_closing)]}</span>' if tag in _MARKS else ""
    if is_closing:
        return f"{mark}</{name}>"
    classes, own_style = (re.search(f' {key}="([^"]*)"', attributes) for key in ("class", "style"))
    style = _style(tag, classes[1] if classes else "")
    if own_style:
        attributes, style = attributes.replace(own_style[0], ""), f"{style}; {own_style[1]}"
    return f'<{name}{attributes} style="{style}">{mark}' if style else f"<{name}{attributes}>{mark}"


@functools.cache
def _style(tag: str, classes: str) -> str:
    """The declarations of notebook.css that apply, in their order."""
    names = {tag, *(f".{name}" for name in classes.split())}
    rules = _RULE.findall(re.sub(r"(?s)/\*.*?\*/", "", str(asset("notebook.css"))))
    return "; ".join(
        " ".join(declarations.split())
        for selectors, declarations in rules
        if any(set(re.findall(r"\.?[\w-]+", selector)) <= names for selector in selectors.split(","))
    )
