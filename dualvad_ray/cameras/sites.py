"""Which of the folders above a camera's files say where it is, and which only sort its footage."""

import re
from collections.abc import Iterator

from dualvad_ray.cameras.layouts import Origin, origin_of
from dualvad_ray.config.schema import CameraSettings

FEWEST_INVENTED = 4  # So many cameras with one file each may be a counter that was taken for a camera.
MONTHS = "january february march april may june july august september october november december"
DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_YEAR = r"(?:19|20)\d\d"
_WORD = "|".join(f"{word[:3]}(?:{word[3:]})?" for word in f"{MONTHS} {DAYS}".split()) + "|[ap]m"
# A date within a folder's name, as in `20260105PM`, `2026-01` or `backup 05-01-26`.
_DATE = re.compile(
    rf"(?i)[-_. ]*(?<!\d)(?:{_YEAR}[-_.]?(?:0[1-9]|1[0-2])(?:[-_.]?\d\d)?|{_YEAR}(?:[-_.]\d\d?){{2}}"
    rf"|(?:\d\d?[-_.]){{2}}(?:{_YEAR}|\d\d))(?:[-_. T]?\d\d){{0,3}}(?!\d)(?:[ap]m)?"
)
_IN_WORDS = re.compile(rf"(?i)(?:\d+[-_. ]*)*(?:{_WORD})(?:[-_. ,]*\d+)*")  # `January`, `05 Jan 2026`, `PM`
_PART_OF_A_DATE = re.compile(r"\d\d?(?:[-_.]?\d\d){0,2}")  # a month, a day or a time, when it is below a date
_KIND = re.compile(
    r"(?i)rec|mp4record|manual|normal|parking|motion|video|(?:record|recording|alarm|event|export)s?"
    r"|(?:sentry|saved|recent)?clips?"
)


def camera_path(uri: str, settings: CameraSettings) -> str | None:
    """Return what identifies a video's camera on this machine: its site's folder, and then its own name."""
    return path_of(origin_of(uri, settings))


def path_of(origin: Origin) -> str | None:
    """Like `camera_path`, for an address that has been read already."""
    return origin.camera and path_at(origin.folder, origin.camera, origin.year)


def path_at(folder: str, camera: str, year: int | None = None) -> str:
    """Join a folder and a camera, without the folders that only sort footage by date or by kind.

    `year` is that of the footage, by which a year's folder is told from that of a site with a number.
    """
    root, *folders = folder.split("/")
    kept = [name for name in _without_dates(folders, year) if name and not _KIND.fullmatch(name)]
    while kept[-1:] == [camera]:
        kept.pop()
    return "/".join([root, *kept, camera])


def _without_dates(folders: list[str], year: int | None) -> Iterator[str]:
    is_below_a_date = False
    for name in folders:
        is_year = re.fullmatch(_YEAR, name) and (year is None or abs(int(name) - year) <= 1)
        is_part = is_below_a_date and len(name) != 3 and _PART_OF_A_DATE.fullmatch(name)
        rest = "" if is_year or is_part or _IN_WORDS.fullmatch(name) else _DATE.sub("", name)
        is_below_a_date |= bool(name) and not rest
        yield rest
