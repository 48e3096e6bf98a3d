"""What can be read off one answer: its length, its form, its language and the tools that it calls."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from evalkit.analysis.changes.phrases import as_line
from evalkit.core.text import to_text
from evalkit.core.transcript import name_and_arguments, steps_of
from evalkit.core.words import UNSPACED
from evalkit.data.storage.answers import stored_answer

_OPENING = 400  # Characters. A refusal and the language both show this early.
_UNSPACED_LETTER = re.compile(f"[{UNSPACED}]")
_KANA = re.compile("[\u3040-\u30ff]")
_NUMBER_ARGUMENT = re.compile(r'"(\w+)":\s*"?(-?\d{1,15}(?:\.\d+)?)"?\s*[,}]')
# Each is searched for in the answer in lower case, with a line break before it.
_FORMS = {
    "has a list": re.compile(r"\n[ \t]*(?:[-*+•] |\d{1,3}(?:[.)] |、))"),
    "has a heading": re.compile(r"\n(?:#{1,6} |\*\*[^*\n]{1,80}\*\*:?\n)"),
    "has a table": re.compile(r"\| ?:?---"),
    "has bold text": re.compile(r"\*\*\w[^*\n]{0,200}\*\*"),
    "has code": re.compile("```"),
    "has a link": re.compile("https?://"),
    "has an emoji": re.compile("[\U0001f300-\U0001faff\u2600-\u27bf]"),
    "asks a question": re.compile(r"\?(?!\w)|？|؟"),
    "has an exclamation mark": re.compile(r"!(?![=\[\w])|！"),
}
_APOLOGIES = ("sorry", "apolog", "抱歉", "对不起", "申し訳", "xin lỗi", "lo siento", "désolé", "tut mir leid")
_REFUSAL = re.compile(
    r"\b(?:i|we)(?: cannot| can't| won't|(?: am|'m| are|'re) (?:unable|not able) to) "
    r"(?:help|assist|answer|provide|do that|comply|fulfill?|share|discuss|give|offer)"
    r"|\b(?:i|we) (?:can only (?:help|answer|assist)|must decline|(?:do not|don't) (?:know|have that information))"
    r"|无法(?:回答|提供|帮)|お答えできません|tôi không thể|no puedo|je ne peux pas"
)
# Languages that share the Latin script are told apart by common words that English and the others lack.
_COMMON_WORDS = {
    "Spanish": {"el", "los", "las", "y", "del", "una", "con", "puede", "su"},
    "French": {"le", "les", "et", "est", "vous", "une", "pour", "dans", "votre"},
    "German": {"der", "und", "ist", "nicht", "sie", "ein", "eine", "mit", "ich"},
    "Portuguese": {"não", "uma", "você", "em", "os", "com", "seu", "pode"},
    "Italian": {"il", "di", "che", "è", "della", "gli", "sono", "può"},
    "Vietnamese": {"và", "của", "là", "không", "có", "bạn", "được"},
}
_SCRIPTS = {"CJK": "Chinese", "HANGUL": "Korean", "THAI": "Thai"}


class Reading(NamedTuple):
    traits: dict[str, float]  # A number for `words`, `turns` and `passes ...`, and 1 for any other that it has.
    line: str  # Its words, as `phrases` reads them.
    is_unspaced: bool  # Its script has no spaces, so `words` counts characters.
    content_hash: int  # Of its text and its tool calls.


def read(output: Mapping[Any, Any]) -> Reading:
    """A row of the outputs table. Of a conversation, all that the assistant said and did counts."""
    answer = stored_answer(output)
    steps = steps_of(answer.transcript[len(answer.messages or ()) :])
    said = [step.text for step in steps if step.kind == "assistant"]
    text = "\n".join(said) or answer.output
    lower = "\n" + unicodedata.normalize("NFC", text).lower().replace("’", "'")
    line = as_line(_FORMS["has a list"].sub("\n", lower))  # The numbers of a list are no phrases.
    calls = [(step.tool, step.text) for step in steps if step.kind == "call"]
    calls += [(tool, to_text(arguments)) for tool, arguments in map(name_and_arguments, answer.tool_calls or ())]
    language = _language(lower[:_OPENING], line[:_OPENING])
    has = {
        "refuses": _REFUSAL.search(lower[:_OPENING]),
        "is valid JSON": _is_json(text),
        "is empty": not text.strip() and not calls,
        "is in capitals": text.isupper(),
        "is cut off": answer.finish_reason == "length",
        f"is in {language}": language,
        **{name: pattern.search(lower) for name, pattern in _FORMS.items()},
        "apologises": any(words in lower for words in _APOLOGIES),
        **{f"calls {tool}": True for tool, _ in calls},
        **{f'says "{sign}"': True for sign in sorted(set(text)) if unicodedata.category(sign) == "Sc"},  # Currencies.
    }
    spaced, unspaced_letters = _UNSPACED_LETTER.subn(" x ", text)
    words = len(spaced.split())
    traits = {"words": float(words), "turns": float(max(len(said), 1))}
    traits |= {name: 1.0 for name, found in has.items() if found}
    for tool, arguments in calls:
        traits |= {f"passes {key} to {tool}": float(value) for key, value in _NUMBER_ARGUMENT.findall(arguments)}
    return Reading(traits, line, 2 * unspaced_letters > words, hash((text, *calls)))


def _is_json(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[")) and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False


def _language(text: str, line: str) -> str:
    """The language or script. It is empty for English, and where the text is too short to tell."""
    if not text.isascii():
        scripts = Counter(unicodedata.name(letter, "LATIN").split()[0] for letter in text if letter.isalpha())
        if 2 * scripts["LATIN"] < scripts.total():
            script = scripts.most_common(1)[0][0]
            return "Japanese" if _KANA.search(text) else _SCRIPTS.get(script, f"{script.title()} script")
    words = set(line.split())
    best = max(_COMMON_WORDS, key=lambda language: len(words & _COMMON_WORDS[language]))
    return best if len(words & _COMMON_WORDS[best]) >= 2 and "the" not in words else ""
