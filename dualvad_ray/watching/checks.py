"""Queue of VLM checks for footage that only the encoder has scored."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from dualvad_ray.errors import DamagedFileError
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.scan.score import SCREENING
from dualvad_ray.scan.verify import CandidateStage
from dualvad_ray.scoring.work import joined_entry
from dualvad_ray.segments.stages import ALLOCATION, Allocation
from dualvad_ray.store.entries import CatalogEntry


class _Check(NamedTuple):
    """What the model is to be asked about some joined files."""

    video_ids: list[str]
    allocation: Allocation
    distance: float  # of their highest score from the threshold


class PendingChecks:
    """Hands them out first where the answer is likeliest to decide on an alert."""

    def __init__(self, run: OpenRun) -> None:
        self.run, self.catalog, self.settings = run, run.catalog, run.settings
        self._by_work: dict[str, _Check] = {}

    def __len__(self) -> int:
        return len(self._by_work)

    @property
    def video_ids(self) -> set[str]:
        return {name for check in self._by_work.values() for name in check.video_ids}

    def add(self, video_ids: Iterable[str]) -> None:
        """Plan for those of the videos that are published, as `scan` would have."""
        planner, joined_videos = CandidateStage(self.settings), defaultdict(list)
        for video in filter(None, map(self.catalog.published.get, video_ids)):
            if self.run.has_older_scoring(video):
                continue
            joined_videos[joined_entry(video, self.settings)._replace(name="")].append(video.video_id)
        for joined, names in joined_videos.items():
            work = self.run.work(joined)
            try:
                allocation, embedded = planner.run(work, 0), work.outputs.read(SCREENING)["frames"]
            except DamagedFileError:  # The video has failed.
                continue
            # A file's first frame always counts as new, but a picture that stays is not asked about.
            if allocation.plan.centres and len(embedded) > 1:
                distance = abs(max(allocation.scores) - (self.settings.events.threshold or 0))
                self._by_work[joined.key] = _Check(names, allocation, distance)

    def keep_only(self, video_ids: Container[str]) -> None:
        self._by_work = {k: check for k, check in self._by_work.items() if check.video_ids[0] in video_ids}

    def take(self, count: int) -> list[CatalogEntry]:
        """Store the next few plans, and make their videos wait for the model. Return those."""
        videos = []
        for key in sorted(self._by_work, key=lambda key: self._by_work[key].distance)[:count]:
            names, allocation, _ = self._by_work.pop(key)
            own = [v for v in map(self.catalog.published.get, names) if v and v.work_key == key]
            if own and all(v.location.exists() and v.video_id not in self.catalog.pending for v in own):
                self.run.work(joined_entry(own[0], self.settings)).outputs.write(ALLOCATION, allocation)
                self.catalog.add_pending(own)
                videos += own
        return videos
