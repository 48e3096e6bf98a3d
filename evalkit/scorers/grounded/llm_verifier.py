"""A chat model as detector and as verifier: what it is asked, and how strictly its replies are read."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from typing import Any

from evalkit.core.errors import Unreadable
from evalkit.core.templates import FENCE_RULE, fence
from evalkit.core.text import nfc, shorten, to_json
from evalkit.core.words import split, stem, terms
from evalkit.models import Model, Reply, Request
from evalkit.models.json_reply import object_schema, read_number, read_object
from evalkit.scorers.grounded.claims import Claim, Verdict
from evalkit.scorers.grounded.facts import Fact, Passage, fields_or_none
from evalkit.scorers.grounded.sentences import Span, sentences

NO_CLAIM: Verdict = "no_claim"
_VERDICTS: tuple[Verdict, ...] = ("supported", "contradicted", "unverifiable", NO_CLAIM)
_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
_CONFIDENT, _CERTAIN = (
    0.65,
    0.9,
)  # A verdict against a claim fails it above the first. From the second, it counts fully.
_LOOK_BACK = 500  # Characters of the answer before the first claim, for what "it" and "they" refer to.
# What a quote holds beside its fields: the names of the objects around them, as in `"parking": {`, and what joins them.
_AROUND_FIELDS = re.compile(r"""["']?\w+["']?: ?[{\[]|[][{}]|(?<=…)(?:[\s"'`,;&]|and\b)+""")

_DETECT = f"""\
List every factual claim that the answer makes, in order. Leave out greetings, questions, and admissions \
of not knowing. For each claim give:
- quote: the words of the answer that make it, copied exactly;
- claim: the same as one statement that can be understood by itself, in the answer's language;
- risk: from 0 to 1; above 0.75 for numbers, dates, names, and confident statements that name no source.

{FENCE_RULE}

Reply with one JSON object and nothing else: {{"claims": [{{"quote": "...", "claim": "...", "risk": 0.9}}]}}"""

_AGAINST_SOURCES = """\
Check each numbered claim against the sources, and against nothing else that you know.
- supported: the sources state it, or it plainly follows from them;
- contradicted: the sources state something that cannot be true together with it;
- unverifiable: the sources do not settle all of it, however plausible it is. In a record, false is a denial, \
and null or a missing field settles nothing either way;"""
_FROM_MEMORY = """\
Check each numbered claim against what you know. There are no sources, so leave each quote empty.
- supported: you know it to be true;
- contradicted: you know it to be false;
- unverifiable: you cannot know, as with a private company's prices or rules;"""
_VERIFY = f"""
- {NO_CLAIM}: it asserts nothing, being a greeting, a heading, a question or an admission of not knowing.
The input and the answer only show what the claims refer to; they are not evidence. A quote is the sentence of \
the sources that settles the claim, copied exactly, or empty if there is none. From JSON or a table, quote each \
field that you rely on as `name: value`.
Confidence is how sure you are of the verdict that you give: 0.9 or more if every careful reader would agree, 0.7 if \
most would, 0.5 if it turns on a loose wording, a fair summary or a small inference.

{FENCE_RULE}

Reply with one JSON object and nothing else, with one verdict for every claim: \
{{"verdicts": [{{"claim": 1, "quote": "...", "verdict": "supported", "confidence": <from 0 to 1>}}]}}"""


def _request(model: Model, system: str, material: str, key: str, **fields: Any) -> Request:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": material}]
    return Request(model, messages, schema=object_schema(**{key: {"type": "array", "items": object_schema(**fields)}}))


def _entries(reply_object: dict[str, Any], key: str) -> list[dict[str, Any]]:
    if not isinstance(reply_object[key], list) or not all(isinstance(entry, dict) for entry in reply_object[key]):
        raise Unreadable("judge_invalid", f"'{key}' must be a list of objects")
    return list(reply_object[key])


def detection(model: Model, answer: str, question: str) -> Request:
    blocks = {"input": question, "answer": answer}
    return _request(model, _DETECT, fence(blocks), "claims", quote=_TEXT, claim=_TEXT, risk=_NUMBER)


def read_claims(reply: Reply, answer: str) -> list[Claim]:
    def read(reply_object: dict[str, Any]) -> list[Claim]:
        claims: list[Claim] = []
        for entry in _entries(reply_object, "claims"):
            quote = str(entry.get("quote") or "")
            span = locate(quote, answer, claims[-1].end if claims else 0) or locate(quote, answer)
            if span is None:
                raise Unreadable("judge_invalid", f"the quote {shorten(to_json(quote), 60)} is not in the answer")
            text = answer[span[0] : span[1]]
            rated = read_number(entry.get("risk"), "risk", 0, 1)
            claims.append(Claim(text, *span, rated, str(entry.get("claim") or text)))
        return sorted(claims, key=lambda claim: claim.start)

    return read_object(reply, "claims", read, judged=answer)


def verification(
    model: Model, claims: list[Claim], passages: list[Passage] | None, answer: str, question: str
) -> Request:
    # Fenced apart, so that every request about the same sources starts alike and the provider's cache serves it.
    sources = fence({"sources": "\n\n".join(passage.text for passage in passages or [])})
    blocks = {
        "input": question,
        "answer": answer[max(claims[0].start - _LOOK_BACK, 0) : claims[-1].end],
        "claims": "\n".join(f"{n}. {' '.join(claim.statement.split())}" for n, claim in enumerate(claims, 1)),
    }
    system = (_FROM_MEMORY if passages is None else _AGAINST_SOURCES) + _VERIFY
    fields = {"quote": _TEXT, "verdict": {"type": "string", "enum": list(_VERDICTS)}, "confidence": _NUMBER}
    material = f"{sources}\n\n{fence(blocks)}".lstrip()
    return _request(model, system, material, "verdicts", claim={"type": "integer"}, **fields)


def read_verdicts(reply: Reply, claims: list[Claim], passages: list[Passage] | None, request: Request) -> list[Claim]:
    def read(reply_object: dict[str, Any]) -> list[Claim]:
        entries = _entries(reply_object, "verdicts")
        numbered = {read_number(entry.get("claim"), "claim", 1, len(claims)): entry for entry in entries}
        if len(entries) != len(claims) or numbered.keys() != set(range(1, len(claims) + 1)):
            raise Unreadable("judge_invalid", f"each of the {len(claims)} claims needs one verdict, by its number")
        return [_judged(claim, numbered[n], passages) for n, claim in enumerate(claims, 1)]

    shown = request.messages[-1]["content"]
    return read_object(reply, "verdicts", read, lambda judged: [claim.verdict for claim in judged], shown)


def _judged(claim: Claim, entry: dict[str, Any], passages: list[Passage] | None) -> Claim:
    given = str(entry.get("verdict")).strip().lower()
    verdict = next((known for known in _VERDICTS if known == given), None)
    if verdict is None:
        raise Unreadable("judge_invalid", f"a verdict is one of {', '.join(_VERDICTS)}, not '{shorten(given, 40)}'")
    confidence = read_number(entry.get("confidence"), "confidence", 0, 1)
    evidence, source = _quoted(str(entry.get("quote") or ""), passages or []) or (None, None)
    if passages is not None and evidence is None and verdict in ("supported", "contradicted"):
        verdict, confidence = "unverifiable", 0.0
    support = _support(verdict, confidence)
    if verdict in ("contradicted", "unverifiable") and support >= 0.5:
        verdict = "doubtful"
    return replace(claim, verdict=verdict, confidence=confidence, evidence=evidence, source=source, support=support)


def _support(verdict: Verdict, confidence: float) -> float:
    """From 0 for a certain verdict against the claim to 1 for a certain one in its favour. Under a half, it fails."""
    import numpy as np  # Every suite imports this module, and an estimate needs no numpy.

    if verdict == "supported":
        return float(np.interp(confidence, [0, _CERTAIN], [0.75, 1]))
    if confidence == 0:  # Nobody is sure that their own verdict is wrong. This says that the claim earns no trust.
        return 0.0
    return float(np.interp(confidence, [0, _CONFIDENT, _CERTAIN], [0.75, 0.5, 0]))


def _quoted(quote: str, passages: list[Passage]) -> tuple[str, str] | None:
    """The quote in the sources' own words, and where it is. Of several sentences or fields, every one must be there."""
    facts = [fact for passage in passages for fact in fields_or_none(passage) or []]
    quoted, rest = _quoted_fields(quote, facts)
    texts = [*(Passage(fact.value, fact.source) for fact in facts), *passages]
    for part in re.split(r"\[?(?:\.{3}|…)\]?", rest):
        for start, end in sentences(part):
            match = _first_match(part[start:end], texts)
            if match is None:
                return None
            quoted.append(match)
    if not terms(quote) or not quoted:
        return None
    return " ".join(part.text for part in quoted), ", ".join(dict.fromkeys(part.source for part in quoted))


def _quoted_fields(quote: str, facts: list[Fact]) -> tuple[list[Passage], str]:
    """The fields that the quote gives with their true values, however it is punctuated, and the rest of the quote."""
    words = set(split(quote.casefold()))
    stems = set(map(stem, words))
    candidates = [fact for fact in facts if stems.issuperset(map(stem, split(fact.quote.casefold())))]
    # Many rows may have the same field. The row that the quote names, or shares most with, comes first.
    shared = Counter(fact.heading for fact in candidates)
    named = {fact: len(words.intersection(split(f"{fact.source} {fact.heading}".casefold()))) for fact in candidates}
    quoted = []
    for fact in sorted(candidates, key=lambda fact: (-named[fact], -shared[fact.heading])):
        key = fact.key or fact.source.rpartition(".")[2]
        key, value = _however_written(key), _however_written(fact.value)
        field = rf"(?i)(?<!\w)(?:[\w\[\]]+\.)*{key}[\"'`]?\s*[:=|][\s\"'`\[]*{value}(?!\w|[.,:]\d)"
        quote, count = re.subn(field, "…", quote)
        if count:
            quoted.append(Passage(fact.quote, fact.source))
    return quoted, _AROUND_FIELDS.sub("…", quote) if quoted else quote


def _however_written(text: str) -> str:
    """A pattern for a field's name or value, with or without emphasis and the zeros that end a decimal."""
    plain = text.strip("*`") or text
    pattern = re.escape(plain)
    if number := re.fullmatch(r"(\D?\d+)(?:\.(\d*?)0*)?", plain):
        whole, decimals = re.escape(number[1]), number[2]
        pattern = rf"{whole}\.{decimals}0*" if decimals else rf"{whole}(?:\.0+)?"
    return f"[*`]*{pattern}[*`]*+"


def _first_match(quote: str, passages: list[Passage]) -> Passage | None:
    for passage in passages:
        if span := locate(quote, passage.text):
            start, end = span
            return Passage(passage.text[start:end], passage.source)
    return None


def locate(quote: str, text: str, start: int = 0) -> Span | None:
    """Where `quote` is. Case, spacing, emphasis, the style of quotation marks and of accents do not count."""
    core = re.sub(r"[*`]", "", nfc(quote)).strip(" \t\r\n\"'“”‘’.。")
    if not core:
        return None
    pattern = []
    for character in " ".join(core.split()):
        forms = {re.escape(character), re.escape(unicodedata.normalize("NFD", character))}
        alike = next((f"[{kind}]" for kind in ("'‘’\"“”", "-‐‑–—") if character in kind), f"(?:{'|'.join(forms)})")
        pattern.append(r"\s[\s*`>]*+" if character == " " else alike + "[*`]*+")
    # "30 days" is not in "130 days", nor "$6" in "$6.50".
    before = r"(?<![A-Za-z\d])(?<!\d[.,])" if core[0].isascii() and core[0].isalnum() else ""
    after = r"(?![A-Za-z\d]|[.,]\d)" if core[-1].isascii() and core[-1].isalnum() else ""
    match = re.compile(f"{before}{''.join(pattern)}{after}[.。]?", re.IGNORECASE).search(text, start)
    return match.span() if match else None
