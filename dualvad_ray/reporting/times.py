"""Write seconds and times of day, for people and for other programs."""

import math
from datetime import datetime, timedelta

from dualvad_ray.cameras.layouts import zone_of
from dualvad_ray.config import Settings


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"


def clock_span(start: float, end: float) -> tuple[str, str]:
    """Write the whole seconds that hold a span, so that the shortest still ends after it starts."""
    return clock(start), clock(max(math.ceil(end - 0.05), int(start) + 1))


def local_span(start: datetime, end: datetime, settings: Settings) -> str:
    """Write a span by the cameras' clocks. Like `clock_span`, it lasts at least a second."""
    end = max(end + timedelta(seconds=0.95), start + timedelta(seconds=1))
    return f"{local_time(start, settings)}–{local_time(end, settings, date=False)}"


def local_time(moment: datetime, settings: Settings, date: bool = True) -> str:
    """Write a time of day as the cameras' own clocks show it."""
    return moment.astimezone(zone_of(settings.cameras)).strftime(
        "%a %Y-%m-%d %H:%M:%S" if date else "%H:%M:%S"
    )


def iso_time(moment: datetime, settings: Settings) -> str:
    """Write a time of day for other programs: in the cameras' time zone, with its offset."""
    return moment.astimezone(zone_of(settings.cameras)).isoformat(timespec="milliseconds")


def frame_caption(moment: datetime | None, seconds: float, settings: Settings) -> str:
    """Return a frame's time of day, or else how far into its video it is."""
    return local_time(moment, settings, date=False) if moment else clock(seconds)


def zone_in_words(settings: Settings) -> str:
    return settings.cameras.timezone or "UTC, or as written"
