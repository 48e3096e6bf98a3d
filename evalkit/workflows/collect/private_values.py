"""Finds secrets and personal numbers in text, by their form or by the name in front of them.

Only the libraries' patterns and check digits are used, so nothing is ever verified over the network.
"""

import ipaddress
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import phonenumbers
from detect_secrets.plugins import (
    aws,
    discord,
    github_token,
    gitlab_token,
    ip_public,
    jwt,
    mailchimp,
    pypi_token,
    sendgrid,
    slack,
    square_oauth,
    telegram_token,
    twilio,
)
from detect_secrets.plugins.high_entropy_strings import Base64HighEntropyString
from stdnum import iban, luhn
from stdnum.be import nn
from stdnum.br import cpf
from stdnum.ca import sin
from stdnum.ch import ssn
from stdnum.cl import rut
from stdnum.cn import ric
from stdnum.es import dni, nie
from stdnum.fi import hetu
from stdnum.fr import nir
from stdnum.in_ import aadhaar, pan
from stdnum.it import codicefiscale
from stdnum.kr import rrn
from stdnum.mx import curp
from stdnum.se import personnummer

Kind = Literal["email", "phone", "card", "id", "ip", "key", "birth"]


class Found(NamedTuple):
    start: int
    end: int
    kind: Kind


# Names, with a space wherever there may be one, or a hyphen, an underscore or nothing.
_PASSWORDS = "passwords?|passwd|pwd|pass phrase|pass code|passwort|kennwort|contraseña|senha|mot de passe|密码"
_KEYS = (
    "(?:api|access|secret|private|auth|client|account|license|licence|signing|encryption|master|subscription)"
    " keys?(?: id)?"
    "|secrets?|token|credentials?|authorization|cookies?|session id|connection string|webhook(?: url)?"
    "|(?:seed|recovery) phrase|mnemonic|security answer|(?:db|user|smtp|admin) pass"
)
_CODES = "pin(?: code| number)?|otp|cvv2?|cvc|(?:security|verification|recovery|backup|one time|2fa|mfa) codes?"
_BIRTH = r"date of birth|birth date|birthday|d\.?o\.?b|born(?: on)?|geburtsdatum|date de naissance|fecha de nacimiento"
_NUMBERS: dict[Kind, str] = {
    "phone": "(?:tele|cell)?phone|ph|tel|mobile|cell|whatsapp|fax|电话|手机|電話",
    "card": "^card$|(?:credit|debit) card|card (?:number|no)|cc number",
    "id": "ssn|social security|passport|driv(?:er'?s?|ing) licen[cs]e|national (?:id|insurance)|tax(?:payer)? id|itin"
    "|^sin$|ein|nino|nhs|bsn|pesel|aadhaar|cpf|dni|tfn|steuer id|social insurance|medicare|medical record|mrn|iban"
    "|bank account|(?:account|routing|insurance|sin) (?:number|no)|sort code",
}


def _spaced(names: str) -> str:
    return f"(?:{names.replace(' ', '[ _-]?')})"


def _names(names: str) -> str:
    return f"(?<![a-z]){_spaced(names)}"


_PASSWORD = _spaced(_PASSWORDS)  # It may end a longer word, as in PGPASSWORD.
_SECRET = f"(?:{_PASSWORD}|{_names(_KEYS)}|{_names(_CODES)})"
_FIELDS: dict[Kind, re.Pattern[str]] = {
    "key": re.compile(rf"^(?:pass|auth|pw|jwt|bearer)$|(?:{_SECRET}|secret|token)(?:_?(?:hash|confirm\w*|value|\d))?$"),
    "birth": re.compile(rf"{_names(_BIRTH)}$"),
    **{kind: re.compile(rf"{_names(names)}(?:_?(?:numbers?|num|no|id))?s?$") for kind, names in _NUMBERS.items()},
}

