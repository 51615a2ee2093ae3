"""The sources of segment scores that need no probe: STEAD, a user's table, or none at all."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Protocol

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.datasets.segment_table import SegmentTable
from dualvad_ray.models.identity import weights_file
from dualvad_ray.storage import Location
from dualvad_ray.threads import ahead
from dualvad_ray.video.clips import nearest
from dualvad_ray.video.footage import Footage

X3D_CLIP_SECONDS, X3D_CLIP_FRAMES = 80 / 30, 16


class SegmentScoreSource(Protocol):
    """What `segments.scorer` chooses: a way to give each segment the score that allocation goes by."""

    def __call__(self, video: Footage, name: str, segments: np.ndarray) -> list[float]:
        """Return a score for each (first frame, exclusive end) of the video."""


class SteadScores:
    """STEAD's probability that a segment is abnormal, from X3D-L's features of its frames."""

    def __init__(self, settings: Settings) -> None:
        from dualvad_ray.models.stead import Stead

        head, x3d = settings.segments.stead_weights, settings.segments.x3d_weights
        self.model = Stead(weights_file(str(head)), weights_file(x3d) if x3d else None, settings.model.device)

    def __call__(self, video: Footage, name: str, segments: np.ndarray) -> list[float]:
        by_segment = [self._clips(video.index.times, start, end) for start, end in segments]
        frames = video.read(np.concatenate(by_segment).ravel().tolist())
        with contextlib.closing(ahead(frames, X3D_CLIP_FRAMES)) as pixels:
            return [
                self.model.score(
                    [self.model.features(list(itertools.islice(pixels, len(clip)))) for clip in clips]
                )
                for clips in by_segment
            ]

    @staticmethod
    def _clips(times: np.ndarray, start: int, end: int) -> np.ndarray:
        """Return (clips, 16) frame numbers: clips back to back, the last one spread over what is left."""
        times = times[start:end]
        starts = times[0] + X3D_CLIP_SECONDS * np.arange(
            max(round((times[-1] - times[0]) / X3D_CLIP_SECONDS), 1)
        )
        ends = np.append(starts[1:] - np.ptp(times) / len(times), times[-1])
        return start + nearest(times, np.linspace(starts, ends, X3D_CLIP_FRAMES, axis=1))


class TableScores:
    """The scores in the user's `segments.table`."""

    def __init__(self, settings: Settings) -> None:
        self.table = SegmentTable(str(settings.segments.table))

    def __call__(self, video: Footage, name: str, segments: np.ndarray) -> list[float]:
        return self.table.scores(
            name, segments, str(video.source) if isinstance(video.source, Location) else None
        )


class EqualScores:
    """Every segment is equally likely."""

    def __init__(self, settings: Settings) -> None:
        pass

    def __call__(self, video: Footage, name: str, segments: np.ndarray) -> list[float]:
        return [0.0] * len(segments)


SOURCES: dict[str, Callable[[Settings], SegmentScoreSource]] = {
    "stead": SteadScores,
    "table": TableScores,
    "none": EqualScores,
}
