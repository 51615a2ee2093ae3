"""What a job does once its videos are indexed: add their other streams, join files, and say what it saw."""

import itertools
from collections.abc import Callable, Sequence

from dualvad_ray.cameras.names import UNKNOWN_FOLD
from dualvad_ray.cameras.recordings import TimedFile
from dualvad_ray.config import Settings
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.pipeline.failures import failure_of
from dualvad_ray.pipeline.stage import VideoWork
from dualvad_ray.runs.clock_change import with_folds
from dualvad_ray.runs.joining import Joiner
from dualvad_ray.runs.registration import other_stream
from dualvad_ray.scoring.notes import FootageNotes
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import CatalogEntry, timed_file
from dualvad_ray.store.outputs import INDEX
from dualvad_ray.threads import for_each
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.video.names import stream_name


class Intake:
    """Takes in a job's pending videos. It changes the catalog in memory, so a dry run can use it too."""

    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        work: Callable[[CatalogEntry], VideoWork],
    ) -> None:
        self.catalog, self.settings, self.work = catalog, settings, work
        self.vanished_streams: list[CatalogEntry] = []  # of files that were replaced by ones with fewer
        self._notes = FootageNotes(settings, catalog.cameras.by_path)

    def admit(
        self,
        videos: Sequence[CatalogEntry],
        make_indexes: Callable[[Sequence[CatalogEntry]], None],
        every_stream: bool = True,
    ) -> list[CatalogEntry]:
        """Index the videos, and return their entries as they then are, with those of their other streams."""
        indexed = dict[str, TimedFile | None]()
        names, self.vanished_streams = list[str](), []
        while videos:
            make_indexes(videos)
            names += [video.video_id for video in videos]
            streams = []
            repeated: dict[CatalogEntry, float] = {}  # the spans of those that may lie in a repeated hour
            indexes = for_each(self.index_of, videos, parallel=bool(self.catalog.folder.scheme))
            for video, index in zip(videos, indexes, strict=True):
                if index is not None:
                    self._notes.add(video.name, video.uri, index, every_stream, video.stream)
                    indexed[video.video_id] = timed_file(video, index, self.catalog.cameras)
                    streams += self._new_streams(video, index) if every_stream and not video.stream else []
                    if video.fold != UNKNOWN_FOLD or not indexed[video.video_id]:
                        repeated[video] = index.end
            for video in with_folds(self.catalog, repeated):
                self.catalog.add_pending([video])
                indexed[video.video_id] = timed_file(video, self.work(video).index, self.catalog.cameras)
            videos = streams
        self._notes.log()
        if self.settings.cameras.join:
            Joiner(self.catalog, self.settings, self.work).join(indexed)
        vanished = {video.video_id for video in self.vanished_streams}
        return [self.catalog.pending[name] for name in names if name not in vanished]

    def index_of(self, video: CatalogEntry) -> VideoIndex | None:
        """Return a video's stored index, or None if it has none yet or has failed."""
        work = self.work(video)
        try:
            return None if failure_of(work) or not work.outputs.has(INDEX) else work.index
        except DamagedFileError as error:
            work.outputs.discard_damaged(error.name, video.name)
            return None

    def _new_streams(self, video: CatalogEntry, index: VideoIndex) -> list[CatalogEntry]:
        """Make the file's other streams wait, unless the run knows them."""
        known = (self.catalog.entry(stream_name(video.video_id, n)) for n in itertools.count(index.streams))
        self.vanished_streams += filter(None, itertools.takewhile(bool, known))
        streams = (other_stream(video, number, self.settings) for number in range(1, index.streams))
        new = [stream for stream in streams if not self.catalog.entry(stream.video_id)]
        self.catalog.add_pending(new)
        return new
