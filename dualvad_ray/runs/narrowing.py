"""Keep only those of a job's files that are from some cameras and a period."""

import contextlib
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.periods import TimeLike, period_of
from dualvad_ray.cameras.reading import fits, open_video
from dualvad_ray.cameras.sites import path_of
from dualvad_ray.config import Settings
from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.errors import InputError, VideoError
from dualvad_ray.storage import Location
from dualvad_ray.wording import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Narrowing:
    """A filter by camera and period. It goes by the paths, so that the other files are never opened."""

    cameras: Sequence[str] = ()
    since: TimeLike = None
    until: TimeLike = None

    @classmethod
    def of(cls, cameras: str | Iterable[str], since: TimeLike, until: TimeLike) -> "Narrowing":
        return cls([cameras] if isinstance(cameras, str) else list(cameras), since, until)

    def __bool__(self) -> bool:
        return bool(self.cameras or self.since or self.until)

    def keep(self, files: list[VideoFile], settings: Settings) -> list[VideoFile]:
        if self.cameras:
            fitting = {key: {file for file in files if fits(key, file.uri, settings)} for key in self.cameras}
            if unknown := [key for key, own in fitting.items() if not own]:
                raise InputError(
                    f"no video is from a camera called {unknown[0]}: --dry-run lists the cameras"
                )
            files = [file for file in files if any(file in own for own in fitting.values())]
        if (self.since or self.until) and not (files := self._in_the_period(files, settings)):
            raise InputError("no video lies in that period: --dry-run shows when each camera has footage")
        return files

    def _in_the_period(self, files: list[VideoFile], settings: Settings) -> list[VideoFile]:
        since, until = period_of(self.since, self.until, settings.cameras)
        first, last = since.timestamp() if since else -math.inf, until.timestamp() if until else math.inf
        kept, earlier, timeless = set(), defaultdict(list), 0
        for file in files:
            origin = origin_of(file.uri, settings.cameras)
            starts = origin.readings or ([origin.start] if origin.start else [])
            timeless += not starts
            if any(first <= start < last for start in starts):
                kept.add(file)
            elif starts and max(starts) < first:
                earlier[path_of(origin)].append((max(starts), file))
        for start, file in map(max, earlier.values()):  # A camera's last file before it may reach into it.
            with contextlib.suppress(VideoError):
                kept |= (
                    {file} if start + open_video(Location.of(file.uri), settings).index.end > first else set()
                )
        if timeless:
            log.warning("This leaves out %s with no time of day in the path.", counted(timeless, "video"))
        return [file for file in files if file in kept]
