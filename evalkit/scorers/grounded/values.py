"""Times, dates and days of the week, written in one way so that they compare as values."""

import re

from evalkit.core.words import terms

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = rf"({'|'.join(DAYS)})s?"
_DAY_RANGE = re.compile(rf"(?i){_DAY} ?(?:through|thru|to|till|until|[-–]) ?{_DAY}")
_DAY_GROUPS = {
    r"\bweekdays?\b": DAYS[:5],
    r"\bweekends?\b": DAYS[5:],
    r"\b(?:daily|every ?day|(?:seven|7) days a week)\b": DAYS,
}
_ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)(?:T|\b)")
_TIME = re.compile(
    r"(?i)(?<![\d:.$])(?P<hour>[01]?\d|2[0-4])(?=:\d| ?[ap]\.?m\b)(?::(?P<minute>[0-5]?\d)(?::\d\d)?(?!\d))?"
    r"(?: ?(?P<half>[ap])(?:\.m\.?|m\b))?|\b(?P<word>noon|midnight)\b"
)


def spelled(text: str) -> str:
    """ "2024-03-05T14:00" becomes "March 5, 2024 2 pm", as "2:00 P.M." becomes "2 pm"."""
    dated = _ISO_DATE.sub(lambda date: f"{_MONTHS[int(date[2]) - 1]} {int(date[3])}, {date[1]} ", text)
    return _TIME.sub(_clock, dated)


def times(text: str) -> set[str]:
    return {_clock(time) for time in _TIME.finditer(text)}


def numbers(text: str) -> set[str]:
    """Numbers and times of day, as values."""
    return times(text) | {term for term in terms(_TIME.sub("", spelled(text))) if term[0].isdigit()}


def _clock(time: re.Match[str]) -> str:
    if time["word"]:
        return "12 pm" if time["word"].lower() == "noon" else "12 am"
    hour, minute = int(time["hour"]) % 24, int(time["minute"] or 0)
    half = (time["half"] or "ap"[hour >= 12]).lower()
    return f"{hour % 12 or 12}{f':{minute:02}' if minute else ''} {half}m"


def days(text: str) -> set[str]:
    """The days of the week that the text names, counting those within "Monday to Friday" or "weekends"."""
    text = text.lower()
    named = set(re.findall(_DAY, text))
    for first, last in _DAY_RANGE.findall(text):
        from_first = (DAYS * 2)[DAYS.index(first) :]
        named.update(from_first[: from_first.index(last)])
    return named.union(*(group for words, group in _DAY_GROUPS.items() if re.search(words, text)))
