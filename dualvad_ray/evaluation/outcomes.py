"""Which incidents the alarms find, miss or misname, and which alarms are false."""

from functools import cached_property
from typing import Any

import numpy as np

from dualvad_ray.datasets.classes import names_class, names_family
from dualvad_ray.evaluation.alarms import Alarms, EvaluatedFootage
from dualvad_ray.evaluation.measures import NO_LABELS, Measure, Pooled
from dualvad_ray.evaluation.metrics import ratio
from dualvad_ray.video.clips import spread

CURVE_LEVELS = 50


class Incidents:
    """The annotated incidents of some footage, with their frames counted through all of it."""

    def __init__(self, footage: EvaluatedFootage, hours: np.ndarray | None) -> None:
        """`hours` is how much of each video a false alarm could be seen in, if the frame rate is known."""
        self.footage, self.hours = footage, hours
        cases = [video.case for video in footage.videos]
        self.each = [incident for case in cases for incident in case.incidents]
        self.video = np.repeat(np.arange(len(cases)), [len(case.incidents) for case in cases])
        self.is_normal = np.array([not case.incidents for case in cases])  # for each video
        spans = np.array([(start, end) for start, end, _ in self.each], int).reshape(-1, 2)
        self.starts, self.ends = spans.T + footage.first_frames[self.video]

    @cached_property
    def peaks(self) -> list[tuple[int, float]]:
        """The frame of its own video at which each incident scores highest, and that score."""
        found = []
        for incident, number in zip(self.each, self.video.tolist(), strict=True):
            video = self.footage.videos[number]
            first, last = np.searchsorted(video.starts, [incident.start, incident.end - 1], "right") - 1
            peak = first + video.scores[first : last + 1].argmax()
            found.append((max(int(video.starts[peak]), incident.start), float(video.scores[peak])))
        return found

    def curve(self) -> list[dict[str, float | None]]:
        """Return recall and false alarms at the levels at which incidents peak, from the highest down."""
        levels = np.unique([score for _, score in self.peaks])[::-1]
        return [
            {"threshold": float(level), **Outcomes(self, self.footage.alarms_at(level)).totals()}
            for level in levels[spread(CURVE_LEVELS, len(levels))]
        ]


