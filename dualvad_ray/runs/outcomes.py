"""What came of videos: their rows from the stored work, with those of the neighbours that they change."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from dualvad_ray.cameras.recordings import TimedFile
from dualvad_ray.cameras.rules import rules_for
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.pipeline.failures import failure_of
from dualvad_ray.runs.joining import JOINED_SECONDS
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.scoring.description import DESCRIBED_PEAKS
from dualvad_ray.scoring.events import with_events
from dualvad_ray.scoring.judgements import JUDGEMENTS
from dualvad_ray.scoring.results import Result, StoredScores
from dualvad_ray.scoring.work import joined_entry
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.joined import DAMAGED_MEMBER, LOST_MEMBER, MEMBERS, first_frames
from dualvad_ray.store.writer import VideoRows
from dualvad_ray.timeline.events import PAUSE_SECONDS, PEAK_REACH_SECONDS
from dualvad_ray.video.timing import NOMINAL_FPS


class Outcome(NamedTuple):
    """What came of a video."""

    video: CatalogEntry
    result: Result | VideoRows | str  # its new result, the rows that an older scoring made, or why it failed


class _Finished(NamedTuple):
    """The work of a video, or of joined files, that has been through the whole pipeline."""

    scores: StoredScores
    first_frames: np.ndarray  # by place
    outputs: set[str]


class Outcomes:
    """Reads the outcomes of those of some videos that are done or have failed."""

    def __init__(self, run: OpenRun) -> None:
        self.run, self.settings = run, run.settings
        # A change at one moment can move a peak that is within reach of it, whose bounds lie as far again.
        # An alarm is followed to its ends instead.
        furthest = PAUSE_SECONDS if self.settings.raises_alarms else PEAK_REACH_SECONDS
        self.reach = 2 * furthest + 5 * self.settings.timeline.sigma / NOMINAL_FPS
        self._finished = lru_cache(4)(self._read_work)
        self._videos: dict[str, CatalogEntry] = {}

    def of(self, videos: Sequence[CatalogEntry]) -> Iterator[list[Outcome]]:
        """Yield the outcomes in groups. Those of one group follow each other in a recording."""
        timed = []
        for video, found in zip(videos, self.run.each(self._look_at, videos), strict=True):
            if isinstance(found, TimedFile):
                timed.append(found)
                self._videos[found.name] = video
            elif found:
                yield [Outcome(video, found)]
        if timed:
            yield from self._of_recordings(timed)

    def fits_published_rows(self, video: CatalogEntry) -> bool:
        """Say whether these settings get from a video's stored work the steps that are published for it."""
        published = self.run.writer.published_rows(video)
        if published is None or not self.run.work(video).outputs.names():
            return True
        try:
            result = self._result(video)
        except (ValueError, LookupError):  # The outputs have other shapes than these settings give them.
            return False
        return result is not None and result.timeline["frame"] == published.tables["timeline"]["frame"]

    def _entry(self, video_id: str) -> CatalogEntry:
        return self._videos.get(video_id) or self.run.catalog.published[video_id]

    def _look_at(self, video: CatalogEntry) -> str | Result | VideoRows | TimedFile | None:
        """Return why a video failed, or its result, or its time if its neighbours have a say in that."""
        if failure := failure_of(self.run.work(video)):
            return failure
        if self.run.has_older_scoring(video):
            return self.run.writer.published_rows(video)
        if (result := self._result(video)) is None:
            return None
        if self.settings.cameras.join and result.camera and result.unix_start:
            return TimedFile(video.video_id, video.uri, result.camera, result.unix_start, result.span)
        return with_events([result])[0]

    def _of_recordings(self, changed: list[TimedFile]) -> Iterator[list[Outcome]]:
        """Go through the changed files an hour at a time, and give each file that they reach once."""
        self.timetable = self.run.catalog.timetable(changed)
        left, given = {file.name for file in changed}, set[str]()
        for file in sorted(changed, key=lambda file: (file.camera, file.start)):
            if file.name in left:
                hour = self.timetable.recording_of(file, file.start, file.start + JOINED_SECONDS)
                end = max(other.end for other in hour if other.name in left)
                settled, results = self._around(file, end)
                left -= settled
                group = [Outcome(self._entry(name), results[name]) for name in results if name not in given]
                given.update(results)
                if group:
                    yield group

    def _around(self, file: TimedFile, end: float) -> tuple[set[str], dict[str, Result]]:
        """Return the results of all files that a change from this one until `end` can reach, in order.

        The set names the files of which that holds too, so that they need no turn of their own.
        """
        widened, result_of = 0.0, cache(self._result)
        while True:
            reach = self.reach + widened
            reached = self.timetable.recording_of(file, file.start - reach, end + reach)
            around = self.timetable.recording_of(file, reached[0].start - reach, reached[-1].end + reach)
            if not (unsmoothed := self._readable_around(file, around, result_of)):
                return set(), {}
            complete = dict(zip(unsmoothed, with_events(list(unsmoothed.values())), strict=True))
            names, results = list(complete), {f.name: complete[f.name] for f in reached if f.name in complete}
            # An alarm has no longest length, so the files that it reaches are followed to its ends.
            sides = (side for side in (0, -1) if list(results)[side] != names[side])
            if not any(self._may_go_on(list(results.values()), side) for side in sides):
                inside = (f for f in reached if f.start >= file.start - widened and f.end <= end + widened)
                return {other.name for other in inside if other.name in results}, results
            widened += reach

    def _may_go_on(self, files: Sequence[Result], side: int) -> bool:
        """Say whether an alarm may go on beyond the first step of some files (`side` 0) or the last (-1)."""
        inwards = files[::-1] if side else files
        threshold = min((r.threshold for r in inwards[0].rules if r.threshold is not None), default=None)
        # One short file may lie wholly within an alarm's pause, so those beside it count too.
        spans = np.cumsum([file.span for file in inwards])
        count = int(spans.searchsorted(2 * PAUSE_SECONDS, "right")) + 1
        edge = files[-count:] if side else files[:count]
        scores = np.concatenate([file.timeline["score"].to_numpy() for file in edge])
        seconds = sum(file.span for file in edge)
        return inwards[0].may_hold_tampering_event or (
            threshold is not None and self.run.method.alarm_may_go_on(scores, seconds, side, threshold)
        )

    def _readable_around(
        self,
        file: TimedFile,
        recording: Sequence[TimedFile],
        result_of: Callable[[CatalogEntry], Result | None],
    ) -> dict[str, Result]:
        """Return the unsmoothed results of a file and its neighbours, as far as their work can be read."""
        results: dict[str, Result] = {}
        for other in recording:
            if result := result_of(self._entry(other.name)):
                results[other.name] = result
            elif file.name in results:
                break
            else:
                results.clear()
        return results if file.name in results else {}

    def _result(self, video: CatalogEntry) -> Result | None:
        """Return a video's unsmoothed result, or None if it is unfinished or of an older scoring."""
        if self.run.has_older_scoring(video):
            return None
        work, joined = self.run.work(video), joined_entry(video, self.settings)
        camera = self.run.catalog.cameras.of(video.uri, video.stream) if self.run.heads else None
        finished = (
            self._read_work(video, camera)
            if joined is video
            else self._finished(joined._replace(name=""), camera)
        )
        if finished is None or LOST_MEMBER.of(video.place).name in finished.outputs:
            return None
        try:
            index = finished.scores.index if joined is video else work.index
        except DamagedFileError as error:
            work.outputs.discard_damaged(error.name, video.name)
            return None
        origin = video.origin(self.run.catalog.cameras, index)
        note, first = (
            DAMAGED_MEMBER.of(video.place),
            0 if joined is video else int(finished.first_frames[video.place]),
        )
        damage = self.run.work(joined).outputs.read(note) if note.name in finished.outputs else ""
        rules = rules_for(self.settings, origin[0], video.uri, video.stream)
        result = finished.scores.result(video.name, video.key, index, origin, rules, first, damage)
        judgements = work.outputs.read_list(JUDGEMENTS) if self.settings.judge else ()
        return replace(result, descriptions=work.outputs.read_list(DESCRIBED_PEAKS), judgements=judgements)

    def _read_work(self, joined: CatalogEntry, camera: str | None) -> _Finished | None:
        work = self.run.work(joined._replace(name=joined.name or "joined files"))
        try:
            if self.run.pipeline.pending_units(work):
                return None
            scores = StoredScores(self.run.pipeline, work, self.run.heads.get(camera or ""))
            if joined.is_file:
                return _Finished(scores, np.zeros(1), set())
            return _Finished(scores, first_frames(work.outputs.read(MEMBERS)), work.outputs.names())
        except DamagedFileError as error:
            work.outputs.discard_damaged(error.name, work.name)
            return None
