"""What a job does once its videos are indexed: add their other streams, join files, and say what it saw."""

import itertools
from collections.abc import Callable, Sequence

from dualvad_ray.cameras.recordings import TimedFile
from dualvad_ray.config import Settings
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.pipeline.failures import failure_of
from dualvad_ray.pipeline.stage import VideoWork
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
        index: Callable[[Sequence[CatalogEntry]], None],
    ) -> None:
        self.catalog, self.settings, self.work, self.index = catalog, settings, work, index
        self.vanished_streams: list[CatalogEntry] = []  # of files that were replaced by ones with fewer
        self._told: set[str] = set()

    def admit(self, videos: Sequence[CatalogEntry], every_stream: bool = True) -> list[CatalogEntry]:
        """Index the videos, and return their entries as they then are, with those of their other streams."""
        notes, indexed = FootageNotes(self.settings, every_stream), dict[str, TimedFile | None]()
        names, self.vanished_streams = list[str](), []
        while videos:
            self.index(videos)
            names += [video.video_id for video in videos]
            streams = []
            indexes = for_each(self._index_of, videos, parallel=bool(self.catalog.folder.scheme))
            for video, index in zip(videos, indexes, strict=True):
                if index is not None:
                    notes.add(video.name, video.uri, index)
                    indexed[video.video_id] = timed_file(video, index, self.catalog.cameras)
                    streams += self._new_streams(video, index) if every_stream and not video.stream else []
            videos = streams
        self._told = notes.log(self._told)
        if self.settings.cameras.join:
            Joiner(self.catalog, self.settings, self.work).join(indexed)
        vanished = {video.video_id for video in self.vanished_streams}
        return [self.catalog.pending[name] for name in names if name not in vanished]

    def _index_of(self, video: CatalogEntry) -> VideoIndex | None:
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
