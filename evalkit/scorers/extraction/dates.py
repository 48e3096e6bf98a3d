"""Dates as people and models write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time

_LONGEST = 60
_ISO_WITH_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")
_TIME_OF_DAY = re.compile(
    r"(?:,? at|,)? (?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?(?P<utc> utc| gmt)?\Z"
)
_SHORT_YEAR = re.compile(r"\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d")  # 1.2.10 is more often a version.
_PACKED = re.compile(r"\A((?:19|20)\d\d)(\d\d)(\d\d)\Z|\A(\d\d?)([a-z]{3})(\d\d|\d{4})\Z")  # 20250304, 04Mar25
_FILLER = re.compile(
    r"(?<=\d)(?:st|nd|rd|th)\b|\b(?:of|the|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?)\b"
)
_CLEAR_ORDERS = ("%Y %m %d", "%Y %b %d", "%Y %B %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")


def read_dates(text: str, day_first: bool | None) -> set[date]:
    """Every date that the whole text could be: two for 03/04/2025 unless `day_first` says, and none for other text."""
    text = text.strip()
    if len(text) > _LONGEST or not re.search(r"\d\d", text):
        return set()
    if _ISO_WITH_TIME.fullmatch(text):
        with suppress(ValueError):
            return {datetime.fromisoformat(text)}
    text = " ".join(text.casefold().split())
    clock = _TIME_OF_DAY.search(text)
    if clock is None:
        return _days(text, day_first)
    try:
        return {datetime.combine(day, _time(clock)) for day in _days(text[: clock.start()], day_first)}
    except ValueError:  # No clock shows that time.
        return set()


def _time(clock: re.Match[str]) -> time:
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    return time(hour, int(clock["minute"]), int(clock["second"] or 0), tzinfo=UTC if clock["utc"] else None)


def _days(text: str, day_first: bool | None) -> set[date]:
    if packed := _PACKED.match(text):
        text = " ".join(filter(None, packed.groups()))
    pieces = re.split(r"[\s,./'’年月日-]+", _FILLER.sub(" ", text))
    words = " ".join(pieces).strip().replace("sept ", "sep ")
    year = "%y" if _SHORT_YEAR.fullmatch(text) else "%Y"
    day_month, month_day = _parse(words, f"%d %m {year}"), _parse(words, f"%m %d {year}")
    if day_month and month_day and day_first is not None:
        return day_month if day_first else month_day
    return day_month.union(month_day, *(_parse(words, order) for order in _CLEAR_ORDERS))


def _parse(words: str, order: str) -> set[date]:
    try:
        return {datetime.strptime(words, order).date()}
    except ValueError:
        return set()


def same_date(actual: date, expected: date) -> bool:
    """A time of day counts only if one is expected, and a time zone only if both have one."""
    if not isinstance(expected, datetime):
        return expected == (actual.date() if isinstance(actual, datetime) else actual)
    if not isinstance(actual, datetime):
        actual = datetime(actual.year, actual.month, actual.day)
    if actual.tzinfo and expected.tzinfo:
        return actual == expected
    return actual.replace(tzinfo=None) == expected.replace(tzinfo=None)
