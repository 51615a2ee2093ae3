"""What a stage of a job is. Stages know nothing of Ray, and pass on only which unit comes next."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from dualvad_ray.config import Settings
from dualvad_ray.io.readers import open_video
from dualvad_ray.io.sources import VideoFile
from dualvad_ray.io.storage import Location
from dualvad_ray.io.video import Video, VideoIndex
from dualvad_ray.io.work import VideoWork, read_arrays


@dataclass(frozen=True)
class Unit:
    """A bounded share of one video's work at one stage."""

    video: VideoFile
    number: int = 0
    count: int = 1  # of this video at this stage


def units_of(video: VideoFile, count: int) -> list[Unit]:
    return [Unit(video, number, count) for number in range(count)]


@dataclass(frozen=True)
class Signals:
    """How a stage tells its runner that it is alive and how far it is."""

    beat: Callable[[], None] = lambda: None
    count: Callable[[str, int], None] = lambda counter, amount: None
    # Seconds to wait before a request to an outside service, or None once the cap on requests is reached.
    book_request: Callable[[], float | None] = lambda: 0.0


class Stage(ABC):
    gathers = False  # whether it runs once a video, after all the video's units of the stage before

    def __init__(self, folder: Location, settings: Settings, signals: Signals = Signals()) -> None:
        self.folder, self.settings, self.signals = folder, settings, signals

    @abstractmethod
    def output(self, unit: Unit) -> Location:
        """Return the file that `run` writes last. If it exists, the unit is done."""

    def prepare(self) -> None:  # noqa: B027
        """Load weights. This is called before the first unit that is not done, and never for none."""

    @abstractmethod
    def run(self, unit: Unit) -> None: ...

    def following(self, unit: Unit) -> list[Unit]:
        """Return the units that the next stage gets once this one is done."""
        return []

    def work(self, unit: Unit) -> VideoWork:
        return VideoWork(self.folder, unit.video)

    def index(self, unit: Unit) -> VideoIndex:
        return _read_index(self.work(unit) / "index.npz")

    def video(self, unit: Unit) -> Video:
        return open_video(
            unit.video.location, self.settings.video, index=self.index(unit), beat=self.signals.beat
        )


@lru_cache(1)
def _read_index(file: Location) -> VideoIndex:
    return read_arrays(file, VideoIndex)
