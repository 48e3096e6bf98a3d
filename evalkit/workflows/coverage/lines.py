"""The lines of a prompt that can be removed, and the prompt without them. Each sentence counts as a line."""

from collections.abc import Collection

from evalkit.core.prompt_text import Line, PromptText
from evalkit.variants.prompt import Prompt


def prompt_lines(prompt: Prompt) -> list[Line]:
    return PromptText(prompt.system or "", prompt.user or "").lines()


def without(prompt: Prompt, removed: Collection[Line]) -> Prompt:
    texts = {line.field: getattr(prompt, line.field) for line in removed}
    for line in sorted(removed, key=lambda line: -line.start):
        before, after = texts[line.field][: line.start], texts[line.field][line.end :]
        if before[-1:] in ("", "\n") and after[:1] in ("", "\n"):  # Nothing else is on the line, so it goes whole.
            before, after = (before, after[1:]) if after else (before[:-1], after)
        texts[line.field] = before + after
    return prompt.model_copy(update=texts)
