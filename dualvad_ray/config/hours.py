"""The hours of the week at which a rule holds."""

import re
from functools import cache
from typing import NamedTuple

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY_MINUTES = 24 * 60
NAMED_DAYS = {"weekdays": "mon-fri", "weekends": "sat-sun", "weekend": "sat-sun", "daily": "mon-sun"}
HOW_TO_WRITE = "write hours like 22:00-06:00, Mon-Fri 18:00-07:00 or Sat,Sun"
_CLOCK = r"(\d\d?)[:.](\d\d)"
_HOURS = re.compile(rf"([a-z, -]*?)[ ,]*(?:{_CLOCK}-{_CLOCK})?")


class Hours(NamedTuple):
    """A stretch of the day, in minutes. One that passes midnight belongs to the day on which it starts."""

    days: frozenset[int]  # Monday is 0.
    start: int
    length: int

    def hold_at(self, weekday: int, minute: int) -> bool:
        days_back, since_start = divmod(minute - self.start, DAY_MINUTES)
        return since_start < self.length and (weekday + days_back) % 7 in self.days


@cache
def hours_from(written: str) -> Hours:
    """Read `22:00-06:00`, `Mon-Fri 18:00-07:00` or `Sat, Sun`."""
    text = re.sub(r"\s*[-\u2013\u2014]\s*|\s+to\s+", "-", written.strip().lower())
    if not text or not (found := _HOURS.fullmatch(text)):
        raise ValueError(HOW_TO_WRITE)
    start, end = (minute_of_day(*found.group(at, at + 1)) if found[at] else 0 for at in (2, 4))
    days = (day for part in re.findall(r"[a-z-]+", found[1]) or ["daily"] for day in _days_in(part))
    return Hours(frozenset(days), start % DAY_MINUTES, (end - start) % DAY_MINUTES or DAY_MINUTES)


def minute_of_day(hour: str, minute: str) -> int:
    if int(minute) > 59 or (minutes := 60 * int(hour) + int(minute)) > DAY_MINUTES:
        raise ValueError(f"{hour}:{minute} is no time of day")
    return minutes


def _days_in(written: str) -> list[int]:
    def number(name: str) -> int:
        if len(name) < 2 or not (fitting := [at for at, day in enumerate(DAYS) if day.startswith(name)]):
            raise ValueError(f"{name} is no day of the week: {HOW_TO_WRITE}")
        return fitting[0]

    first, _, last = NAMED_DAYS.get(written, written).partition("-")
    return [(number(first) + later) % 7 for later in range((number(last or first) - number(first)) % 7 + 1)]
