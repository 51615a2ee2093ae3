"""What a user should know about the footage that is being scored, with the setting that deals with it."""

import logging
from collections import defaultdict
from collections.abc import Collection

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.config import Settings
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.video.names import looks_like_a_file
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

USUAL_FPS = (20, 32)  # the rates that settings which count frames are made for
NOTES = {
    "raw": "A raw stream's frame rate is unreliable, and times and lengths rest on it: %s. "
    "If it is wrong, give the right one in video.fps.",
    "frames": "Folders of frames are taken to be at 30 frames a second, unless video.fps says otherwise: %s.",
    "rate": "Clips and smoothing count frames, which suits 20 to 32 a second, and these videos have "
    "other rates: %s. The recorder preset (--config recorder) goes by time instead.",
    "cameras.pattern": "These paths hold a date that can be read in two ways, so it is not used: %s. "
    "Say how it is written in cameras.pattern, such as '{camera}_%%d-%%m-%%Y_%%H%%M%%S'.",
    "cameras.timezone": "These paths hold a time at which the clocks of cameras.timezone changed, so it can "
    "be read in two ways and is not used: %s.",
    "streams": "Only the first of several video streams is used here: %s. `dualvad probe` scores them all.",
}


class FootageNotes:
    """Gathers the videos that each note is about, so that it is given once."""

    def __init__(self, settings: Settings, every_stream: bool) -> None:
        self.settings, self.every_stream = settings, every_stream
        self._videos: dict[str, list[str]] = defaultdict(list)

    def add(self, name: str, uri: str, index: VideoIndex) -> None:
        with_rate = f"{name} ({index.fps:.3g} fps)"
        if index.rate_is_guessed:
            is_folder = not len(index.tags) and not looks_like_a_file(uri)
            self._videos["frames" if is_folder else "raw"].append(name if is_folder else with_rate)
        if not self.settings.clips.by_time and not USUAL_FPS[0] <= round(index.fps, 2) <= USUAL_FPS[1]:
            self._videos["rate"].append(with_rate)
        if doubt := origin_of(uri, self.settings.cameras).doubt:
            self._videos[doubt].append(name)
        if index.streams > 1 and not self.every_stream:
            self._videos["streams"].append(name)

    def log(self, told: Collection[str] = ()) -> set[str]:
        """Give the notes of all kinds but those that were `told` before, and return all that are told now."""
        for kind, videos in self._videos.items():
            if kind not in told:
                log.warning(NOTES[kind], some(videos, 3))
        return {*told, *self._videos}
