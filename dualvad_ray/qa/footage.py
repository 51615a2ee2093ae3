"""Open the videos that records point to."""

from collections.abc import Iterable

from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config import Settings
from dualvad_ray.errors import InputError, VideoError
from dualvad_ray.qa.records import LabelledSegment, Record
from dualvad_ray.storage import Location
from dualvad_ray.video.footage import Footage, VideoIndex


def last_frame_of(lines: Iterable[Record | LabelledSegment]) -> dict[str, int]:
    """Return the last frame that is named in each video."""
    last: dict[str, int] = {}
    for line in lines:
        frame = line.frames[-1] if isinstance(line, Record) else line.end_frame - 1
        last[line.uri] = max(frame, last.get(line.uri, 0))
    return last


def open_checked(uri: str, last_frame: int, settings: Settings, index: VideoIndex | None = None) -> Footage:
    """Open a video that a QA set names, and refuse it if it ends before `last_frame`."""
    try:
        video = open_video(Location.of(uri), settings, index=index)
    except VideoError as error:
        raise InputError(f"the QA set names {uri}: {error}") from error
    if last_frame >= video.index.frames:
        raise InputError(
            f"the QA set names frame {last_frame} of {uri}, which has {video.index.frames} frames"
        )
    return video