_COLON = r"""\\*["'`*\]]{0,2} ?(?:=>|[:=：>])\*{0,2}(?:[ \t]{0,2}|\s{1,9}(?=\S{0,40}\d))"""
_IS = rf"(?:{_COLON}|(?:'s| is| was| ist| est?):?\s)"
_QUOTED = r"""\\*["'`“‘](?P<quoted>[^"'`”’\n]{3,200}?)\\*["'`”’]"""
_WORD = r"""[^\s"'`<>\[{\\](?:(?![;&][\w ]{1,30}=)[^\s"'`<\\])*[^\s"'`<>\\.,;:?&)\]}]"""
_HAS_DIGIT = r"(?=[^\s\"']{0,40}\d)"
_WORD_ENDS = r"""(?=(?:'s|-sensitive)?[.,;:!?)}'\\]*(?:[\s"]|\Z))"""  # As "new" does not in "new-york-2020".
# What people say about a password, in the place where they might give it.
_REMARK = (
    r"(?:not|now|no|the|still|too|also|very|just|that|what|this|for|and|you|your|our|wrong|in(?:correct|valid)|correct"
    r"|valid|right|weak|strong|secure|safe|long|short|empty|blank|lost|stolen|forgotten|broken|reset|set|same|case|about"
    r"|different|fine|good|bad|old|new|due|being|please|how|can|null|none|true|false|string|required|expired)"
    + _WORD_ENDS
)
# As in "my password is blocked" and "is definitely right". Other words with such endings are common passwords.
_VERB = (
    rf"(?:(?:[a-z]{{3,}}ed|used|(?:work|miss|expir|fail|show|gett|say|giv|caus|chang)ing|(?:un)?(?:accept|avail|us)able)"
    rf"{_WORD_ENDS}|[a-z]{{2,}}ly (?!and |but |so |i )(?=[a-z]))"
)
_NAMED_SECRETS = [
    # "token": "any words"
    rf"{_SECRET}{_IS}{_QUOTED}",
    # My passphrase is several words
    rf"{_names('pass phrase|(?:seed|recovery) phrase|mnemonic')}{_IS}(?!{_REMARK}|{_VERB})"
    rf"(?P<value>\w[^\n.,;]{{5,300}})",
    # My password is swordfish
    rf"(?:{_PASSWORD}|api[ _-]?key){_IS}(?!{_REMARK}|{_VERB}|http)(?P<value>(?=\S{{3}}){_WORD})",
    # secret: swordfish
    rf"(?:{_SECRET}|(?<![a-z] )\bpass|\bpw){_COLON}(?!{_REMARK}|http|bearer|basic|token )"
    rf"(?P<value>(?=\S{{4}}){_WORD})",
    # I changed my password to hunter2
    rf"(?:{_PASSWORD}|\bpw)(?: to| -| is now| for \S+(?: \S+)? is)? (?P<value>{_HAS_DIGIT}(?=\S{{6}}){_WORD})",
    # --password abcd, curl -u ann:abcd
    rf"(?:--password |curl [^\n]{{0,200}}?-u [^\s:]{{1,64}}:)(?P<value>(?=\S{{4}}){_WORD})",
    # The token is opensesameplease
    rf"{_names(_KEYS)}{_IS}(?!{_REMARK}|{_VERB})(?P<value>(?:{_HAS_DIGIT}(?=\S{{6}})|(?=\S{{10}})){_WORD})",
    # PIN 1234
    rf"{_names(_CODES + '|pass code')}(?:{_IS}| to | )(?P<value>\d{{3,8}}(?:[ -]\d{{3,5}})?)(?!\w)",
    # Authorization: Basic YW5uOmFiY2Q=
    rf"bearer (?P<value>(?:{_HAS_DIGIT}|(?=\S{{14}}))[\w.+/=~-]{{7,}}[\w=])",
    rf"authorization{_IS}\\*[\"']?(?:basic|token) (?P<value>[\w.+/=~-]{{7,}}[\w=])",
    # These words have other meanings too, so the value must be long.
    rf"(?:key|token|[?&]sig(?:nature)?)(?:{_IS}| )[\"'`]?(?P<value>{_HAS_DIGIT}[\w.+/=%-]{{15,}}[\w=])",
    # postgres://ann:abcd@host
    r"://[^\s:/@]{0,64}:(?P<value>[^\s/]{1,128})@",
    # A private key, even one that was cut short.
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?s:.{0,9000}?-----END [A-Z ]{0,40}-----|[\w+/=\s\\]*)",
    # A webhook's address, which lets anyone post. One with no digit or capital is a page about webhooks.
    rf"https?://[^\s\"']{{0,80}}?\b(?:web)?hooks?(?:b2)?[./](?=[^\s\"']{{0,200}}(?-i:[A-Z\d])){_WORD}",
    rf"https?://hooks\.{_WORD}",
]
_SECRETS = [re.compile(pattern, re.IGNORECASE) for pattern in _NAMED_SECRETS]
_SPEAKS_OF_A_SECRET = re.compile(f"{_PASSWORDS}|{_KEYS}|{_CODES}|key|pass|pw|sig|bearer|://|curl".replace(" ", ".?"))

