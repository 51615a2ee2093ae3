"""The cameras and the period that a report or an export is limited to."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.periods import TimeLike, period_of
from dualvad_ray.cameras.recordings import spans_of
from dualvad_ray.errors import InputError
from dualvad_ray.reporting.times import local_time
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.verdicts.marked_events import with_marked_events
from dualvad_ray.verdicts.verdicts import Verdicts
from dualvad_ray.wording import some

Verdict = Literal["real", "false_alarm", "none"]


@dataclass
class Selection:
    """A part of a run: the videos and events of some cameras that reach into a period. By default, all."""

    files: RunFiles  # all of the run's, since a chosen event may reach into files that are not chosen
    cameras: list[str]
    since: datetime | None
    until: datetime | None
    verdict: Verdict | None = None  # It narrows only the events.

    @classmethod
    def of(
        cls,
        run: Run | RunFiles,
        cameras: str | Iterable[str] = (),
        since: TimeLike = None,
        until: TimeLike = None,
        verdict: Verdict | None = None,
    ) -> "Selection":
        """A time without an offset is in `cameras.timezone`. A date alone stands for its whole day."""
        files = run if isinstance(run, RunFiles) else RunFiles(run)
        run, wanted, chosen = files.run, [cameras] if isinstance(cameras, str) else cameras, []
        for name in wanted:
            known = files.cameras
            found = [camera for camera in known if camera.casefold() == name.strip().casefold()]
            if not (found := found or sorted(run.tables.cameras.ending_in(name.strip()).intersection(known))):
                has = (
                    f"it has {some(known, 20)}" if known else "it has none, and cameras.pattern can name them"
                )
                raise InputError(f"{run.folder} has no camera {name}: {has}")
            chosen += found
        start, end = period_of(since, until, run.settings.cameras)
        if (start or end) and run.videos["start_time"].null_count == len(run.videos):
            raise InputError(f"no video of {run.folder} has a time of day: cameras.pattern can give them one")
        return cls(files, chosen, start, end, verdict)

    @property
    def run(self) -> Run:
        return self.files.run

    @property
    def is_everything(self) -> bool:
        return not (self.cameras or self.since or self.until)

    @cached_property
    def videos(self) -> pa.Table:
        videos = self.run.videos
        if self.is_everything:
            return videos
        lengths = pc.multiply(spans_of(videos), 1000).cast(pa.int64(), safe=False)
        lengths = pc.max_element_wise(lengths, 1)  # A failed file has none, and counts where it starts.
        ends = pc.add(videos["start_time"], lengths.cast(pa.duration("ms")))
        return videos.append_column("end_time", ends).filter(self._condition()).drop_columns("end_time")

    @cached_property
    def events(self) -> pa.Table:
        """The events, highest first, with what people have said about each."""
        return self.among(with_marked_events(self.verdicts, self.events_as_found()))

    def events_as_found(self) -> pa.Table:
        """Return the events of the cameras and the period. Peaks are the highest of those alone."""
        return self.run.events if self.is_everything else self.run.all_events(self._condition())

    @cached_property
    def verdicts(self) -> Verdicts:
        return Verdicts(self.files)

    def among(self, events: pa.Table) -> pa.Table:
        """Return the chosen ones of some events that have their verdicts."""
        condition = self._condition()
        if self.verdict:
            verdict = pc.field("verdict")
            condition &= verdict.is_null() if self.verdict == "none" else verdict == self.verdict
        return events.filter(condition)

    def in_words(self) -> str:
        moments = (("from", self.since), ("until", self.until))
        period = [f"{word} {local_time(moment, self.run.settings)}" for word, moment in moments if moment]
        return " ".join([", ".join(self.cameras) or "all cameras", *period])

    def _condition(self) -> pc.Expression:
        condition, as_stored = pc.scalar(True), self.run.videos["start_time"].type
        if self.cameras:
            condition &= pc.field("camera").isin(self.cameras)
        if self.since:
            condition &= pc.field("end_time") > pa.scalar(self.since, as_stored)
        if self.until:
            condition &= pc.field("start_time") < pa.scalar(self.until, as_stored)
        return condition
