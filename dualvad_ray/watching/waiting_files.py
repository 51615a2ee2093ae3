"""The files that have arrived at a `watch`, until they are videos of its run."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.names import own_name
from dualvad_ray.cameras.sites import camera_path
from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.runs.job import as_listed
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.registration import name_cameras, register
from dualvad_ray.runs.sub_streams import without_sub_streams
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.video.fingerprint import has_size_and_date
from dualvad_ray.watching.arrivals import Arrival, Arrivals
from dualvad_ray.watching.turns import Turns


class WaitingFiles:
    """Live files wait in `turns`, and those from before the first start in `backlog`."""

    def __init__(self, run: OpenRun, arrivals: Arrivals) -> None:
        self.run, self.catalog, self.settings, self.arrivals = run, run.catalog, run.settings, arrivals
        self.turns, self.backlog = Turns(self.settings.cameras), deque[VideoFile]()
        arrivals.names = self.catalog.cameras.by_path
        self.sort(self._unknown(arrivals.everything()))

    def _unknown(self, arrivals: Iterable[Arrival]) -> list[Arrival]:
        """Leave out the files that the run has as they are. This is done before any shard is evicted."""
        known = {(video.uri, video.size, video.modified) for video in self.catalog.current().values()}
        return [arrival for arrival in arrivals if arrival.file[1:] not in known]

    def _name_cameras(self, files: Iterable[VideoFile]) -> None:
        """Name the new cameras among some files together, before any of the files is scanned.

        A folder may only have moved since the last job, which the files that the run knows then show.
        """
        cameras, by_path = self.catalog.cameras, defaultdict(list)
        for file in files:
            if (path := camera_path(file.uri, cameras.settings)) and path not in cameras.by_path:
                by_path[path].append(file)
        # Only a camera with a known name can have moved, so of any other one file is enough.
        new = [
            file
            for path, own in by_path.items()
            for file in (own if cameras.ending_in(own_name(path)) else own[:1])
        ]
        found = register(self.catalog, new, self.settings).changed if new else []
        name_cameras(self.catalog, found, first=self.arrivals.stream_paths())

    def sort(self, arrivals: list[Arrival]) -> None:
        """Put each file among the live ones, or into the backlog."""

        def in_order(file: VideoFile) -> tuple[str, float, str]:
            origin = origin_of(file.uri, self.settings.cameras)
            return origin.camera or "", origin.start or 0, file.name

        kept = set(without_sub_streams(self.catalog, [arrival.file for arrival in arrivals]))
        arrivals = [arrival for arrival in arrivals if arrival.file in kept]
        self._name_cameras(arrival.file for arrival in arrivals)
        self.turns.add(arrival for arrival in arrivals if arrival.is_live)
        self.backlog += sorted((arrival.file for arrival in arrivals if not arrival.is_live), key=in_order)

    def register(self, files: Sequence[VideoFile]) -> list[CatalogEntry]:
        """Add files to the run, and return those of its videos that then wait."""
        if not files:
            return []
        is_away = self.arrivals.on_absent_disks()
        changed = [
            f
            for f in files
            if is_away(f.uri) or not has_size_and_date(Location.of(f.uri), f.size, f.modified)
        ]
        self.arrivals.look_again(changed)
        if not (
            files := without_sub_streams(self.catalog, [f for f in dict.fromkeys(files) if f not in changed])
        ):
            return []
        self.run.apply(registration := register(self.catalog, files, self.settings))
        return [
            self.catalog.pending[v.video_id] for v in registration.found if v.video_id in self.catalog.pending
        ]

    def workable(self, videos: Iterable[CatalogEntry]) -> list[CatalogEntry]:
        """Leave out the videos whose files have changed again, or whose disk is away. Those come back."""
        if not (videos := list(videos)):
            return []
        is_away = self.arrivals.on_absent_disks()
        return [v for v in videos if not is_away(v.uri) and as_listed(v) in (None, VideoFile(*v[:4]))]