_DETECTORS = (
    aws.AWSKeyDetector,
    discord.DiscordBotTokenDetector,
    github_token.GitHubTokenDetector,
    gitlab_token.GitLabTokenDetector,
    jwt.JwtTokenDetector,
    mailchimp.MailchimpDetector,
    pypi_token.PypiTokenDetector,
    sendgrid.SendGridDetector,
    slack.SlackDetector,
    square_oauth.SquareOAuthDetector,
    telegram_token.TelegramBotTokenDetector,
    twilio.TwilioKeyDetector,
)
# detect-secrets knows few of the keys that are met around models.
_OTHER_KEYS = re.compile(
    r"(?<![\w-])(?:(?:[spr]k|gsk|xai|hf|r8|lsv2|pplx|gh[pousr]|github_pat|glpat|xox[a-z]|xapp|whsec|npm|shp[a-z]{2}"
    r"|do[opr]_v1|lin_api|ntn|pcsk|tvly|nvapi|GOCSPX|key)[-_](?:[\w-]{20,}|(?=[\w-]{0,20}\d)[\w-]{12,})"
    r"|(?:AIza|ya29\.|dapi|hvs\.|SG\.|ATATT)[\w.-]{20,})",
    re.ASCII,
)
_KEY_FORMS = [*(pattern for detector in _DETECTORS for pattern in detector.denylist), _OTHER_KEYS]
_LONG_WORD = re.compile(r"[!#-&*-;=?-Z^_a-z~]{15,4000}")
_REST_OF_KEY = re.compile(r"(?:[\w.-]*\w)?", re.ASCII)
_RANDOM = re.compile(r"(?<![\w+/-])[\w+/-]{32,}+=*", re.ASCII)
_ENTROPY = Base64HighEntropyString()

# Chinese, Japanese and Thai put no space around an address, so their letters are never part of one.
_LETTER = r"0-9A-Za-z\u00c0-\u052f\u1e00-\u1eff"
_AT = r"(?:[@＠]|%40| ?[\[(]at[\])] ?| @ )"
_DOT = r"(?:\.| ?[\[(]dot[\])] ?)"
_EMAIL = re.compile(
    rf"(?<![{_LETTER}_])[{_LETTER}_](?:[{_LETTER}_.%+'-]|\\_){{0,63}}{_AT}"
    rf"(?:[{_LETTER}-]{{1,63}}+{_DOT}){{1,7}}(?![0-9])[{_LETTER}]{{2,24}}"
)

