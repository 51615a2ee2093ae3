"""Smooth a recording's scores and find its events, across the cuts between its files but never a gap."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from dualvad_ray.cameras.rules import in_force
from dualvad_ray.config.rules import EVERYTHING, Rule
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
    recording, found = Recording(files), defaultdict(list)
    raw, scores = np.zeros_like(recording.times), np.zeros_like(recording.times)
    for stretch in recording.stretches():
        lines = [stretch.line_of(rule) for rule in recording.rules]
        nothing = np.zeros_like(stretch.times)  # No rule may cover this camera.
        highest = Line(
            EVERYTHING,
            np.max([nothing, *(line.raw for line in lines)], axis=0),
            np.max([nothing, *(line.scores for line in lines)], axis=0),
        )
        raw[stretch.steps], scores[stretch.steps] = highest.raw, highest.scores
        # Candidates are ranked whichever rule they are for.
        events = (
            map(stretch.alarms, lines) if files[0].settings.raises_alarms else [stretch.peaks(highest, lines)]
        )
        for file, event in itertools.chain(*events, stretch.tampering()):
            found[file].append(event)
    cuts = np.flatnonzero(np.diff(recording.file_of)) + 1
    return [
        replace(
            file,
            timeline=file.timeline.set_column(3, "raw", [own_raw]).set_column(4, "score", [own]),
            found=tuple(sorted(found[number], key=itemgetter("start"))),
            scan=None,
        )
        for number, (file, own_raw, own) in enumerate(
            zip(files, np.split(raw, cuts), np.split(scores, cuts), strict=True)
        )
    ]


class Line(NamedTuple):
    """The scores of some steps under one rule. Outside its hours they are 0."""

    rule: Rule
    raw: np.ndarray
    scores: np.ndarray


class Recording:
    """The steps of some files, laid end to end."""

    def __init__(self, files: Sequence[Result]) -> None:
        self.files, self.offsets, self.settings = files, offsets_of(files), files[0].settings
        self.first_frames = np.cumsum([0, *(file.frames for file in files)])
        self.file_of = np.repeat(np.arange(len(files)), [len(file.timeline) for file in files])
        self.raw, frames, times = (
            np.concatenate([file.timeline[column].to_numpy() for file in files])
            for column in ("raw", "frame", "time")
        )
        self.frames, self.times = frames + self.first_frames[self.file_of], times + self.offsets[self.file_of]
        placed = list(zip(files, self.offsets, strict=False))
        self.gaps = np.reshape(
            [(gap["start"] + at, gap["end"] + at) for file, at in placed for gap in file.gaps], (-1, 2)
        )
        self.descriptions = [
            (at + peak, text) for file, at in placed for peak, text in reversed(file.descriptions) if text
        ]
        self.scans = [file.scan for file in files if file.scan]  # of all files, or of none
        # A rule that names a path may fit only some of a camera's files.
        self.rules = list({rule.name: rule for file in files for rule in file.rules}.values())
        self.by_kind = functools.cache(self._by_kind)

    def stretches(self) -> list["Stretch"]:
        return [Stretch(self, slice(steps.start, steps.stop)) for steps in unbroken(self.times, self.gaps)]

    def describe(self, rule: Rule, step: int, kind: int | None) -> tuple[dict[str, Any], int]:
        """Return a peak's label, reason and region, and by how many steps it must move to show that."""
        if not self.scans or rule.name not in (scan := self.scans[file := self.file_of[step]]).by_rule:
            return {}, 0
        findings, own = (
            scan.by_rule[rule.name],
            scan.steps.start + step - int(self.file_of.searchsorted(file)),
        )
        return findings.describe(own, kind), findings.steps_to_its_picture(own, kind)

    def _by_kind(self, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
        """Return the unsmoothed (steps, kinds) scores, and whether the rule holds at each step."""
        if not self.scans:
            return self.raw[:, None], np.ones(len(self.raw), bool)
        own = {
            at: s.by_rule[rule.name].scores[s.steps]
            for at, s in enumerate(self.scans)
            if rule.name in s.by_rule
        }
        scores, holds = (
            np.zeros((len(self.raw), next(iter(own.values())).shape[1])),
            np.zeros(len(self.raw), bool),
        )
        for at, values in own.items():
            file, steps = self.files[at], slice(*self.file_of.searchsorted([at, at + 1]))
            scores[steps] = values
            holds[steps] = in_force(rule, file.unix_start, file.timeline["time"].to_numpy(), self.settings)
        return scores, holds


class Stretch:
    """The steps of a recording from one gap to the next. Its events come with the numbers of their files."""

    def __init__(self, recording: Recording, steps: slice) -> None:
        self.recording, self.steps, self.settings = recording, steps, recording.settings
        self.times, self.file_of = recording.times[steps], recording.file_of[steps]
        later_gaps = recording.gaps[recording.gaps[:, 0] > self.times[-1], 0]
        self.bounds = np.append(self.times, later_gaps.min(initial=recording.offsets[-1]))

    def line_of(self, rule: Rule) -> Line:
        by_kind, holds = (each[self.steps] for each in self.recording.by_kind(rule))
        raw = by_kind.max(axis=1)
        return Line(rule, raw * holds, self._smoothed(raw) * holds)

    def alarms(self, line: Line) -> Iterator[tuple[int, Event]]:
        rule = line.rule
        spans = method_for(self.settings).alarms(line.scores, self.times, rule.threshold or 0)
        if spans and self.recording.scans:
            found = self._told_apart(spans, line)
        else:
            found = [(span, line.scores[span.peak], None) for span in spans]
        for span, score, kind in found:
            if self.bounds[span.end] - self.bounds[span.start] >= rule.min_seconds:
                yield self._incident(rule, span, score, kind)

    def _told_apart(self, alarms: list[EventSpan], line: Line) -> list[tuple[EventSpan, float, int | None]]:
        """Return the incidents in some alarms, each with its score and, if it has a neighbour, its kind."""
        raw, holds = (each[self.steps] for each in self.recording.by_kind(line.rule))
        kinds, by_kind = raw.argmax(axis=1), np.column_stack([self._smoothed(each) * holds for each in raw.T])
        threshold, found = line.rule.threshold or 0, list[tuple[EventSpan, float, int | None]]()
        for alarm in alarms:
            for part in (parts := split_by_kind(alarm, line.scores, self.times, kinds, threshold)):
                # A part often peaks right beside its neighbour, which must not give it its label.
                alarming = part.start + np.flatnonzero(line.scores[part.start : part.end] >= threshold)
                kind = int(np.bincount(kinds[alarming]).argmax()) if len(parts) > 1 else None
                found.append((part, line.scores[part.peak], kind))
        second = second_incidents([span for span, _, _ in found], by_kind, self.times, threshold)
        return found + [(span, by_kind[span.peak, kind], kind) for span, kind in second]

    def peaks(self, highest: Line, lines: Sequence[Line]) -> Iterator[tuple[int, Event]]:
        threshold, scores = self.settings.events.threshold, highest.scores
        spans = (
            peaks(scores, self.times)
            if threshold is None
            else method_for(self.settings).alarms(scores, self.times, 0)
        )
        for span in spans if lines else ():
            yield self._incident(
                max(lines, key=lambda line: line.scores[span.peak]).rule, span, scores[span.peak]
            )

    def tampering(self) -> Iterator[tuple[int, Event]]:
        if not ((scans := self.recording.scans) and self.settings.raises_alarms):
            return
        faults = Faults(
            *(np.concatenate(column)[self.steps] for column in zip(*(s.faults for s in scans), strict=True))
        )
        for start, end, kind in faults.events(self.times, scans[0].findings.step_seconds):
            peak = start + int(np.argmax(faults.kind[start:end] == kind))
            file, event = self._row(EventSpan(start, end, peak, end), 1.0)
            label, reason = FINDINGS[kind]
            yield file, event | {"kind": TAMPERING, "label": label, "reason": reason}

    def _smoothed(self, raw: np.ndarray) -> np.ndarray:
        sigma, clips = self.settings.timeline.sigma, self.settings.clips
        return smooth_by_time(raw, self.times, sigma) if clips.by_time else smooth(raw, sigma, clips.stride)

    def _incident(
        self, rule: Rule, span: EventSpan, score: float, kind: int | None = None
    ) -> tuple[int, Event]:
        described, shift = self.recording.describe(rule, self.steps.start + span.peak, kind)
        span = span._replace(peak=min(max(span.peak + shift, span.start), span.end - 1))
        recording, (file, event) = self.recording, self._row(span, score)
        start, end, peak = self.bounds[list(span[:3])]
        event["description"] = next((text for at, text in recording.descriptions if start <= at < end), None)
        event |= {"rule": rule.name or None} | described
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
