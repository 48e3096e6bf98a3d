"""The phrases of an answer.

They are read from its line, in which a space parts two words and several spaces part two clauses. The line of
"Sorry, we can't." is " ^ sorry  we can't $ ". In a script without spaces, each character counts as a word.
"""

import re
from collections import Counter
from itertools import pairwise

from evalkit.core.words import MARKS, STOP_WORDS, UNSPACED

START, END = "^", "$"
_EDGES = f"{START}{END} "
_MOST_READ = 400  # Words of one answer.
_LONGEST = 12  # Words in a phrase that has grown.
_NEARLY_ALL = 0.8
_LETTERS = rf"(?:[^\W_{UNSPACED}]+|[{MARKS}]+)+"
# Punctuation matches outside the group, and so gives an empty word.
_WORD = re.compile(
    rf"([{UNSPACED}][\u0e31\u0e34-\u0e3a\u0e47-\u0e4e]*|{_LETTERS}(?:(?:['.@-]|,(?=\d{{3}})){_LETTERS})*)|\S"
)
_NEEDLESS_SPACE = re.compile(f"(?<=[{UNSPACED}]) | (?=[{UNSPACED}])")
_FILLER = STOP_WORDS | {START, END, "it's", "i'm", "you're", "that's", "here's"}


def as_line(text: str) -> str:
    pieces = text.replace("\n", " . ").split()  # A line break ends a clause, as a full stop does.
    # Most pieces are one plain word, and skipping the pattern for those saves half the time.
    words = [piece if piece.isascii() and piece.isalnum() else " ".join(_WORD.findall(piece)) for piece in pieces]
    return f" {START} {' '.join(words).strip()} {END} "


def of_pair(*lines: str) -> list[set[str]]:
    """Each answer's phrases of up to three words, with those that open and end it.

    Both are cut to the same length first, or else the shorter one would seem to lack every common word.
    """
    length = min(_MOST_READ, *(len(line.split()) for line in lines))
    return [_phrases(line, length) for line in lines]


def _phrases(line: str, room: int) -> set[str]:
    clauses = line.split("  ")
    ending = clauses[-1].split()
    found = {" ".join(ending[-size:]) for size in (2, 3, 4)}
    for clause in clauses:
        words = clause.split()[:room]
        twos, threes = pairwise(words), zip(words, words[1:], words[2:], strict=False)
        found.update(words, map(" ".join, twos), map(" ".join, threes))
        room -= len(words)
        if not room:
            break
    return found


def telling_words(phrase: str) -> set[str]:
    """A stop word counts only at the end of an answer, as in "Answer: A"."""
    last_word = phrase.strip(_EDGES).split()[-1:] if phrase.endswith(END) else []
    return set(phrase.split()) - _FILLER or set(last_word)


def is_telling(phrase: str) -> bool:
    """A single character says nothing to a reader, unless it is a digit or ends the answer."""
    telling = "".join(telling_words(phrase))
    return len(telling) > 1 or telling.isdigit() or (bool(telling) and phrase.endswith(END))


def grown(phrase: str, lines: list[str]) -> str:
    """The phrase with the words that stand around it in nearly all the lines that have it."""
    lines = [line for line in lines if f" {phrase} " in line]
    for template in (r" ({} [^ ^$]+) ", r" ([^ ^$]+ {}) "):
        while len(phrase.split()) < _LONGEST:
            longer = re.compile(template.format(re.escape(phrase)))
            counts = Counter(match[1] for line in lines if (match := longer.search(line)))
            if not counts or max(counts.values()) < _NEARLY_ALL * len(lines):
                break
            phrase = counts.most_common(1)[0][0]
    return phrase


def as_trait(phrase: str) -> str:
    opens, ends = phrase.startswith(START), phrase.endswith(END)
    verb = "says" if opens == ends else "opens with" if opens else "ends with"
    text = _NEEDLESS_SPACE.sub("", phrase.strip(_EDGES))
    return f'{verb} "{text}"'
