"""Numbers as people and models write them, and how close two must be."""

import re
import unicodedata
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator

DecimalMark = Literal[".", ","]
_MULTIPLIERS = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_CURRENCIES = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN BRL ARS CLP COP",
    "€": "EUR",
    "£": "GBP",
    "¥": "JPY CNY",
    "₹": "INR",
    "₩": "KRW",
    "₽": "RUB",
    "₺": "TRY",
    "₪": "ILS",
    "₫": "VND",
}
_OTHER_CURRENCIES = (
    "CHF SEK NOK DKK ISK PLN CZK HUF RON BGN RSD UAH AED SAR QAR KWD EGP MAD NGN KES GHS ZAR "
    "THB IDR MYR PHP PKR BDT LKR PEN"
)
_CODES = " ".join([*_CURRENCIES.values(), _OTHER_CURRENCIES]).split()
_CODE = "|".join(_CODES)
_SIGN = rf"(?:[A-Z]{{0,2}}[{''.join(_CURRENCIES)}])"  # Such as €, R$ or US$.
_CURRENCY_WORDS = {"dollar": "$", "euro": "€", "rupee": "₹"}
_NUMBER = re.compile(
    rf"""
    (?: (?<![\da-z)%-]) (?P<minus>-) )?               # After a word or a number, a hyphen is no minus sign.
    (?<![\da-z_]) (?<!\d[.,])                         # Not the 2 of CO2.
    (?P<digits> \d{{1,3}} (?: [ '’]\d{{3}} )++ (?!\d) (?: [.,]\d++ )? | \d++ (?: [.,]\d++ )*+ | (?<![.\w]) \.\d++ )
    (?: e (?P<exponent> [-+]?\d{{1,3}} ) (?!\d)
      | [ ] (?P<numerator> \d\d? ) / (?P<denominator> [1-9]\d? ) (?![\d/])
      | / (?P<divisor> [1-9]\d*+ ) (?![/]|[.,]\d) )?
    (?: [ ]? (?P<percent> % | per[ ]?cent\b ) | [ ] (?P<multiplier> {"|".join(_MULTIPLIERS)} )\b )?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_CITATION = re.compile(r"\[\d{1,2}(?:, ?\d{1,2})*+\]")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]{0,200}\}){1,200})\}")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
# Digits in these are never the result.
_PASSED_OVER = re.compile(
    rf"""
      (?<!\d) (?: \d{{4}}-\d\d-\d\d | \d\d?/\d\d?/\d{{2,4}} | \d\d?(?::\d\d)++ ) (?!\d)        # A date or a time.
    | \b (?: {_MONTH} [ ] {_DAY} | {_DAY} [ ] {_MONTH} ) ,? [ ] \d{{4}} \b                     # March 4, 2025
    | \b to [ ] \d\d? [ ] (?: decimal | significant | sig\b | d\.?p\b | s\.?f\b )              # To 2 decimal places.
    | https?://[^\s)]++
    | 【 [^】]{{0,80}} † [^】]{{0,80}} 】                                                       # OpenAI's citation.
    | (?<![\d.]) [\d.]*+ [ ]? (?: \\sqrt | √ ) [{{(]? [\d.]++ | (?<![\d.]) [\d.]++ (?: \\pi | π )  # Not worked out.
    """,
    re.VERBOSE,
)
_CURRENCY = re.compile(rf"\A(?:(?i:{_CODE})|{_SIGN}) ?| ?(?:(?i:{_CODE})|{_SIGN})\Z")
_CURRENCY_WORD = re.compile(rf"\b({'|'.join(_CURRENCY_WORDS)})s?\b", re.IGNORECASE | re.ASCII)
_SPELLINGS = {
    "−": "-",
    "–": "-",
    "\N{HYPHEN}": "-",
    "⁄": "/",
    "{,}": ",",
    "\\,": " ",
    "\\!": "",
    "\\%": "%",
    "\\$": "$",
}
_POWER = r"\^[{(]?([-+]?\d++)[})]?"
_AMOUNT = rf"({_SIGN}\d[\d.,]*+) ?"
# Each pattern with the plain spelling that replaces it, in this order.
_REWRITES = [
    (re.compile(r"(?<=\d)(?=\\[dt]?frac)"), " "),
    (re.compile(r"\\[dt]?frac(\d)(\d)"), r"\1/\2"),
    (re.compile(r"\\[dt]?frac\{(-?[\d.]++)\}\{(\d++)\}"), r"\1/\2"),
    (re.compile(r"(?<=\d) / (?=\d)"), "/"),
    (re.compile(r"(?i)\bnegative (?=\d)|(?:\A|(?<=\bis )|(?<=[:=] ))minus (?=\d)"), "-"),
    (re.compile(r"(?<== )- (?=\d)"), "-"),
    (re.compile(rf"(?<=\d) ?(?:[x×*·]|\\times|\\cdot) ?10{_POWER}"), r"e\1"),
    (re.compile(rf"(?<![\w.,])10{_POWER}"), r"1e\1"),
    (re.compile(rf"(?<![\d.,])(?:\d[\d.,]*+)?{_POWER}"), ""),  # The 2 of m^2 is no number, and 2^5 is not worked out.
    (re.compile(rf"\b({_CODE})(?=\d)"), r"\1 "),
    (re.compile(r"(?<=\d)k\b"), " thousand"),
    (re.compile(r"(?<=\d) ?bn\b"), " billion"),
    # Without a currency, K is a kelvin, m a metre and B a byte.
    (re.compile(rf"{_AMOUNT}K\b"), r"\1 thousand"),
    (re.compile(rf"{_AMOUNT}(?:MM?|mn?)\b"), r"\1 million"),
    (re.compile(rf"{_AMOUNT}B\b"), r"\1 billion"),
    (re.compile(rf"(?<![\da-zA-Z)%-])-(\*\*|{_SIGN}|{_CODE}) ?(?=\.?\d)"), r"\1 -"),  # -$5 becomes $ -5.
]
_LONGEST = 400  # Characters of one number.


class Numeral(NamedTuple):
    value: Decimal
    text: str
    is_percent: bool = False


def _checked_tolerance(tolerance: Any) -> float | str:
    text = str(tolerance).strip()
    try:
        size = float(text.removesuffix("%"))
    except ValueError:
        size = -1
    if not 0 <= size < float("inf"):
        raise ValueError('give a number that is 0 or more, or a share of the expected value such as "1%"')
    return f"{size}%" if text.endswith("%") else size


Tolerance = Annotated[float | str, BeforeValidator(_checked_tolerance)]


def is_close(actual: Numeral, expected: Numeral, tolerance: float | str) -> bool:
    """Where only one side has a percent sign, 25% is both 25 and 0.25."""
    allowed = Decimal(str(tolerance).removesuffix("%"))
    if isinstance(tolerance, str):
        allowed *= abs(expected.value) / 100
    readings = [actual.value]
    if actual.is_percent != expected.is_percent:
        readings.append(actual.value / 100 if actual.is_percent else actual.value * 100)
    return any(abs(reading - expected.value) <= allowed for reading in readings)


def final_number(text: str, decimal_mark: DecimalMark) -> Numeral | None:
    """The last number in the text, or in its last \\boxed{}. A citation such as [2] counts only if it is alone."""
    boxed = _BOXED.findall(text)
    if boxed:
        text = f"= {boxed[-1]}"  # After an equals sign, "- 5" is a number and not an item of a list.
    text = _PASSED_OVER.sub("_", _plain(text))
    matches = list(_NUMBER.finditer(_CITATION.sub("", text))) or list(_NUMBER.finditer(text))
    return _read(matches[-1], decimal_mark) if matches else None


def whole_number(value: Any, decimal_mark: DecimalMark) -> Numeral | None:
    """The value as a number, if it is nothing but a number and perhaps its currency."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # So that 0.1 + 0.2 is 0.3.
        return Numeral(number, str(value)) if number.is_finite() else None
    if not isinstance(value, str):
        return None
    text = _with_currency_signs(value).strip().removeprefix("+")
    if text.startswith("(") and text.endswith(")") and re.search(rf"{_SIGN}|\d[.,]\d", text):
        text = f"-{text[1:-1]}"  # Accountants write a negative amount in brackets.
    match = _NUMBER.fullmatch(_CURRENCY.sub("", _plain(text)))
    return _read(match, decimal_mark) if match else None


def differ_in_currency(first: str, second: str) -> bool:
    """Whether both amounts name a currency, and it cannot be the same one."""
    ours, theirs = _currencies(first), _currencies(second)
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def _currencies(amount: str) -> set[str]:
    amount = _with_currency_signs(amount).upper()
    codes = {code for code in _CODES if code in amount}
    return codes or {code for sign, codes in _CURRENCIES.items() if sign in amount for code in codes.split()}


def _with_currency_signs(amount: str) -> str:
    return _CURRENCY_WORD.sub(lambda word: _CURRENCY_WORDS[word[1].lower()], amount)


def _plain(text: str) -> str:
    # NFKC would join these to the digits before them, and make 104 of 10⁴ and 11/2 of 1½.
    text = re.sub("[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", text)
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = unicodedata.normalize("NFKC", text)
    for written, plain in _SPELLINGS.items():
        text = text.replace(written, plain)
    for pattern, plain in _REWRITES:
        text = pattern.sub(plain, text)
    return text


def _read(match: re.Match[str], decimal_mark: DecimalMark) -> Numeral | None:
    digits = _without_grouping(match["digits"], decimal_mark)
    if digits is None or len(match[0]) > _LONGEST:
        return None
    value = Decimal(f"{match['minus'] or ''}{digits}e{match['exponent'] or 0}")
    if match["divisor"]:
        value /= Decimal(match["divisor"])
    if match["numerator"]:
        value += (Decimal(match["numerator"]) / Decimal(match["denominator"])).copy_sign(value)
    if match["multiplier"]:
        value *= _MULTIPLIERS[match["multiplier"].casefold()]
    return Numeral(value, match[0], bool(match["percent"]))


def _without_grouping(digits: str, decimal_mark: DecimalMark) -> str | None:
    """`1,234.5` and `1.234,5` as `1234.5`. Only a number like `1,234` needs `decimal_mark` to be told."""
    digits = re.sub("[ '’]", "", digits)
    for mark in (decimal_mark, "," if decimal_mark == "." else "."):
        separator = "," if mark == "." else "."
        whole, _, fraction = digits.partition(mark)
        is_grouped = re.fullmatch(rf"(?!0)\d{{1,3}}(?:[{separator}]\d{{2,3}})*[{separator}]\d{{3}}", whole)
        if (is_grouped or separator not in whole) and (fraction.isdecimal() or not fraction):
            return f"{whole.replace(separator, '')}.{fraction}"
    return None