# What people, word processors and models put between groups of digits. Each becomes a plain space or hyphen.
_PLAIN_GAPS = str.maketrans("\xa0\u2009\u202f\u2010\u2011\u2012\u2013\u2014\u2015\u2212\uff0d", "   --------")
_GAP = r"(?:[ ]?-[ ]?|[ ]{1,2}|\.)"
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
# These are masked even where the libraries know that no such number was given out, as people mistype theirs.
_PLAIN_FORMS: dict[Kind, str] = {
    "id": r"\d{3}-\d\d-\d{4}|\d{3}[ ]\d\d[ ]\d{4}|[A-Z]{2}[ ]?\d\d[ ]?\d\d[ ]?\d\d[ ]?[A-D]",  # SSN; UK's NINO.
    "phone": rf"""
        (?: 1{_GAP} )? (?: \(\d{{3}}\)[ ]? | \d{{3}}{_GAP} ) \d{{3}} {_GAP} \d{{4}}       # North American.
      | \(?0[1-9]\d{{0,3}}\)? (?: {_GAP} | / )? \d{{3,4}}                                # With a trunk prefix of 0.
        (?: {_GAP}? \d{{3,5}} | (?: {_GAP}\d\d ){{2}} )
      | 00[1-9]\d{{0,2}} (?: [ ]\d{{1,8}} ){{2,5}}                                       # With a country code.
    """,
}
_START, _END = r"(?<![\dA-Za-z_+#])(?<![\dA-Z]-)(?<!\d[.:])(?<!/\d{4}/)", r"(?![\d_A-Za-wyz]|-[\dA-Za-z]|x\D)"
_FORMS = {kind: re.compile(f"{_START}(?:{form}\n){_END}", re.VERBOSE) for kind, form in _PLAIN_FORMS.items()}
# A plain run of digits is more often an order number, so it takes a name in front to make it a personal one.
_NAMED_NUMBERS = {
    kind: re.compile(
        rf"(?i:{_names(names + ('|call|text|reach|contact|my number' if kind == 'phone' else ''))}(?:number)?(?![a-z])"
        r"(?:(?!order|invoice|ticket|booking|reservation)[^\d\n\[$€£]){0,20}?)(?<![A-Za-z\d_])(?!\d{4}-\d\d-\d\d)"
        rf"(?P<value>{value})(?![A-Za-z\d_-])"
    )
    for (kind, names), value in zip(
        _NUMBERS.items(),
        (
            rf"\d(?:{_GAP}?\d){{8,12}}|\d{{3}}-\d{{4}}",
            r"\d(?:[ -]?\d){11,18}",
            r"(?=(?:[A-Z .-]{0,5}\d){6})[A-Z\d]+(?:[.-][A-Z\d]+| \d{2,}){0,6}",
        ),
        strict=True,
    )
}
_IBAN = re.compile(r"(?i)\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b")
_DIGIT_GROUPS = r"\(?\d{1,5}\)?(?: \d{2,6}){1,6}(?:-\d{4})?"
_CODE = re.compile(rf"{_START}(?:{_DIGIT_GROUPS}|[A-Z\d]++(?:[.-][A-Z\d]++){{0,5}}){_END}")
# Numbers with a check digit. Those of digits alone count only in their usual groups, or order numbers would pass.
_LETTERED_IDS = (dni, nie, codicefiscale, pan, curp, hetu, ric)
_GROUPED_IDS = (cpf, sin, aadhaar, nir, personnummer, ssn, rrn, nn, rut, ric)
_PHONE_REGIONS = ("CN", "IN", "BR", "MX", "FR", "ES", "IT", "RU")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = rf"\d{{1,4}}[./-]\d\d?[./-]\d{{2,4}}|(?:{_DAY}[ -](?:of )?{_MONTH}|{_MONTH} {_DAY}),?[ -]\d{{4}}"
_BIRTH_DATE = re.compile(rf"(?i){_names(_BIRTH)}\b\W{{1,6}}(?:(?:is|was|on|the)\W{{1,3}}){{0,3}}(?P<value>{_DATE})")
_IPV6 = re.compile(r"(?i)(?<![\w:])[\da-f]{4}(?::[\da-f]{0,4}){2,7}(?<!:)(?!\w)")


_ORDER = re.compile(r"(?i)(?:order|invoice|ticket|tracking|booking)[ _-]?(?:id|number|no)?(?: is|\W{0,4}) ?#?\Z")


def is_order_number(before: str, value: str) -> bool:
    """Whether the words or the field's name before some digits say that they are nobody's own number."""
    return bool(_ORDER.search(before) and re.fullmatch(r"[\d-]+", value))


