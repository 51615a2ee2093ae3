"""Which frames the teacher is shown: segments are labelled, then sampled as DUAL-VAD does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.config.schema import Benchmark
from dualvad_ray.errors import SettingsError
from dualvad_ray.scan.head import likeliest_incident
from dualvad_ray.segments.allocation import video_level_frames
from dualvad_ray.video.clips import spread

STEAD_THRESHOLD, SCREEN_THRESHOLD = 0.5, 0.5
ABNORMAL_FRAMES, NORMAL_FRAMES = 3, 1


@dataclass(frozen=True)
class Labels:
    """One video's segments."""

    segments: np.ndarray  # (segments, 2): first frame, exclusive end
    scores: np.ndarray
    abnormal: np.ndarray
    known: bool  # from annotations, not from a scorer
    category: str | None = None
    # A scorer has placed the known incident. The other segments may hold more of it, so they have no label.
    is_placed_by_scorer: bool = False

    @property
    def is_annotated(self) -> bool:
        """Whether annotations, and no scorer, say which segments are abnormal."""
        return self.known and not self.is_placed_by_scorer

    def labelled(self) -> Iterator[tuple[int, int, float, bool]]:
        """Yield the start, the end and the score of each segment that has a label, and that label."""
        for (start, end), score, abnormal in zip(
            self.segments.tolist(), self.scores.tolist(), self.abnormal.tolist(), strict=True
        ):
            if abnormal or not self.is_placed_by_scorer:
                yield start, end, score, abnormal


@dataclass(frozen=True)
class Sample:
    """One input for the teacher."""

    benchmark: Benchmark
    frames: tuple[int, ...]
    abnormal: bool
    known: bool
    category: str | None
    context: str | None = None


def from_annotations(segments: np.ndarray, events: Sequence[tuple[int, int]], category: str | None) -> Labels:
    """Cut the segments again where events start and end, so that each is wholly one or the other."""
    edges = sorted({*segments.ravel().tolist(), *(edge for event in events for edge in event)})
    parts = np.array(list(pairwise(edges)))
    abnormal = np.array([any(start <= first < end for start, end in events) for first, _ in parts])
    return Labels(parts, abnormal.astype(float), abnormal, True, category)


def from_class(segments: np.ndarray, scores: np.ndarray, category: str | None) -> Labels:
    """Take the highest-scoring segments for the incident of a video that has only a class."""
    abnormal = np.isin(np.arange(len(scores)), likeliest_incident(scores))
    return Labels(segments, scores, abnormal, True, category, is_placed_by_scorer=True)


def abnormal_threshold(scores: Sequence[np.ndarray], settings: Settings) -> tuple[float | None, str]:
    """Return the score from which a segment is abnormal, and where it comes from."""
    if settings.qa.abnormal_threshold is not None:
        return settings.qa.abnormal_threshold, "qa.abnormal_threshold"
    if settings.segments.scorer == "stead":
        return STEAD_THRESHOLD, "STEAD's own"
    if settings.screens:
        if settings.scans and settings.events.threshold:
            return settings.events.threshold, "events.threshold"
        return SCREEN_THRESHOLD, "the screen's own"
    if settings.segments.scorer == "probe" and settings.events.threshold is not None:
        if settings.probe.temperature != 1:
            raise SettingsError(
                "segments are scored at probe.temperature 1: calibrate at that, or set qa.abnormal_threshold"
            )
        return settings.events.threshold, "events.threshold"
    if not scores:
        return None, "annotations"
    # Strictly above the quantile, so that footage with one score throughout has no abnormal segment.
    level = np.quantile(np.concatenate(scores), 1 - settings.qa.abnormal_share, method="lower")
    return float(np.nextafter(level, np.inf)), "qa.abnormal_share"


def samples_of(labels: Labels, settings: Settings) -> Iterator[Sample]:
    """Yield the frames of a video that the image and the video benchmark ask about."""

    def sample(benchmark: Benchmark, frames: list[int], abnormal: bool, context: str | None = None) -> Sample:
        category = labels.category if abnormal else None
        return Sample(benchmark, tuple(frames), abnormal, labels.known, category, context)

    if "image" in settings.qa.benchmarks:
        for start, end, _, abnormal in labels.labelled():
            count = ABNORMAL_FRAMES if abnormal else NORMAL_FRAMES
            for frame in (start + spread(count, end - start)).tolist():
                yield sample("image", [frame], abnormal)
    if "video" in settings.qa.benchmarks:
        frames = video_level_frames(labels.segments, labels.scores, settings.allocation)
        flags = labels.abnormal[np.searchsorted(labels.segments[:, 1], frames, side="right")]
        yield sample("video", frames, bool(labels.abnormal.any()), _context(flags, labels))


def _context(flags: np.ndarray, labels: Labels) -> str:
    """Return the hint that tells the teacher which of a sample's frames are abnormal."""
    source = "Annotations mark" if labels.is_annotated else "An anomaly scorer marks"
    if flags.any():
        places = ", ".join(map(str, np.flatnonzero(flags) + 1))
        return f"{source} these of the {len(flags)} frames as abnormal: {places}."
    if labels.abnormal.any():
        return f"{source} a part of this video as abnormal, between the frames shown."
    return f"{source} no part of this video as abnormal."
