"""What an answer asserts, found by rule, and how risky each claim looks."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from evalkit.core.text import nfc
from evalkit.core.words import names, split, stem, terms
from evalkit.scorers.grounded.evidence import bare
from evalkit.scorers.grounded.sentences import Span, sentences

Verdict = Literal["supported", "doubtful", "contradicted", "unverifiable", "no_claim", "skipped"]
RISKY = 0.75
CAVEAT = "\n\nCould not be verified: "  # The `correct` variant ends an answer with this and the failed claims.

_CLAUSE_BREAK = re.compile(
    r"(?i)(?:[,;]?\s+(?:but|however,?|although|though|because|nhưng|nhu\u031bng|pero|mais|aber)\s+|;\s+|\s*[—–]\s+"
    r"|(?<=know|sure),\s+|(?:,|,? and|,? so)\s+(?=(?:I|we|it|you|they|please|probably|maybe)\b)"
    r"|[，；](?:但是?|不过|可是)?)"
)
# It is the writer who cannot. "Your bank was unable to confirm it" is a claim.
_CANNOT = (
    r"(?:\b(?:I|we) (?:cannot|can't|can not|could not|couldn't)"
    r"|(?:^\W*|[,:\"“] ?|\b(?:I|we|it)(?:'\w+| am| are| is| was| were) (?:\w+ )?)(?:unable|not able|not possible) to)"
)
_ABSTAINS = re.compile(
    r"(?i)\b(?:I|we) (?:\w+ly |just )?(?:do not|don't) (?:know|have (?:\w+ ){0,3}(?:information|details?|data|answer))"
    r"|\bI (?:do not|don't) have access|\bI(?:'m| am) not (?:sure|certain|aware)|\bI have no (?:idea|information)"
    rf"|{_CANNOT} (?:\w+ly )?(?:answer|say|tell|determine|verify|confirm|find|help|assist|look|check|access|locate"
    r"|(?:provide|give) (?:\w+ ){0,3}(?:answer|information))"
    r"|\b(?:I|we) can only (?:help|answer|assist)|\bcannot be (?:determined|answered) (?:from|based|with|using)"
    r"|\b(?:passages?|context|documents?|sources?|text|article|policy|information)(?: \d+| provided| given)? "
    r"(?:do(?:es)? not|do(?:es)?n't) (?:\w+ly )?(?:mention|say|specify|state|answer|address|discuss"
    r"|cover (?:it|this|that)\b"
    r"|(?:provide|contain|include|give|have) (?:\w+ ){0,3}(?:information|details?|answer|instructions))"
    r"|\b(?:no|not enough|insufficient) (?:\w+ )?(?:information|mention) (?:about|on|of|in|to|regarding|provided)"
    r"|\bnot (?:\w+ly )?(?:mentioned|specified|stated|provided) in the|^(?:not sure|no idea|unknown)\W*$"
    r"|(?:tôi|mình) (?:không|chưa) (?:biết|rõ|chắc|thể trả lời)|không (?:có|đủ|có đủ|tìm thấy) thông tin"
    r"|我(?:们)?[也并]?不(?:知道|清楚|确定)|无法(?:回答|确定)|(?:没有|未)提[到及]|没有(?:相关|足够的?|这方面的)信息|[わ分]かりません"
    r"|모르겠|모릅니다|मुझे (?:नहीं पता|पता नहीं)|لا أعرف|я не знаю|no (?:lo )?sé|não sei|non lo so"
    r"|je ne sais pas|ich weiß (?:es )?nicht|weiß ich nicht"
)
# Around an admission of not knowing: a statement that leads into it, and a conclusion that is drawn from it.
_LEADS_IN = re.compile(r"(?i)(.+) and (?:the |our )?$")
_CONCLUDES = re.compile(r"(?i) (?:so(?! far)|therefore|hence|which means) (.+)")
_REFERS = re.compile(
    r"(?i)\b(?:contact|reach|call|e-?mail|ask|consult|speak|check with)\b(?: \w+){0,4} "
    r"(?:support|us|team|service|agent|representative|professional|staff)\b"
)
_STATES_MORE = (
    r" and (?:will|have|has) | (?:as|since) (?:our|the|we|it|your) | which (?:has|have|was|were|will|I|we) "
    r"| while (?:I|we) (?!check|look)"
)
_REST = rf"(?:(?!{_STATES_MORE})[^\d,.!:;])*"
# Politeness that opens a sentence. It ends at the first pause, and what follows may still be a claim.
_COURTESY = re.compile(
    r"(?i)(?:(?:(?:hi|hello|hey|dear)(?: \w+)?|sure|certainly|of course|ok(?:ay)?|unfortunately"
    r"|(?:great|good|excellent) (?:question|choice|news)|no problem"
    r"|(?:(?:I'm|I am|we're|we are) (?:so |very |really )?)?sorry"
    rf"(?: (?:to(?! (?:say|tell|inform|report) )|for|about) {_REST})?|I'm afraid"
    r"|(?:thanks(?! to )|thank you|(?:I|we) apologi[sz]e|(?:I |we )?hope (?:this|that|you)"
    r"|(?:please )?(?:let (?:me|us) know|feel free to (?:ask|contact|reach|let|write))|(?:best|kind) regards"
    r"|if you (?:have|need) (?:any )?(?:other|more|further)|have a (?:great|nice|good|wonderful)|you're welcome"
    r"|(?:(?:(?:I'm|I am|I'd be|I would be|we're|we are) )?(?:happy|glad|here) to|I can(?= help))"
    r" (?:(?:help|assist)(?! (?:you )?(?:to )?(?:get|claim|receive|return|cancel|exchange|with a (?:full|free))\b)"
    r"|hear|answer|explain|chat)"
    rf"|xin (?:chào|lỗi)|cảm ơn){_REST}"
    r"|please (?:contact|ask) (?:our |the )?(?:customer )?(?:support|us)(?: team)?"
    r"|[你您]好|谢谢\w{0,5}|(?:很)?抱歉|对不起)(?:[,.!，。！]+\s*|$))+"
)
_ANNOUNCES = re.compile(r"(?i)(?:here(?:'s| is| are)|the following|below)\b[^$€£%]*:$|[a-z]+(?: [a-z]+){0,2}:$")
_CERTAIN = re.compile(
    r"(?i)\b(?:always|never|every|all|definitely|certainly|guarantee[sd]?|proven|undoubtedly|only|must|best|first"
    r"|largest|studies show|lifetime|unlimited|free|luôn|chắc chắn|không bao giờ)\b|一定|绝对|总是|从不|保证"
)
_HEDGED = re.compile(r"(?i)\b(?:may|might|perhaps|probably|possibly|I think|có lẽ)\b|可能|也许")
_DATED = re.compile(
    r"(?i:\b(?:january|february|april|june|july|august|september|october|november|december|\w{3,6}day)\b)"
    r"|[一二三四五六七八九十百千万两]+[年月日天元个%]"
)


@dataclass
class Claim:
    """`text` is `answer[start:end]`."""

    text: str
    start: int
    end: int
    risk: float
    statement: str  # What is verified: the text, or a detector's wording of it that stands by itself.
    verdict: Verdict = "skipped"
    confidence: float | None = None
    evidence: str | None = None
    source: str | None = None
    support: float = 0.0  # From 0 to 1; a half or more for a claim that does not fail.

    @property
    def failed(self) -> bool:
        return self.verdict in ("contradicted", "unverifiable")

    def row(self, round: int) -> dict[str, Any]:
        stored = ("start", "end", "verdict", "confidence", "evidence", "source", "risk")
        return {"round": round, "claim": self.text} | {name: getattr(self, name) for name in stored}


def find_claims(answer: str) -> list[Claim]:
    """A claim for each sentence or list item, less questions, politeness and admissions of not knowing."""
    claims = []
    for sentence in sentences(answer):
        for start, end in _asserted(answer, *sentence):
            text = answer[start:end]
            claims.append(Claim(text, start, end, risk(text), statement=text))
    return claims


def _plain(text: str) -> str:
    return nfc(text).replace("’", "'")


def _asserted(answer: str, start: int, end: int) -> Iterator[Span]:
    """The sentence, or in "I don't know, but it is 90 days" the part that asserts something."""
    edges = [
        start,
        *(edge for clause_break in _CLAUSE_BREAK.finditer(answer, start, end) for edge in clause_break.span()),
        end,
    ]
    run: Span | None = None
    for first, last in zip(edges[::2], edges[1::2], strict=True):
        if _asserts(_plain(answer[first:last])):
            run = (run[0] if run else first, last)
        elif run:
            if not _only_opens(answer[run[0] : first]):
                yield run
            run = None
    if run:
        yield run


def _only_opens(part: str) -> bool:
    """Whether this part only leads into a sentence, as "To be honest, " does."""
    return part.rstrip().endswith((",", "，")) and len(terms(part)) < 2 and not re.search(r"\d", part)


def _asserts(clause: str) -> bool:
    if polite := _COURTESY.match(clause):
        clause = clause[polite.end() :]
    is_question = clause.rstrip("\"'”)*").endswith(("?", "？", "؟")) and not re.search(r"(?i)\d|did you know", clause)
    if is_question or _ANNOUNCES.match(bare(clause)):
        return False
    if admission := _ABSTAINS.search(clause):
        around = (_LEADS_IN.match(clause, 0, admission.start()), _CONCLUDES.search(clause, admission.end()))
        return any(part and len(terms(bare(part[1]))) > 1 and _asserts(part[1]) for part in around)
    return bool(split(bare(clause)))


def declines(replies: list[str], question: str) -> bool:
    """Whether the last reply that is more than politeness has nothing to offer but an admission, or whom to ask."""
    asked = set(terms(question))
    for reply in reversed(replies):
        claims, admits = find_claims(reply), bool(_ABSTAINS.search(_plain(reply)))
        if claims or admits:
            return not any(_answers(claim.text, asked, admits) for claim in claims)
    return False


def _answers(claim: str, asked: set[str], beside_an_admission: bool) -> bool:
    """A refusal often comes with a true stock sentence, which has none of the question's words."""
    is_on_topic, refers = not asked.isdisjoint(terms(claim)), _REFERS.search(claim)
    if beside_an_admission:
        return not refers and (is_on_topic or any(map(str.isdigit, claim)))
    return is_on_topic or not refers


def without_caveat(answer: str) -> str:
    """A closing caveat asserts nothing, as long as it only quotes what the answer has already said."""
    head, _, tail = answer.rpartition(CAVEAT)
    said = " ".join(head.split())
    quotes = tail.removeprefix("“").removesuffix("”").split("” “")
    return head if head and all(quote.removesuffix("…") in said for quote in quotes) else answer


def risk(claim: str) -> float:
    """From 0 to 1. A number, a date, a name, or certainty with no source named each put it above RISKY."""
    text = bare(claim)
    cited = text != " ".join(nfc(claim).replace("**", "").split())
    cues = (
        (0.7, any(stem(word)[0].isdigit() for word in split(text))),
        (0.7, _DATED.search(text)),
        (0.65, names(text)),
        (0.65, _CERTAIN.search(text) and not cited and not _HEDGED.search(text)),
    )
    return round(1 - 0.6 * math.prod(1 - weight for weight, present in cues if present), 3)
