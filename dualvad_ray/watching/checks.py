"""The questions that are owed to footage which has been published on the screen's word alone."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from dualvad_ray.errors import DamagedFileError
from dualvad_ray.probe.allocation import ALLOCATION, Allocation, AllocationStage
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.scan.screen import SCREENING
from dualvad_ray.scoring.work import joined_entry
from dualvad_ray.store.entries import CatalogEntry


class _Owed(NamedTuple):
    """What the model is to be asked about some joined files."""

    first_names: list[str]
    allocation: Allocation
    distance: float  # of their highest score from the threshold


class OwedQuestions:
    """Hands them out first where the answer is likeliest to decide on an alert."""

    def __init__(self, run: OpenRun) -> None:
        self.run, self.catalog, self.settings = run, run.catalog, run.settings
        self._by_work: dict[str, _Owed] = {}

    def __len__(self) -> int:
        return len(self._by_work)

    @property
    def first_names(self) -> set[str]:
        return {name for owed in self._by_work.values() for name in owed.first_names}

    def add(self, first_names: Iterable[str]) -> None:
        """Plan for those of the videos that are published, as `scan` would have."""
        planner, joined_videos = AllocationStage(self.settings), defaultdict(list)
        for video in filter(None, map(self.catalog.published.get, first_names)):
            joined_videos[joined_entry(video, self.settings)._replace(name="")].append(video.first_name)
        for joined, names in joined_videos.items():
            work = self.run.work(joined)
            try:
                allocation, embedded = planner.run(work, 0), work.parts.read(SCREENING).frames
            except DamagedFileError:  # The video has failed.
                continue
            # A file's first frame always counts as new, but a picture that stays is not asked about.
            if allocation.plan.centres and len(embedded) > 1:
                distance = abs(max(allocation.scores) - (self.settings.events.threshold or 0))
                self._by_work[joined.key] = _Owed(names, allocation, distance)

    def keep_only(self, first_names: Container[str]) -> None:
        self._by_work = {k: owed for k, owed in self._by_work.items() if owed.first_names[0] in first_names}

    def take(self, count: int) -> list[CatalogEntry]:
        """Store the next few plans, and make their videos wait for the model. Return those."""
        videos = []
        for key in sorted(self._by_work, key=lambda key: self._by_work[key].distance)[:count]:
            names, allocation, _ = self._by_work.pop(key)
            self.catalog.recall(names)
            own = [v for v in map(self.catalog.published.get, names) if v and v.work_key == key]
            if own and all(v.location.exists() and v.first_name not in self.catalog.waiting for v in own):
                self.run.work(joined_entry(own[0], self.settings)).parts.write(ALLOCATION, allocation)
                self.catalog.waiting |= {video.first_name: video for video in own}
                videos += own
        return videos
