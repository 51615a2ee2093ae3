"""Lists of videos: a name or path a line, or `name first_frame last_frame label`."""

import logging
import re
from collections import Counter

from dualvad_ray.datasets.text import MAX_FRAME_DIGITS, bad_line, column_name, numbered_lines, read_text
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Where
from dualvad_ray.video.names import looks_like_a_file, without_suffix
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

# The name may hold spaces, so the numbers are taken from the line's end.
_WITH_NUMBERS = re.compile(r"""(.+?)(?:[\s,;|"]+(\d+))[\s,;|"]+(\d+)(?:[\s,;|"]+\d+(?:,\d+)*)[\s,;|"]*""")
_HEADERS = {"video", "videos", "name", "file", "filename", "file name", "path"}


def read_list(file: Where) -> dict[str, int | None]:
    """Return each listed name with its frame count, where the list gives one.

    Some lists give the last frame's number and some the count, so a count may be one too high.
    """
    entries: list[tuple[int, str, int | None]] = []
    for number, line in numbered_lines(read_text(file)):
        found = _WITH_NUMBERS.fullmatch(line)
        if found and max(len(found[2]), len(found[3])) > MAX_FRAME_DIGITS:
            raise bad_line(file, number, f"a frame number has over {MAX_FRAME_DIGITS} digits")
        name, frames = (found[1], int(found[3]) - int(found[2]) + 1) if found else (line, None)
        entries.append((number, name.strip(" \t,;\"'\xa0"), frames))
    entries = _without_title(file, entries)
    if not entries:
        raise InputError(f"{file} lists no videos")
    if entries[0][2] is not None:
        for number, name, frames in entries:
            if frames is None:
                raise bad_line(file, number, f"expected 'name first_frame last_frame label', not {name!r}")
    counts = Counter(without_suffix(name) for _, name, _ in entries)
    if doubled := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{file} lists videos more than once: {some(doubled)}")
    return {name: frames for _, name, frames in entries}


def _without_title(
    file: Where, entries: list[tuple[int, str, int | None]]
) -> list[tuple[int, str, int | None]]:
    """Drop a header, and opening lines of plain words above entries that all have another form."""
    plain = [frames is None and not looks_like_a_file(name) for _, name, frames in entries]
    opening = plain.index(False) if False in plain else 0
    titled = opening and not any(plain[opening:]) and all(" " in name for _, name, _ in entries[:1])
    if titled:
        log.info("Reading line %d of %s as a title.", entries[0][0], file)
        entries = entries[opening:]
    first_cell = re.split(r"[,;\t]", entries[0][1])[0] if entries else ""
    return entries[1:] if column_name(first_cell) in _HEADERS else entries
