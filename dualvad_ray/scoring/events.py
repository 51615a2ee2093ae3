"""Smooth a recording's scores and find its events, across the cuts between its files but never a gap."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from dualvad_ray.scan.tampering import FINDINGS, Faults
from dualvad_ray.scoring.judgements import judged, judgement_of
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.scoring.results import Result
from dualvad_ray.store.tables import TAMPERING, Event, time_of_day
from dualvad_ray.timeline.events import EventSpan, peaks, second_incidents, split_by_kind
from dualvad_ray.timeline.scores import smooth, smooth_by_time, smoothing_reach
from dualvad_ray.video.timing import unbroken


def offsets_of(files: Sequence[Result]) -> np.ndarray:
    """Return the second of the recording at which each file starts, and then that at which the last ends."""
    return np.cumsum([0, *(file.span for file in files)])


def with_events(files: Sequence[Result]) -> list[Result]:
    """Complete the results of files that follow each other. An event belongs to the file it starts in."""
    recording, found = _Recording(files), defaultdict(list)
    scores = np.empty_like(recording.raw)
    for steps in unbroken(recording.times, recording.gaps):
        stretch = _Stretch(recording, slice(steps.start, steps.stop))
        scores[stretch.steps] = stretch.line
        for file, event in (*stretch.incidents(), *stretch.tampering()):
            found[file].append(event)
    lines = np.split(scores, np.flatnonzero(np.diff(recording.file_of)) + 1)
    return [
        replace(
            file,
            timeline=file.timeline.set_column(4, "score", [line]),
            found=tuple(sorted(found[number], key=itemgetter("start"))),
            findings=None,
        )
        for number, (file, line) in enumerate(zip(files, lines, strict=True))
    ]


class _Recording:
    """The steps of some files, laid end to end."""

    def __init__(self, files: Sequence[Result]) -> None:
        self.files, self.offsets = files, offsets_of(files)
        self.first_frames = np.cumsum([0, *(file.frames for file in files)])
        self.file_of = np.repeat(np.arange(len(files)), [len(file.timeline) for file in files])
        self.raw, frames, times = (
            np.concatenate([file.timeline[column].to_numpy() for file in files])
            for column in ("raw", "frame", "time")
        )
        self.frames, self.times = frames + self.first_frames[self.file_of], times + self.offsets[self.file_of]
        placed = list(zip(files, self.offsets, strict=False))
        self.gaps = np.reshape(
            [(g["start"] + at, g["end"] + at) for file, at in placed for g in file.gaps], (-1, 2)
        )
        self.descriptions = [
            (at + peak, text) for file, at in placed for peak, text in reversed(file.descriptions) if text
        ]
        self.findings = [file.findings for file in files if file.findings]  # of all files, in a scan

    @cached_property
    def family_scores(self) -> np.ndarray:
        return np.concatenate([each.family_scores for each in self.findings])

    @cached_property
    def faults(self) -> Faults:
        return Faults(*map(np.concatenate, zip(*(each.faults for each in self.findings), strict=True)))

    def describe(self, step: int, family: int | None) -> dict[str, Any]:
        if not self.findings:
            return {}
        file = self.file_of[step]
        return self.findings[file].describe(step - int(self.file_of.searchsorted(file)), family)


class _Stretch:
    """The steps of a recording from one gap to the next. Its events come with the numbers of their files."""

    def __init__(self, recording: _Recording, steps: slice) -> None:
        self.recording, self.steps, self.settings = recording, steps, recording.files[0].settings
        self.times, self.file_of = recording.times[steps], recording.file_of[steps]
        later_gaps = recording.gaps[recording.gaps[:, 0] > self.times[-1], 0]
        self.bounds = np.append(self.times, later_gaps.min(initial=recording.offsets[-1]))
        self.line = self._smoothed(recording.raw[steps])

    def incidents(self) -> Iterator[tuple[int, Event]]:
        line, times, threshold = self.line, self.times, self.settings.events.threshold
        spans = (
            peaks(line, times)
            if threshold is None
            else method_for(self.settings).alarms(line, times, threshold)
        )
        if threshold and spans and self.recording.findings:
            raw = self.recording.family_scores[self.steps]
            kinds, by_family = raw.argmax(axis=1), np.column_stack([self._smoothed(each) for each in raw.T])
            spans = [each for span in spans for each in split_by_kind(span, line, times, kinds, threshold)]
            for span, family in second_incidents(spans, by_family, times, threshold):
                yield self._incident(span, by_family[span.peak, family], family)
        for span in spans:
            yield self._incident(span, line[span.peak])

    def tampering(self) -> Iterator[tuple[int, Event]]:
        if not (self.recording.findings and self.settings.raises_alarms):
            return
        faults = Faults(*(column[self.steps] for column in self.recording.faults))
        for start, end, kind in faults.events(self.times, self.recording.findings[0].findings.step_seconds):
            peak = start + int(np.argmax(faults.kind[start:end] == kind))
            file, event = self._row(EventSpan(start, end, peak, end), 1.0)
            label, reason = FINDINGS[kind]
            yield file, event | {"kind": TAMPERING, "label": label, "reason": reason}

    def _smoothed(self, raw: np.ndarray) -> np.ndarray:
        sigma, clips = self.settings.timeline.sigma, self.settings.clips
        return smooth_by_time(raw, self.times, sigma) if clips.by_time else smooth(raw, sigma, clips.stride)

    def _incident(self, span: EventSpan, score: float, family: int | None = None) -> tuple[int, Event]:
        recording, (file, event) = self.recording, self._row(span, score)
        start, end, peak = self.bounds[list(span[:3])]
        event["description"] = next((text for at, text in recording.descriptions if start <= at < end), None)
        event |= recording.describe(self.steps.start + span.peak, family)
        at_peak = self.file_of[span.peak]
        judgement = judgement_of(
            recording.files[at_peak].judgements, peak - recording.offsets[at_peak], end - start, self.settings
        )
        return file, judged(event, judgement, self.settings)

    def _row(self, span: EventSpan, score: float) -> tuple[int, Event]:
        recording, settings = self.recording, self.settings
        (file, last), (start, end, peak) = (
            self.file_of[[span.start, span.end - 1]],
            self.bounds[list(span[:3])],
        )
        offset = recording.offsets[file]
        settled = len(self.times) - smoothing_reach(settings.timeline.sigma, settings.clips.stride)
        return file, {
            "start": start - offset,
            "end": end - offset,
            "peak_time": peak - offset,
            "peak_score": score,
            "peak_frame": recording.frames[self.steps][span.peak] - recording.first_frames[file],
            "kind": "alarm" if settings.raises_alarms else "peak",
            # Files never meet exactly, so each end goes by the clock of its own file.
            "start_time": time_of_day(recording.files[file].unix_start, start - offset),
            "end_time": time_of_day(recording.files[last].unix_start, end - recording.offsets[last]),
            "open": self.steps.stop == len(recording.times) and span.rests_on >= settled,
        }
