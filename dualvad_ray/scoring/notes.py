"""What a user should know about the footage that is being scored, with the setting that deals with it."""

import logging
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import pairwise

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.names import own_name
from dualvad_ray.cameras.recordings import TimedFile
from dualvad_ray.cameras.sites import FEWEST_INVENTED, path_of
from dualvad_ray.config import Settings
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.video.names import looks_like_a_file
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

USUAL_FPS = (20, 32)  # the rates that settings which count frames are made for
SAMPLED_FILES, NEARLY_ALL = 500, 0.8
NOTES = {
    "raw": "A raw stream's frame rate is unreliable, and times and lengths rest on it: %s. "
    "If it is wrong, give the right one in video.fps.",
    "frames": "Folders of frames are taken to be at 30 frames a second, unless video.fps says otherwise: %s.",
    "rate": "Clips and smoothing count frames, which suits 20 to 32 a second, and these videos have "
    "other rates: %s. The recorder preset (--config recorder) goes by time instead.",
    "date": "These paths hold a date that can be read in two ways, so it is not used: %s. "
    "Say how it is written in cameras.pattern, such as '{camera}_%%d-%%m-%%Y_%%H%%M%%S'.",
    "invented": "Nearly every file gets a camera of its own, so a counter in their names may be taken for "
    "one: %s. If so, show where the camera stands in cameras.pattern, "
    "such as '{camera}/*_%%Y%%m%%d_%%H%%M%%S'.",
    "merged": "These files are taken for one camera's, but start at the same moment: %s. "
    "If they show different cameras, show where the camera stands in cameras.pattern.",
    "hours": "These videos have no time of day, so the rules hold throughout, whatever their hours: %s.",
    "streams": "Only the first of several video streams is used here: %s. `dualvad probe` scores them all.",
}


class FootageNotes:
    """Gathers the videos that each note is about, so that a job gives it once."""

    def __init__(self, settings: Settings, known_cameras: Collection[str] = ()) -> None:
        """`known_cameras` has the paths of those that the run had before the job."""
        self.settings, self._known = settings, set(known_cameras)
        self._videos: dict[str, list[str]] = defaultdict(list)
        self._told: set[str] = set()
        self._by_start: dict[tuple[str, float, str], str] = {}  # the files since the last `log`
        self._sample: dict[str, TimedFile] = {}  # the job's first files, by name

    def add(self, name: str, uri: str, index: VideoIndex, every_stream: bool, stream: int = 0) -> None:
        with_rate = f"{name} ({index.fps:.3g} fps)"
        if index.rate_is_guessed:
            is_folder = not len(index.tags) and not looks_like_a_file(uri)
            self._videos["frames" if is_folder else "raw"].append(name if is_folder else with_rate)
        if not self.settings.clips.by_time and not USUAL_FPS[0] <= round(index.fps, 2) <= USUAL_FPS[1]:
            self._videos["rate"].append(with_rate)
        if (origin := origin_of(uri, self.settings.cameras)).is_date_in_doubt:
            self._videos["date"].append(name)
        has_a_time = origin.start or origin.readings or (index.created and not origin.is_date_in_doubt)
        if not has_a_time and self.settings.scans and any(rule.hours for rule in self.settings.rules):
            self._videos["hours"].append(name)
        if index.streams > 1 and not every_stream:
            self._videos["streams"].append(name)
        if (camera := path_of(origin)) and origin.start and not stream:
            other = self._by_start.setdefault((camera, origin.start, posixpath.splitext(uri)[1]), name)
            if other != name:
                self._videos["merged"] += [other, name]
            if len(self._sample) < SAMPLED_FILES:
                self._sample[name] = TimedFile(name, uri, camera, origin.start, index.end)

    def log(self) -> None:
        """Give the notes that have not been given yet."""
        if invented := self._invented_cameras():
            self._videos["invented"] = invented
        for kind, videos in self._videos.items():
            if kind not in self._told:
                log.warning(NOTES[kind], some(set(videos), 3))
        self._told.update(self._videos)
        self._videos.clear()
        self._by_start.clear()

    def _invented_cameras(self) -> list[str]:
        """Real cameras record at the same time, while the files of one follow each other."""
        uses = Counter(file.camera for file in self._sample.values())
        alone = sorted(
            (
                file
                for file in self._sample.values()
                if uses[file.camera] == 1 and file.camera not in self._known
            ),
            key=lambda file: file.start,
        )
        overlaps = sum(after.start < before.end - before.span / 2 for before, after in pairwise(alone))
        is_likely = len(alone) >= max(FEWEST_INVENTED, NEARLY_ALL * len(self._sample), 4 * overlaps + 1)
        return [own_name(file.camera) for file in alone] if is_likely else []
