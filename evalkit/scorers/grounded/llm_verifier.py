"""A chat model as detector and as verifier: what it is asked, and how strictly its replies are read."""

import re
import unicodedata
from dataclasses import replace
from typing import Any

from evalkit.core.errors import Unreadable
from evalkit.core.templates import FENCE_RULE, fence
from evalkit.core.text import nfc, shorten, to_json
from evalkit.core.words import terms
from evalkit.models import Model, Reply, Request
from evalkit.models.json_reply import object_schema, read_number, read_object
from evalkit.scorers.grounded.claims import Claim, Verdict
from evalkit.scorers.grounded.evidence import Passage
from evalkit.scorers.grounded.sentences import Span, sentences

NO_CLAIM: Verdict = "no_claim"
_VERDICTS: tuple[Verdict, ...] = ("supported", "contradicted", "unverifiable", NO_CLAIM)
_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
_LOOK_BACK = 500  # Characters of the answer before the first claim, for what "it" and "they" refer to.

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
- unverifiable: the sources do not settle all of it, however plausible it is;"""
_FROM_MEMORY = """\
Check each numbered claim against what you know. There are no sources, so leave each quote empty.
- supported: you know it to be true;
- contradicted: you know it to be false;
- unverifiable: you cannot know, as with a private company's prices or rules;"""
_VERIFY = f"""
- {NO_CLAIM}: it asserts nothing, being a greeting, a heading, a question or an admission of not knowing.
The input and the answer only show what the claims refer to; they are not evidence. A quote is the sentence of \
the sources that settles the claim, copied exactly, or empty if there is none.

{FENCE_RULE}

Reply with one JSON object and nothing else, with one verdict for every claim: \
{{"verdicts": [{{"claim": 1, "quote": "...", "verdict": "supported", "confidence": <from 0 to 1>}}]}}"""


def _request(model: Model, system: str, blocks: dict[str, Any], key: str, **fields: Any) -> Request:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": fence(blocks)}]
    return Request(model, messages, schema=object_schema(**{key: {"type": "array", "items": object_schema(**fields)}}))


def _entries(reply_object: dict[str, Any], key: str) -> list[dict[str, Any]]:
    if not isinstance(reply_object[key], list) or not all(isinstance(entry, dict) for entry in reply_object[key]):
        raise Unreadable("judge_invalid", f"'{key}' must be a list of objects")
    return list(reply_object[key])


def detection(model: Model, answer: str, question: str) -> Request:
    blocks = {"input": question, "answer": answer}
    return _request(model, _DETECT, blocks, "claims", quote=_TEXT, claim=_TEXT, risk=_NUMBER)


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
    blocks = {
        "sources": "\n\n".join(passage.text for passage in passages or []),
        "input": question,
        "answer": answer[max(claims[0].start - _LOOK_BACK, 0) : claims[-1].end],
        "claims": "\n".join(f"{n}. {' '.join(claim.statement.split())}" for n, claim in enumerate(claims, 1)),
    }
    system = (_FROM_MEMORY if passages is None else _AGAINST_SOURCES) + _VERIFY
    fields = {"quote": _TEXT, "verdict": {"type": "string", "enum": list(_VERDICTS)}, "confidence": _NUMBER}
    return _request(model, system, blocks, "verdicts", claim={"type": "integer"}, **fields)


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
    support = float(verdict == "supported")
    return replace(claim, verdict=verdict, confidence=confidence, evidence=evidence, source=source, support=support)


def _quoted(quote: str, passages: list[Passage]) -> tuple[str, str] | None:
    """The quote in the sources' own words, and where it is. Of several sentences, every one must be there."""
    parts = [part[start:end] for part in re.split(r"\[?(?:\.{3}|…)\]?", quote) for start, end in sentences(part)]
    quoted = []
    for part in parts:
        match = _first_match(part, passages)
        if match is None:
            return None
        quoted.append(match)
    if not terms(quote) or not quoted:
        return None
    return " ".join(part.text for part in quoted), ", ".join(dict.fromkeys(part.source for part in quoted))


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
