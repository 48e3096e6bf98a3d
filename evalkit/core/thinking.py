"""Takes a model's thinking off the start of an answer or a verdict."""

import re

_THINKING_TAG = re.compile(r"</?(?:think|thinking|thought)>|\[/?THINK\]")


def without_thinking(text: str) -> str:
    """The answer alone, from a server that leaves a model's thinking in it.

    The thinking is in <think>, <thinking>, <thought> or [THINK] tags at the start. Where the chat template has written
    the opening tag, only the closing one comes. A tag that the answer merely mentions stays.
    """
    answer_start, is_open = 0, False
    for tag in _THINKING_TAG.finditer(text):
        if "/" in tag[0]:
            if not is_open and _is_mention(text[answer_start : tag.start()], text[tag.end() : tag.end() + 1]):
                break
            answer_start, is_open = tag.end(), False
        elif not is_open:
            if text[answer_start : tag.start()].strip():
                break
            is_open = True
    if is_open:  # The token limit came before the answer did.
        return ""
    return text[answer_start:].lstrip() if answer_start else text


def _is_mention(before: str, next_character: str) -> bool:
    is_in_json = before.count("{") > before.count("}") and not before.endswith("\n")
    is_in_code = before.count("```") % 2 == 1
    is_quoted = before[-1:] == next_character and next_character in ("'", '"', "`")
    is_in_sentence = bool(re.search(r"\w \Z", before[-2:])) and next_character in (" ", ",", ".")
    return is_in_json or is_in_code or is_quoted or is_in_sentence
