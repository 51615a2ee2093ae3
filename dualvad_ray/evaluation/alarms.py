"""Where the alarms lie in the evaluated videos: those that a run has raised, or those of another level."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from dualvad_ray.cameras.recordings import recordings
from dualvad_ray.evaluation.measures import ScoredFrames
from dualvad_ray.evaluation.scores import Scores
from dualvad_ray.store.run_files import RunFiles, TableRow
from dualvad_ray.store.tables import DISMISSED, TAMPERING
from dualvad_ray.timeline.events import PAUSE_SECONDS, alarms, scan_alarms
from dualvad_ray.video.timing import unbroken


@dataclass(frozen=True)
class Alarms:
    """Alarms in the order of the footage, with their frames counted through all of it. They may overlap."""

    starts: np.ndarray
    ends: np.ndarray  # exclusive
    peaks: np.ndarray
    scores: np.ndarray
    events: Sequence[TableRow] | None = None  # their rows, if they are a run's own


class EvaluatedFootage:
    """The evaluated videos end to end. A recording's files are neighbours, so no cut splits an alarm."""

    def __init__(self, videos: Sequence[ScoredFrames], scores: Scores) -> None:
        self.videos, self.run, self._is_scan = videos, (run := scores.run), scores.is_scan
        self._number = {video.case.name: number for number, video in enumerate(videos)}
        self._files = RunFiles(run) if run else None
        self._rows = self._files.rows(self._number) if self._files else {}
        self._recordings = list(self._joined_videos())
        self._order = np.concatenate(self._recordings)
        self._bounds = np.cumsum([0, *(videos[number].case.frames for number in self._order)])
        self.first_frames = self._bounds[np.argsort(self._order)]  # of each video

    def video_at(self, frames: np.ndarray) -> np.ndarray:
        """Return the number of the video that holds each frame."""
        return self._order[np.searchsorted(self._bounds, frames, "right") - 1]

    def alarms_at(self, threshold: float) -> Alarms:
        """Return the alarms that the scores would raise at a level. A scan's are found by a scan's rule."""
        scores, frames = self._steps
        if self._is_scan and threshold > 0:
            found = scan_alarms(scores, self._times, threshold)
        else:
            found = alarms(scores, threshold)
        starts, ends, peaks, _ = np.array(found, int).reshape(-1, 4).T
        return Alarms(frames[starts], frames[ends], frames[peaks], scores[peaks])

    def own_alarms(self) -> Alarms:
        """Return the run's incidents that are not dismissed, each cut down to the evaluated videos."""
        assert self.run and self._files
        files = self._files
        events = [
            e for e in self.run.events.to_pylist() if e["judgement"] != DISMISSED and e["kind"] != TAMPERING
        ]
        rows, placed = files.rows({event["video"] for event in events}), []
        for event in events:
            if pieces := list(self._pieces(event, rows[event["video"]], files)):
                peak = next((peak for _, _, peak in pieces if peak is not None), pieces[0][0])
                placed.append((pieces[0][0], pieces[-1][1], peak, event))
        placed.sort(key=lambda alarm: alarm[0])
        starts, ends, peaks = np.array([alarm[:3] for alarm in placed], int).reshape(-1, 3).T
        events = [alarm[3] for alarm in placed]
        return Alarms(starts, ends, peaks, np.array([event["peak_score"] for event in events]), events)

    def _pieces(
        self, event: TableRow, row: TableRow, files: RunFiles
    ) -> Iterator[tuple[int, int, int | None]]:
        """Yield an event's start, end and any peak in each evaluated file that it reaches into."""
        seconds = np.array([event["start"], event["end"], event["peak_time"]])
        for name, span in files.spans_under(event, row).items():
            if name in self._number:
                case, first = self.videos[self._number[name]].case, self.first_frames[self._number[name]]
                start, end, peak = first + case.scores.frames_at(seconds).clip(max=case.frames)
                if start < end:
                    yield start, end, min(peak, end - 1) if -1e-6 <= seconds[2] < span - 1e-6 else None
            seconds -= span

    def _joined_videos(self) -> Iterator[list[int]]:
        """Yield the numbers of the videos, with those together that follow each other in a recording."""
        alone = dict(self._number)
        if self.run and self._files and self.run.settings.cameras.join:
            timetable = self._files.timetable
            for camera in timetable.cameras:
                for files in recordings(timetable.between(camera), self.run.settings.cameras):
                    for is_evaluated, following in groupby(files, lambda file: file.name in self._number):
                        if is_evaluated:
                            yield [alone.pop(file.name) for file in following]
        yield from ([number] for number in alone.values())

    @cached_property
    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The score and the first frame of each step. A step with no score follows each unbroken stretch."""
        videos = [self.videos[number] for number in self._order]
        scores = np.concatenate([video.scores for video in videos])
        frames = np.concatenate(
            [
                *(video.starts + first for video, first in zip(videos, self._bounds, strict=False)),
                self._bounds[-1:],
            ]
        )
        return np.insert(scores, self._breaks, np.nan), np.insert(
            frames[:-1], self._breaks, frames[self._breaks]
        )

    @cached_property
    def _times(self) -> np.ndarray:
        """The second of each of those steps, with more than a scan's longest pause after each stretch."""
        times, start = [], 0.0
        for number in self._order:
            video = self.videos[number]
            times.append(start + video.case.scores.seconds_at(video.starts))
            start += float(video.case.scores.seconds_at(np.array([video.case.scores.covered]))[0])
        joined = np.concatenate(times)
        joined += 2 * PAUSE_SECONDS * np.searchsorted(self._breaks, np.arange(len(joined)), "right")
        return np.insert(joined, self._breaks, joined[self._breaks - 1])

    @cached_property
    def _breaks(self) -> np.ndarray:
        """How many steps lie before each gap in a video, and before the end of each recording."""
        breaks, steps = [], 0
        for numbers in self._recordings:
            for video in (self.videos[number] for number in numbers):
                if gaps := self._rows.get(video.case.name, {}).get("gaps"):
                    times = video.case.scores.seconds_at(video.starts)
                    stretches = unbroken(times, np.array([(gap["start"], gap["end"]) for gap in gaps]))
                    breaks += [steps + stretch.stop for stretch in stretches[:-1]]
                steps += len(video.starts)
            breaks.append(steps)
        return np.array(breaks)