def kind_of_field(name: str, value: str) -> Kind | None:
    """What a field such as `apiKey` or `customer_ssn` holds, whatever the form of its value."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()
    if words.endswith("key") and re.fullmatch(r"[\w.+/=-]{20,}", value):  # A short one may be a word to sort by.
        return "key"
    return next((kind for kind, names in _FIELDS.items() if names.search(words)), None)


def kind_asked_for(question: str) -> Kind | None:
    """The last private thing that these words name, as in "What is your password?"."""
    words = [] if re.search("(?i)order|invoice|booking", question) else re.findall(r"[\w']+", question)[-40:]
    named = (kind_of_field(" ".join(words[max(end - 4, 0) : end]), "") for end in range(len(words), 0, -1))
    return next(filter(None, named), None)


def private_values(text: str, known: list[Found]) -> list[Found]:
    """These and the `known` ones, in order. Of those that overlap, the first and longest takes in the others."""
    secrets = list(_secrets(text))
    numbers = _numbers(text.translate(_PLAIN_GAPS)) if re.search(r"\d\d", text) else ()
    found = [
        each
        for each in numbers
        if not is_order_number(text[max(each.start - 30, 0) : each.start], text[each.start : each.end])
    ]
    found += secrets
    if re.search(_AT, text):
        ends = {secret.end for secret in secrets}  # In `user:password@host`, no e-mail address begins.
        emails = [match for match in _EMAIL.finditer(text) if match.start() + match[0].find("@") not in ends]
        found = [*(Found(*match.span(), "email") for match in emails), *found]
    merged: list[Found] = []
    for value in sorted(found + known, key=lambda value: (value.start, -value.end)):
        if merged and value.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(value.end, merged[-1].end))
        else:
            merged.append(value)
    return merged


def _secrets(text: str) -> Iterator[Found]:
    for pattern in _SECRETS if _SPEAKS_OF_A_SECRET.search(text.lower()) else ():
        yield from (Found(*match.span(match.lastgroup or 0), "key") for match in pattern.finditer(text))
    for word in _LONG_WORD.finditer(text):
        for match in (match for form in _KEY_FORMS for match in form.finditer(text, *word.span())):
            rest = _REST_OF_KEY.match(text, match.end())
            yield Found(match.start(), (rest or match).end(), "key")
    for match in _RANDOM.finditer(text):
        is_file = text.endswith("base64,", 0, match.start())
        if (
            not is_file
            and re.search(r"\d", match[0])
            and _ENTROPY.calculate_shannon_entropy(match[0]) > _ENTROPY.entropy_limit
        ):
            yield Found(*match.span(), "key")


def _numbers(text: str) -> Iterator[Found]:
    for match in _CARD.finditer(text):
        if match["usual_groups"] or luhn.is_valid(re.sub(r"\D", "", match[0])):  # Few order numbers pass this check.
            yield Found(*match.span(), "card")
    for match in _IBAN.finditer(text):
        # The pattern may have taken in the next short words.
        ends = [group.end() for group in re.finditer(r"\S+", match[0]) if iban.is_valid(match[0][: group.end()], False)]
        yield from (Found(match.start(), match.start() + end, "id") for end in ends)
    yield from (Found(*match.span("value"), "birth") for match in _BIRTH_DATE.finditer(text))
    for match in _IPV6.finditer(text):
        with suppress(ValueError):
            ipaddress.IPv6Address(match[0])
            yield Found(*match.span(), "ip")
    yield from _named_numbers(text, "id")  # Before the forms, as one may look like a phone number.
    for kind, form in _FORMS.items():
        yield from (Found(*match.span(), kind) for match in form.finditer(text))
    if re.search(r"\+ ?\d", text):
        for phone in phonenumbers.PhoneNumberMatcher(text, None, phonenumbers.Leniency.POSSIBLE):
            if not re.fullmatch(r"\+ \d+", phone.raw_string):  # That is a sum.
                yield Found(phone.start, phone.end, "phone")
    for match in _CODE.finditer(text):
        if 9 <= len(match[0]) <= 24 and (checked := _checked_kind(match[0])):
            yield Found(*match.span(), checked)
    yield from _named_numbers(text, "card")
    yield from _named_numbers(text, "phone")
    spaced = re.sub(r"\.(?!\w)", " ", text)  # The detector misses an address that a full stop follows.
    for pattern in ip_public.IPPublicDetector.denylist:
        yield from (Found(*match.span(), "ip") for match in pattern.finditer(spaced) if len(match[0]) > len("1.2.3.10"))


def _named_numbers(text: str, kind: Kind) -> Iterator[Found]:
    return (Found(*match.span("value"), kind) for match in _NAMED_NUMBERS[kind].finditer(text))


def _checked_kind(code: str) -> Kind | None:
    if re.search("[A-Z]", code):
        return "id" if any(module.is_valid(code) for module in _LETTERED_IDS) else None
    groups = re.findall(r"\d+", code)
    if len(groups) == 1 and len(code) < 18:
        return None
    if any(module.is_valid(code) and re.findall(r"\d+", module.format(code)) == groups for module in _GROUPED_IDS):
        return "id"
    for region in _PHONE_REGIONS if 9 <= len("".join(groups)) <= 11 else ():
        number = phonenumbers.parse(f"+{phonenumbers.country_code_for_region(region)}{''.join(groups)}")
        usual = re.findall(r"\d+", phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.INTERNATIONAL))[1:]
        if list(map(int, usual)) == list(map(int, groups)) and phonenumbers.is_valid_number(number):
            return "phone"
    return None
