"""Which camera a video is from and when it starts, as recorders write these into paths."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.video.names import without_suffix

# The groups of a layout are named like the codes of strftime. In `a` and `b`, either may be the day.
_YEAR = r"(?<!\d)(?P<Y>(?:19|20)\d\d)"
_DATE = _YEAR + r"[-_./]?(?P<m>[01]\d)[-_./]?(?P<d>[0-3]\d)"
_TIME = (
    r"(?P<H>[0-2]\d)(?P<apart>[-_.:h])?(?P<M>[0-5]\d)[-_.:m]?(?P<S>[0-5]\d)(?:\.?(?P<f>\d{3})\d{0,3})?(?!\d)"
)
_TIME += r"(?:[ _-]?(?P<p>[ap]m)(?![a-z]))?"
# After a time that is only digits, "-0100" is more likely a counter than an offset from UTC.
_OFFSET = r"(?P<z>Z(?![a-z])|(?(apart)[+-]|\+)(?:0\d|1[0-4])[:._]?(?:00|30|45)(?![\d.]))?"
_UNSURE_DATE = r"(?<![\d#])(?P<a>[0-3]?\d(?=[-_.])|[0-3]\d)[-_.]?(?P<b>[0-3]?\d(?=[-_.])|[0-3]\d)[-_.]?"
_THEN, _BEFORE, _AFTER = r"(?:[T_ ,.-]{0,3})", r"(?P<before>[^/]*?)", r"(?P<after>[^/]*)"
_FOLDERS_THEN_TIME = rf"/(?:(?!\d\d/)(?P<camera>[^/]+)/)?(?:\d\d/)?{_BEFORE}(?<![\d.]){_TIME}{_OFFSET}[^/]*"

LAYOUTS = {
    "Frigate, and `watch` with milliseconds": _DATE
    + r"/(?P<H>\d\d)/(?P<camera>[^/]+?)(?:@sub)?/(?P<M>\d\d)\.(?P<S>\d\d)(?:\.(?P<f>\d{3}))?(?P<utc>)",
    "ZoneMinder, deep": r"(?P<camera>[^/]+)/(?P<y>\d\d)/(?P<m>\d\d)/(?P<d>\d\d)"
    r"/(?P<H>\d\d)/(?P<M>\d\d)/(?P<S>\d\d)/(?:\d+-video|incomplete)[^/]*",
    "ZoneMinder, medium and shallow": r"(?P<camera>[^/]+)/(?:\d{4}-\d\d-\d\d/)?"
    r"(?P<id>\d+)/(?:(?P=id)-video|incomplete)[^/]*",
    "Dahua's card or FTP": rf"(?P<camera>[^/]+)/{_DATE}/(?P<channel>\d{{3}})/dav/\d\d/{_TIME}[^/]*",
    "UniFi's export": _BEFORE + r"(?<!\d)(?P<m>\d\d?)-(?P<d>\d\d?)-(?P<Y>20\d\d), "
    r"(?P<I>\d\d?)\.(?P<M>\d\d)\.(?P<S>\d\d) ?(?P<p>[ap]m)(?: GMT(?P<z>[+-]\d\d?(?:[:.]\d\d)?))?[^/]*",
    "UniFi's backup": r"(?P<camera>[^/]+)/\d{4}-\d\d-\d\d/"
    rf"{_DATE}T{_TIME}(?P<end>)"
    r" (?:motion|ring|line|smart|person|vehicle|animal|package|face|license|finger|nfc)[^/]*",
    "Axis's card": r"(?P<camera>[^/]+)/\d{8}/\d\d/\d{8}_\d{6}_[^/]+/\d{8}_\d\d/"
    rf"{_DATE}_{_TIME}_[0-9a-f]{{4}}(?P<utc>)",
    # The name, if any, the camera's number, if any, and the event's.
    "Motion": r"(?:(?P<before>[^/]+)_\d+-|0-|(?P<number>\d+)-)?\d{2,}-(?=\d{14}$)" + _DATE + _TIME,
    "Xiaomi": r"(?:00|(?P<number>10))_(?=\d{14}_\d{14}$)" + _DATE + _TIME + r"_\d{14}",
    "Xiaomi, older": r"\d{10}/\d\dM\d\dS_(?P<s>\d{10})",
    "Tapo": r"(?:videos/)?(?P<s>1\d{9})-1\d{9}",
    "Wyze": r"(?=\d{8}/)" + _DATE + r"/(?P<H>[0-2]\d)/(?P<M>[0-5]\d)",
    "Yi": _YEAR + r"Y(?P<m>\d\d)M(?P<d>\d\d)D(?P<H>\d\d)H/(?:E\d)?(?P<M>\d\d)M(?P<S>\d\d)S\d*",
    "Nextbase": r"(?P<y>\d\d)(?P<m>\d\d)(?P<d>\d\d)_" + _TIME + r"_\d{3}_(?P<lens>[FRB])[HL]",
    "BlackVue, Viofo, 70mai and Thinkware": rf"(?:REC_|NO|EV|PA)?{_DATE}[-_]{_TIME}"
    r"[-_]\d*[NEPM]?(?P<lens>[FRBI])[SL]?",
    # Hikvision, Reolink, Dahua's and Tesla's exports, and most others
    "a date and a time in the name": _BEFORE + _DATE + _THEN + _TIME + _OFFSET + _AFTER,
    "a date in the folders": _DATE + _FOLDERS_THEN_TIME,
    "the hour in the folders": _DATE + r"/(?P<H>[0-2]\d)/(?P<M>[0-5]\d)[-_./](?P<S>[0-5]\d)",
    "no seconds": _BEFORE
    + _DATE
    + r"[T_ -](?P<H>[0-2]\d)[-_.:h]?(?P<M>[0-5]\d)(?![-_.:]?\d|.?[ap]m)"
    + _AFTER,
    "the year last, in the name": _BEFORE
    + _UNSURE_DATE
    + r"(?P<Y>20\d\d)"
    + _THEN
    + _TIME
    + _OFFSET
    + _AFTER,
    "the year last, in the folders": _UNSURE_DATE + r"(?P<Y>20\d\d)" + _FOLDERS_THEN_TIME,
    "a year of two digits": _BEFORE + _UNSURE_DATE + r"(?P<short>\d\d)[T_ -]" + _TIME + _AFTER,
}
_COMPILED = [re.compile(rf"(?:^|(?<=/))(?:{layout})$", re.IGNORECASE) for layout in LAYOUTS.values()]
_HAS_A_CHANCE = re.compile(r"(?i)\d\d[-_./:hm]?\d\d[^/]*$|-video|/incomplete")
# Frigate, Reolink and Dahua can each record a camera's second, smaller stream beside its main one.
_SUB_STREAM = re.compile(r"(?i)@sub/[^/]+$|/(?:RecS\w\w_|[^/]*_ch\d+_(?:sub|extra\d?)_)[^/]+$")

LENSES = {"F": "front", "R": "rear", "B": "rear", "I": "interior"}
NO_CAMERA = re.compile(
    r"(?i)rec([ms]\w\w)?(_dst)?|record(ing)?s?|vid(eo)?|mov|no|ev|pa|mp4record"
    r"|alarm|motion|event|clip|export|manual|normal|main|sub"
)
_STREAM_KIND = re.compile(r"(?i)(?:_main|_0_rotating|(_ch\d+)_(?:sub|extra\d?))$")
_DATE_FOLDERS = re.compile(r"/(19|20)\d\d([-_. /T]?\d\d){0,5}(?=/|$)")
_CODES = {
    **{code: rf"(?P<{code}>\d\d?)" for code in "mdHIMS"},
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<y>\d\d)",
    "f": r"(?P<f>\d{1,6})",
    "p": "(?P<p>[ap]m)",
    "s": r"(?P<s>\d{10})",
    "z": r"(?P<z>Z|[+-]\d\d[:.]?\d\d)",
    "%": "%",
}


class Origin(NamedTuple):
    """What a path says about its video."""

    camera: str | None = None
    start: float | None = None  # Unix time
    site: str = ""  # the folders above, without dates
    is_date_in_doubt: bool = False  # as `05-01-2026` is
    folder: str = ""  # the folders above, as they are
    year: int | None = None
    readings: tuple[float, ...] = ()  # in the hour in which the clocks change, the two that the start may be
    is_end: bool = False  # whether the time is that of the last frame, as in UniFi's backups


def origin_of(uri: str, settings: CameraSettings) -> Origin:
    """Read a video's address by the user's pattern, or else by the first known layout that fits."""
    path = without_suffix(uri)
    layouts = [_from_pattern(settings.pattern)] if settings.pattern else []
    for layout in layouts + (_COMPILED if _HAS_A_CHANCE.search(path) else []):
        if not (found := layout.search(path)):
            continue
        fields = {name: text for name, text in found.groupdict().items() if text is not None}
        try:
            readings = _readings(fields, zone_of(settings))
        except ValueError:  # The digits only looked like a date.
            continue
        site = _DATE_FOLDERS.sub("", folder := path[: found.start()].rstrip("/"))
        origin = Origin(_camera(fields, site), site=site, folder=folder, is_end="end" in fields)
        if not readings:
            return origin._replace(is_date_in_doubt="M" in fields)
        origin = origin._replace(year=datetime.fromtimestamp(readings[0], UTC).year)
        return origin._replace(readings=readings) if len(readings) > 1 else origin._replace(start=readings[0])
    return Origin()


def is_sub_stream(uri: str) -> bool:
    return bool(_SUB_STREAM.search(uri))


def zone_of(settings: CameraSettings) -> tzinfo:
    return ZoneInfo(settings.timezone) if settings.timezone else UTC


@cache
def _from_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `cameras.pattern`. Of a code that stands twice, the later one is read."""
    pieces, seen = [], set()
    for piece in reversed(re.split(r"(%.|\{camera\}|\*)", without_suffix(pattern.replace("\\", "/")))):
        if piece in ("*", "{camera}"):
            expression = "[^/]*" if piece == "*" else "(?P<camera>[^/]+)"
        else:
            expression = _CODES[piece[1]] if piece.startswith("%") else re.escape(piece)
        pieces.append(re.sub(r"\?P<\w+>", "?:", expression) if piece in seen else expression)
        seen.add(piece)
    return re.compile(rf"(?:^|(?<=/)){''.join(reversed(pieces))}$", re.IGNORECASE)


