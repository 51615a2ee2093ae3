"""Smooth a recording's scores and find its events, across the cuts between its files but never a gap."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dualvad_ray.scoring.judgements import judged, judgement_of
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.scoring.results import Result
from dualvad_ray.store.tables import time_of_day
from dualvad_ray.timeline.events import peaks, split_by_kind
from dualvad_ray.timeline.scores import smooth, smooth_by_time, smoothing_reach
from dualvad_ray.video.timing import unbroken


def offsets_of(files: Sequence[Result]) -> np.ndarray:
    """Return the second of the recording at which each file starts, and then that at which the last ends."""
    return np.cumsum([0, *(file.span for file in files)])


def with_events(files: Sequence[Result]) -> list[Result]:
    """Complete the results of files that follow each other. An event belongs to the file it starts in."""
    settings, offsets = files[0].settings, offsets_of(files)
    first_frames = np.cumsum([0, *(file.frames for file in files)])
    file_of = np.repeat(np.arange(len(files)), [len(file.timeline) for file in files])
    raw, frames, times = (
        np.concatenate([file.timeline[column].to_numpy() for file in files])
        for column in ("raw", "frame", "time")
    )
    frames, times = frames + first_frames[file_of], times + offsets[file_of]
    gaps = np.reshape(
        [
            (gap["start"] + at, gap["end"] + at)
            for file, at in zip(files, offsets, strict=False)
            for gap in file.gaps
        ],
        (-1, 2),
    )
    described = [
        (offset + at, text)
        for file, offset in zip(files, offsets, strict=False)
        for at, text in reversed(file.descriptions)
        if text
    ]
    method, threshold = method_for(settings), settings.events.threshold
    sigma, stride = settings.timeline.sigma, settings.clips.stride
    families = [file.families for file in files if file.families is not None]
    scores, found = np.empty_like(raw), defaultdict(list)
    for steps in unbroken(times, gaps):
        part, is_last = slice(steps.start, steps.stop), steps.stop == len(times)
        line = scores[part] = (
            smooth_by_time(raw[part], times[part], sigma)
            if settings.clips.by_time
            else smooth(raw[part], sigma, stride)
        )
        bounds = np.append(times[part], gaps[gaps[:, 0] > times[part][-1], 0].min(initial=offsets[-1]))
        settled = len(line) - smoothing_reach(sigma, stride)
        spans = peaks(line, times[part]) if threshold is None else method.alarms(line, times[part], threshold)
        if threshold and families:
            kinds = np.concatenate(families)[part]
            spans = [
                each for span in spans for each in split_by_kind(span, line, times[part], kinds, threshold)
            ]
        for event in spans:
            file, at_peak, last = file_of[part][[event.start, event.peak, event.end - 1]]
            explain, peak_step = (
                files[at_peak].explain,
                steps.start + event.peak - file_of.searchsorted(at_peak),
            )
            found[file].append(
                {
                    "start": bounds[event.start] - offsets[file],
                    "end": bounds[event.end] - offsets[file],
                    "peak_time": bounds[event.peak] - offsets[file],
                    "peak_score": line[event.peak],
                    "peak_frame": frames[part][event.peak] - first_frames[file],
                    "kind": "alarm" if settings.raises_alarms else "peak",
                    # Files never meet exactly, so each end goes by the clock of its own file.
                    "start_time": time_of_day(files[file].unix_start, bounds[event.start] - offsets[file]),
                    "end_time": time_of_day(files[last].unix_start, bounds[event.end] - offsets[last]),
                    "open": is_last and event.rests_on >= settled,
                    "description": next(
                        (text for at, text in described if bounds[event.start] <= at < bounds[event.end]),
                        None,
                    ),
                    **(explain(peak_step) if explain else {}),
                }
            )
            judgement = judgement_of(
                files[at_peak].judgements,
                bounds[event.peak] - offsets[at_peak],
                bounds[event.end] - bounds[event.start],
                settings,
            )
            found[file][-1] = judged(found[file][-1], judgement, settings)
    lines = np.split(scores, np.flatnonzero(np.diff(file_of)) + 1)
    return [
        replace(
            file,
            timeline=file.timeline.set_column(4, "score", [line]),
            found=tuple(found[number]),
            explain=None,
            families=None,
        )
        for number, (file, line) in enumerate(zip(files, lines, strict=True))
    ]
