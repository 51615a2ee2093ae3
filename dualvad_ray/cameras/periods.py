"""A period as people write it: by dates and times, or as `yesterday`, `22:00` or `12h`."""

import re
from datetime import UTC, date, datetime, time, timedelta

from dualvad_ray.cameras.layouts import zone_of
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.errors import InputError

TimeLike = str | datetime | None
DAY = timedelta(days=1)
UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AGO = re.compile(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d|w)")
_RELATIVE = re.compile(r"(today|yesterday)? ?(?:(\d\d?):(\d\d)(?::(\d\d))?)?")


def period_of(
    since: TimeLike, until: TimeLike, settings: CameraSettings, now: datetime | None = None
) -> tuple[datetime | None, datetime | None]:
    """A time without an offset is in `cameras.timezone`, and a day alone stands for all of it.

    A time of day alone is the last one that has passed, or at the period's end the first after its start.
    """
    now = (now or datetime.now(UTC)).astimezone(zone_of(settings))
    start = _moment(since, now, is_end=False)
    end = _moment(until, now, is_end=True, after=start)
    if start and end and end.timestamp() <= start.timestamp():
        raise InputError("the period must end after it starts")
    return start, end


def _moment(written: TimeLike, now: datetime, is_end: bool, after: datetime | None = None) -> datetime | None:
    if isinstance(written, str):
        try:
            written = _read(written.strip(), now, is_end, after)
        except (ValueError, OverflowError):
            raise InputError(
                f"write a time like '2026-01-05 22:30', 2026-01-05, yesterday, 22:00 or 12h, not {written!r}"
            ) from None
    if written is None or written.tzinfo:
        return written
    # In the hour that comes twice, a period takes in both.
    return written.replace(tzinfo=now.tzinfo, fold=int(is_end)).astimezone(UTC)


def _read(text: str, now: datetime, is_end: bool, after: datetime | None) -> datetime:
    if text.lower() == "now":
        return now
    if ago := _AGO.fullmatch(text.lower()):
        return now.astimezone(UTC) - timedelta(**{UNITS[ago[2][0]]: float(ago[1])})
    if text and (found := _RELATIVE.fullmatch(text.lower())):
        day = now.date() - DAY * (found[1] == "yesterday")
        if not found[2]:
            return datetime.combine(day + DAY * is_end, time())
        moment = datetime.combine(day, time(int(found[2]), int(found[3]), int(found[4] or 0)))
        if found[1]:
            return moment
        if after:
            start = after.astimezone(now.tzinfo).replace(tzinfo=None)
            moment = datetime.combine(start.date(), moment.time())
            return moment + DAY * (moment <= start)
        return moment - DAY * (moment > now.replace(tzinfo=None))
    if len(text) <= len("2026-01-05"):
        return datetime.combine(date.fromisoformat(text) + DAY * is_end, time())
    return datetime.fromisoformat(text)
