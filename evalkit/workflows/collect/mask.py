"""Masks e-mail addresses, phone numbers, card numbers and keys. It does not find names or postal addresses."""

import re
from typing import Any

from evalkit.core.text import digest, to_json
from evalkit.data.nested import structured

PLACEHOLDER = re.compile(r"\[(?:email|phone|card|key)-[0-9a-f]{5}\]")
# Chinese, Japanese and Thai put no space around an address, so their letters are never part of one.
_LETTER = r"0-9A-Za-z\u00c0-\u052f\u1e00-\u1eff"
_AT = r"(?:[@＠]|%40| ?[\[(]at[\])] ?)"
_DOT = r"(?:\.| ?[\[(]dot[\])] ?)"
_EMAIL = re.compile(
    rf"(?<![{_LETTER}_])(?P<name>[{_LETTER}_](?:[{_LETTER}_.%+'-]|\\_){{0,63}})(?:{_AT}| @ )"
    rf"(?P<domain>(?:[{_LETTER}-]{{1,63}}+{_DOT}){{1,7}}(?![0-9])[{_LETTER}]{{2,24}})"
)
_HAS_AT = re.compile(_AT)

_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w+/=\s\\]*+(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
    r"|(?<![\w-])(?:"
    r"(?:[spr]k|gsk|xai|hf|lsv2|pplx|gh[pousr]|github_pat|glpat|xox[abeprs]|whsec|npm)[-_]"
    r"(?:[\w-]{20,}|(?=[\w-]{0,20}\d)[\w-]{12,})"
    r"|A[KS]IA[0-9A-Z]{16}|(?:AIza|ya29\.)[\w-]{20,}|(?:eyJ|SG\.)[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]+)?"
    r")",
    re.ASCII,
)
_SECRET = r"(?=[^\s\"']{0,40}\d)[\w.+/=~!@#$%^&*-]"  # The characters of a value that has a digit.
_QUOTES = r"[\"'`*]{0,2}"
_NAMED_KEYS = [
    re.compile(
        rf"(?ai)(?:api[ _-]?key|secret(?:[ _-]?key)?|token|password|passwd|pwd){_QUOTES}(?: is:?| ?[:=]){_QUOTES}\s?"
        rf"{_QUOTES}(?P<value>{_SECRET}{{6,}}[\w=])"
    ),
    re.compile(rf"(?ai)bearer (?P<value>{_SECRET}{{7,}}[\w=])"),
    re.compile(r"(?ai)authorization: basic (?P<value>[\w+/]{8,}=*)"),
    # The word "key" alone has other meanings, so its value must be long.
    re.compile(rf"(?ai)key{_QUOTES}(?: is:?| ?[:=])?[ \n]?{_QUOTES}(?<![a-z])(?P<value>{_SECRET}{{15,}}[\w=])"),
    re.compile(r"://[^\s:/@]{1,64}:(?P<value>[^\s/@]{1,128})(?=@)"),  # The password in a database's address.
]