class Outcomes:
    """An incident is found if an alarm overlaps it, and an alarm is false if it overlaps no incident."""

    def __init__(self, incidents: Incidents, alarms: Alarms) -> None:
        self.incidents, self.alarms, self.footage = incidents, alarms, incidents.footage
        # The alarms that overlap an incident are among those from its first to before its stop.
        self._first = np.searchsorted(np.maximum.accumulate(alarms.ends), incidents.starts, "right")
        self._stop = np.searchsorted(alarms.starts, incidents.ends, "left")
        self.is_found = self._first < self._stop
        order = incidents.starts.argsort()
        latest_ends = np.maximum.accumulate(np.append(0, incidents.ends[order]))
        self.is_false = latest_ends[np.searchsorted(incidents.starts[order], alarms.ends)] <= alarms.starts

    def measures(self, pooled: Pooled) -> dict[str, Measure]:
        """Return the measures that count alarms, by the names that `evaluate` gives them."""
        return {name: pooled.share(*counts) for name, counts in self._counts_by_video().items()}

    def totals(self) -> dict[str, float | None]:
        """Return the values of those measures, and the number of false alarms."""
        counts = self._counts_by_video()
        del counts["label_accuracy"], counts["family_accuracy"]
        values = {name: float(ratio(above.sum(), below.sum())) for name, (above, below, _) in counts.items()}
        defined = {name: value if np.isfinite(value) else None for name, value in values.items()}
        return {**defined, "false_alarms": int(self.is_false.sum())}

    def misses(self) -> list[dict[str, Any]]:
        """Describe the incidents that raised no alarm, those that came nearest to one first."""
        missed = (self._describe_incident(at) for at in np.flatnonzero(~self.is_found).tolist())
        return sorted(missed, key=lambda miss: -miss["peak_score"])

    def wrong_labels(self) -> list[dict[str, Any]]:
        """Describe the incidents that were found under another name than their class, highest first."""
        wrong = (at for at, is_right in self._named_rightly.items() if not is_right)
        described = (self._describe_incident(at) | {"label": self._label_of(at)} for at in wrong)
        return sorted(described, key=lambda incident: -incident["peak_score"])

    def false_alarms(self) -> list[dict[str, Any]]:
        """Describe the false alarms, highest first. One that crosses a cut ends past its video's end."""
        alarms, described = self.alarms, []
        for at in sorted(np.flatnonzero(self.is_false).tolist(), key=lambda at: -alarms.scores[at]):
            number = int(self.footage.video_at(alarms.starts[at]))
            frames = np.array([alarms.starts[at], alarms.ends[at], alarms.peaks[at]])
            alarm = self._describe(number, frames - self.footage.first_frames[number], alarms.scores[at])
            event = alarms.events[at] if alarms.events else {}
            described.append(alarm | {"label": event.get("label"), "id": event.get("id")})
        return described

    def by_class(self) -> dict[str, dict[str, int | None]]:
        """Count the incidents of each class, those that were found, and those that were named rightly."""
        categories = np.array([incident.category or "" for incident in self.incidents.each], object)
        places = {
            name: np.flatnonzero(categories == name).tolist() for name in sorted(set(categories) - {""})
        }
        return {
            name: {
                "incidents": len(own),
                "found": int(self.is_found[own].sum()),
                "named_rightly": sum(self._named_rightly.get(at, False) for at in own)
                if self._has_labels
                else None,
            }
            for name, own in places.items()
        }

    def _counts_by_video(self) -> dict[str, tuple[np.ndarray, np.ndarray, str]]:
        """Return each measure's numerator and denominator for every video, and why it may be undefined."""
        incidents, videos = self.incidents, len(self.footage.videos)

        def count(numbers: np.ndarray) -> np.ndarray:
            return np.bincount(numbers, minlength=videos).astype(float)

        false = count(self.footage.video_at(self.alarms.starts[self.is_false]))
        named = incidents.video[list(self._named_rightly)]
        is_right = np.array(list(self._named_rightly.values()), bool)
        hours, no_rate = incidents.hours, "no video is normal"
        if hours is None:
            hours, no_rate = np.full(videos, np.nan), "the frame rate is unknown: give --fps"
        no_labels = "no incident with a class was found" if self._has_labels else NO_LABELS
        return {
            "event_recall": (
                count(incidents.video[self.is_found]),
                count(incidents.video),
                "there are no events",
            ),
            "false_alarms_per_hour": (false, hours, no_rate),
            "normal_videos_with_alarm": (
                incidents.is_normal & (false > 0),
                incidents.is_normal,
                "no video is normal",
            ),
            "label_accuracy": (count(named[is_right]), count(named), no_labels),
            "family_accuracy": (
                count(named[np.array([*map(self._has_right_family, self._named_rightly)], bool)]),
                count(named),
                no_labels,
            ),
        }

    def _has_right_family(self, at: int) -> bool:
        assert self.footage.run
        category = self.incidents.each[at].category or ""
        return names_family(self._label_of(at), category, self.footage.run.settings.screen.incidents)

    @property
    def _has_labels(self) -> bool:
        return self.alarms.events is not None and bool(self.footage.run and self.footage.run.settings.scans)

    @cached_property
    def _named_rightly(self) -> dict[int, bool]:
        """For each found incident that has a class, whether its label is right."""
        return {
            at: names_class(self._label_of(at), incident.category)
            for at, incident in enumerate(self.incidents.each if self._has_labels else ())
            if self.is_found[at] and incident.category
        }

    def _label_of(self, incident: int) -> str:
        """Return the label of the highest of the alarms that overlap an incident."""
        assert self.alarms.events
        first, stop = self._first[incident], self._stop[incident]
        # One may lie within another.
        overlaps = self.alarms.ends[first:stop] > self.incidents.starts[incident]
        return self.alarms.events[first + (self.alarms.scores[first:stop] * overlaps).argmax()]["label"] or ""

    def _describe_incident(self, at: int) -> dict[str, Any]:
        (start, end, category), (peak, score) = self.incidents.each[at], self.incidents.peaks[at]
        return self._describe(self.incidents.video[at], np.array([start, end, peak]), score) | {
            "class": category
        }

    def _describe(self, number: int, frames: np.ndarray, score: float) -> dict[str, Any]:
        """Describe a stretch of a video by its start, end and peak. Only a run knows their seconds."""
        case = self.footage.videos[number].case
        seconds = (
            [None] * 3 if case.scores.times is None else case.scores.seconds_at(frames).round(3).tolist()
        )
        return {
            "video": case.name,
            **dict(zip(("start", "end", "peak_time"), seconds, strict=True)),
            **dict(zip(("start_frame", "end_frame", "peak_frame"), frames.tolist(), strict=True)),
            "peak_score": float(score),
        }
