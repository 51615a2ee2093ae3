"""How much work a job would be, from the videos alone."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from dualvad_ray.config import Settings
from dualvad_ray.errors import VideoError
from dualvad_ray.io.sources import VideoFile
from dualvad_ray.io.video import Video
from dualvad_ray.probing.stages import clips_expected


@dataclass(frozen=True)
class Survey:
    videos: int
    hours: float
    clips: int
    unreadable: dict[str, str]


def survey(videos: Sequence[VideoFile], settings: Settings) -> Survey:
    unreadable = {}

    def length(video: VideoFile) -> tuple[int, float] | None:
        try:
            index = Video(video.location, settings.video).index
        except (VideoError, OSError) as error:
            unreadable[video.name] = str(error)
            return None
        return index.frames, index.duration

    with ThreadPoolExecutor() as threads:
        lengths = list(filter(None, threads.map(length, videos)))
    hours = sum(duration for _, duration in lengths) / 3600
    return Survey(len(lengths), hours, sum(clips_expected(*each, settings) for each in lengths), unreadable)