# What people, word processors and models put between groups of digits.
_SPACE = r" \xa0\u2009\u202f"
_DASH = r"\-\u2010-\u2015\u2212\uff0d"
_GAP = rf"(?:[{_SPACE}]?[{_DASH}][{_SPACE}]?|[{_SPACE}]{{1,2}}|\.)"
_CARD_GAP = rf"(?:{_GAP}|[/\n])"
_CARD = re.compile(
    rf"""
    (?<!\d) (?<!\d\.) (?! 20\d\d {_CARD_GAP} 20\d\d ) [2-6]\d{{3}} (?:                   # Not a list of years.
        (?P<usual_groups> (?: {_CARD_GAP}\d{{4}} ){{3}} | {_CARD_GAP}\d{{6}} {_CARD_GAP}\d{{4,5}} )
      | (?: {_CARD_GAP}?\d{{4}} ){{2}} {_CARD_GAP}?\d{{3,4}}
      | \d{{9,15}}
    ) (?![\dA-Za-z_])
    """,
    re.VERBOSE,
)
_PHONE = re.compile(
    rf"""
    (?<![\dA-Za-z_+]) (?<![\dA-Z]-) (?<!\d[.:]) (?<!/\d{{4}}/) (?:
        (?: \(\+[1-9]\d{{0,2}}\) | \+[1-9] | (?:\+[ ]|00)[1-9](?=\d{{0,2}}[ ]) )         # With a country code.
        (?: (?: {_GAP} | [ ]?/[ ]? )? \(?\d\)? ){{7,14}}
      | (?: 1{_GAP} )? (?: \(\d{{3}}\)[ ]? | \d{{3}}{_GAP} ) \d{{3}} {_GAP} \d{{4}}       # North American.
      | \(\d{{2,3}}\) [ ]? \d{{3,5}} {_GAP}? \d\d {_GAP}? \d\d | \d{{3}}-\d{{7}}          # With an area code.
      | \(?0[1-9]\d{{0,3}}\)? (?: {_GAP} | / )? \d{{3,4}}                                # With a trunk prefix of 0.
        (?: {_GAP}? \d{{3,5}} | (?: {_GAP}\d\d ){{2}} )
      | 0[1-9] (?: [ .]\d\d ){{4}}                                                       # French.
      | 1[3-9]\d {_GAP} \d{{4}} {_GAP} \d{{4}}                                           # Chinese.
    ) (?! [\d_A-Za-wyz] | -[\dA-Za-z] | x\D )                                            # An extension may follow.
    """,
    re.VERBOSE,
)
_PHONE_WORDS = "(?:tele|cell)?phone|ph|tel|mobile|cell|call|text|reach|contact|whatsapp|fax|my number"
# A plain run of digits is more often an order number, so it takes a word in front to make it a phone number.
_NAMED_PHONE = re.compile(
    rf"(?i)(?:(?<![a-z])(?:{_PHONE_WORDS})(?:number)?(?![a-z])|电话|手机|電話)"
    r"(?:(?!order|invoice|ticket)[^\d\n\[]){0,20}?(?<![a-z\d_])(?!\d{4}-\d\d-\d\d)"
    rf"(?P<value>\d(?:{_GAP}?\d){{8,12}}|\d{{3}}-\d{{4}})(?![a-z\d_-])"
)
_IDS = ("role", "type", "id", "tool_call_id")


def mask_text(text: str) -> str:
    """The same value gets the same placeholder, in any log and however it is spaced."""
    text = _KEY.sub(lambda match: _placeholder("key", match[0]), text)
    for named_key in _NAMED_KEYS:
        text = named_key.sub(lambda match: _with_value(match, _placeholder("key", match["value"])), text)
    if _HAS_AT.search(text):
        text = _EMAIL.sub(_email, text)
    text = _CARD.sub(_card, text)
    text = _PHONE.sub(lambda match: _phone(match[0]), text)
    return _NAMED_PHONE.sub(lambda match: _with_value(match, _phone(match["value"])), text)


def mask(value: Any, name: str = "") -> Any:
    """Masks every text in a message or a tool's result. JSON stays valid, and ids and images are left alone."""
    if isinstance(value, dict):
        return {
            mask_text(key): cell if key in _IDS and "@" not in str(cell) else mask(cell, key)
            for key, cell in value.items()
        }
    if isinstance(value, list):
        return [mask(item, name) for item in value]
    if not isinstance(value, str | int) or str(value).startswith("data:image"):
        return value
    if (parsed := structured(value)) is not value:
        masked = mask(parsed)
        return value if masked == parsed else to_json(masked)
    label = f"{name}: "  # A field's name can be what shows that its value is a phone number or a key.
    labelled = mask_text(f"{label}{value}")
    text = labelled.removeprefix(label) if labelled.startswith(label) else mask_text(str(value))
    return value if text == str(value) else text


def _placeholder(kind: str, value: str) -> str:
    """The hash is short, so that many values share it and it does not give the value away."""
    return f"[{kind}-{digest(value)[:5]}]"


def _with_value(match: re.Match[str], placeholder: str) -> str:
    return match[0].removesuffix(match["value"]) + placeholder


def _email(match: re.Match[str]) -> str:
    name = match["name"].replace("\\", "")  # Markdown escapes an underscore.
    domain = re.sub(_DOT, ".", match["domain"])
    return _placeholder("email", f"{name}@{domain}".lower())


def _digits(number: str) -> str:
    """As 0 to 9, whatever script they were typed in."""
    return "".join(str(int(digit)) for digit in re.findall(r"\d", number))


def _phone(number: str) -> str:
    return _placeholder("phone", _digits(number)[-9:])  # Without the country code or trunk prefix.


def _card(match: re.Match[str]) -> str:
    """Digits in a card's usual groups are always masked. Others must pass the Luhn check, as few order numbers do."""
    digits = _digits(match[0])
    return _placeholder("card", digits) if match["usual_groups"] or _passes_luhn(digits) else match[0]


def _passes_luhn(digits: str) -> bool:
    weighted = [int(digit) * (1 + index % 2) for index, digit in enumerate(reversed(digits))]
    return sum(product // 10 + product % 10 for product in weighted) % 10 == 0
