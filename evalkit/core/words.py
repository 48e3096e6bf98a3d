"""The words of a text, in the form in which texts are compared."""
# ruff: noqa: SIM905

import functools
import re
import unicodedata

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_WORD = re.compile(rf"\d+(?:[.,]\d+)*|[{UNSPACED}]+|(?:[^\W\d_{UNSPACED}]|[{MARKS}])+")
_IS_UNSPACED = re.compile(f"[{UNSPACED}]")
_THOUSANDS = re.compile(r"[.,](?=\d{3}(?!\d))")
_NUMBER_WORDS = {
    word: str(value)
    for value, word in [
        *enumerate("two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen".split(), 2),
        *zip(range(20, 100, 10), "twenty thirty forty fifty sixty seventy eighty ninety".split(), strict=True),
    ]
}
STOP_WORDS = frozenset(
    "a an the and or but if then than so as of in on at to for from by with about into over after before up out "
    "is are was were be been being am do does did has have had having will would can could may might should shall "
    "it its this that these those there here i me my we us our you your he him his she her they them their "
    "who whom whose which what when where why how also such some any other both each s t d ll re ve m "
    "however additionally therefore including include includes while well".split()
)


def split(text: str) -> list[str]:
    """Words and numbers as written. A script without spaces gives overlapping pairs of characters."""
    tokens: list[str] = []
    for word in _WORD.findall(unicodedata.normalize("NFKC", text)):
        if _IS_UNSPACED.match(word):
            tokens += [word[start : start + 2] for start in range(max(len(word) - 1, 1))]
        else:
            tokens.append(word)
    return tokens


@functools.lru_cache(maxsize=2**16)
def stem(word: str) -> str:
    """One form for "Returns" and "returned", and for "1,200.00" and "1200"."""
    import snowballstemmer  # It loads every language, and most commands need none.

    word = word.casefold()
    if word[0].isdigit():
        return re.sub(r"\.0+$|(?<=\.\d)0$", "", _THOUSANDS.sub("", word).replace(",", "."))
    # A stemmer keeps state, so threads must not share one.
    return _NUMBER_WORDS.get(word) or str(snowballstemmer.stemmer("english").stemWord(word))


def terms(text: str) -> list[str]:
    """The stems of the words that carry meaning, in order."""
    return [stem(word) for word in split(text) if word.casefold() not in STOP_WORDS]


def names(text: str) -> list[str]:
    """The stems of the capitalised words, except the first word, which always has a capital."""
    capitalised = [word for word in split(text)[1:] if word[0].isupper()]
    return [stem(word) for word in capitalised if word.casefold() not in STOP_WORDS]