def _camera(fields: Mapping[str, str], site: str) -> str | None:
    """Return the camera's name: as the layout gives it, or the words beside the time, or else its folder."""
    if "lens" in fields:
        return LENSES[fields["lens"].upper()]
    if "camera" in fields:
        return "_".join(fields[name] for name in ("camera", "channel") if name in fields)
    before, after = (fields.get(side, "").strip(" _.,-") for side in ("before", "after"))
    after = after if re.fullmatch(r"[^\W\d][^\W\d_]*([ _-][^\W\d_]+)*[ _-]?\d{0,2}", after) else ""
    names = (_STREAM_KIND.sub(r"\1", before), after, *reversed(site.split("/")))
    name = next((name for name in names if name and not NO_CAMERA.fullmatch(name)), None)
    return "_".join(filter(None, (name, fields.get("number")))) or None


def _readings(fields: Mapping[str, str], zone: tzinfo) -> tuple[float, ...]:
    """Return the fields' Unix time: none if the date is in doubt, and two where the clocks change."""
    if "s" in fields:
        return (float(f"{fields['s']}.{fields.get('f', 0)}"),)
    if "M" not in fields:
        return ()
    if "z" in fields or "utc" in fields:
        zone = _offset(fields.get("z", "Z"))
    hour = int(fields.get("H") or fields["I"])
    if "p" in fields:
        hour = hour % 12 + 12 * (fields["p"].lower() == "pm")
    clock = hour, int(fields["M"]), int(fields.get("S", 0)), int(fields.get("f", "").ljust(6, "0"))
    readings = set()
    for date in _dates(fields):
        try:
            readings.add(datetime(*date, *clock, zone))
        except ValueError:
            continue
    if not readings:
        raise ValueError
    if len(readings) > 1 or "short" in fields:
        return ()
    (start,) = readings
    return tuple(dict.fromkeys(start.replace(fold=fold).timestamp() for fold in (0, 1)))


def _dates(fields: Mapping[str, str]) -> list[tuple[int, int, int]]:
    """Return each (year, month, day) that the fields could stand for."""
    if "a" not in fields:
        year = int(fields["Y"]) if "Y" in fields else 2000 + int(fields["y"])
        return [(year, int(fields["m"]), int(fields["d"]))]
    a, b = int(fields["a"]), int(fields["b"])
    if "Y" in fields:
        return [(int(fields["Y"]), a, b), (int(fields["Y"]), b, a)]
    last = int(fields["short"])
    return [(2000 + last, a, b), (2000 + last, b, a), (2000 + a, b, last)]


def _offset(text: str) -> tzinfo:
    """Read `Z`, `+1`, `-0800` or `+05.30`."""
    if found := re.fullmatch(r"([+-])(\d\d?)\W?_?(\d\d)?", text):
        return timezone(int(f"{found[1]}1") * timedelta(hours=int(found[2]), minutes=int(found[3] or 0)))
    return UTC
