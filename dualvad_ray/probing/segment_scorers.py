"""Ways to give each segment the score that allocation goes by."""

import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pyarrow as pa

from dualvad_ray.config import Settings
from dualvad_ray.core.clips import nearest
from dualvad_ray.io.readers import ahead
from dualvad_ray.io.segment_table import SegmentTable
from dualvad_ray.io.tables import clip_scores
from dualvad_ray.io.video import Video
from dualvad_ray.models.identity import weights_file
from dualvad_ray.probing.segmentation import Segmentation

if TYPE_CHECKING:
    from dualvad_ray.core.clips import Clip

X3D_CLIP_SECONDS, X3D_CLIP_FRAMES = 80 / 30, 16


@dataclass(frozen=True)
class Request:
    """Some segments of one video."""

    video: Video
    name: str
    segmentation: Segmentation
    which: range
    probe: Callable[[list["Clip"]], pa.Table]  # The caller keeps these clips, so they are not probed again.

    @property
    def segments(self) -> np.ndarray:
        return self.segmentation.segments[self.which.start : self.which.stop]


class SegmentScorer(Protocol):
    def __call__(self, request: Request) -> list[float | None]:
        """Return a score for each segment, or None for one that is the same as the segment before."""


class CoarseProbe:
    """The ordinal probe of the clip at each segment's middle."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __call__(self, request: Request) -> list[float | None]:
        coarse = request.segmentation.coarse
        grid = request.segmentation.grid(request.video.index, self.settings)
        new = [at for at in request.which if at == 0 or coarse[at] != coarse[at - 1]]
        if not new:
            return [None] * len(request.which)
        clips = request.probe([grid.clip(int(coarse[at])) for at in new])
        # Always at temperature 1, so that probe.temperature can change without changing what is probed.
        scores = clip_scores(clips, self.settings.replace("probe", temperature=1.0).probe)
        by_segment = dict(zip(new, scores.tolist(), strict=True))
        return [by_segment.get(at) for at in request.which]


class SteadScorer:
    def __init__(self, settings: Settings) -> None:
        from dualvad_ray.models.stead import Stead

        head, x3d = settings.segments.stead_weights, settings.segments.x3d_weights
        self.model = Stead(weights_file(str(head)), weights_file(x3d) if x3d else None, settings.model.device)

    def __call__(self, request: Request) -> list[float | None]:
        segments = [self._clips(request.video.index.times, start, end) for start, end in request.segments]
        frames = request.video.read(np.concatenate(segments).ravel().tolist())
        with contextlib.closing(ahead(frames, X3D_CLIP_FRAMES)) as pixels:
            return [
                self.model.score(
                    [self.model.features(list(itertools.islice(pixels, len(clip)))) for clip in clips]
                )
                for clips in segments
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


class TableScorer:
    def __init__(self, settings: Settings) -> None:
        self.table = SegmentTable(str(settings.segments.table))

    def __call__(self, request: Request) -> list[float | None]:
        return list(self.table.scores(request.name, request.segments))


class NoScorer:
    """Every segment is equally likely."""

    def __init__(self, settings: Settings) -> None:
        pass

    def __call__(self, request: Request) -> list[float | None]:
        return [0.0] * len(request.which)


SCORERS: dict[str, Callable[[Settings], SegmentScorer]] = {
    "probe": CoarseProbe,
    "stead": SteadScorer,
    "table": TableScorer,
    "none": NoScorer,
}


def fill_repeats(scores: list[float | None]) -> np.ndarray:
    filled: list[float] = []
    for score in scores:
        filled.append(filled[-1] if score is None else score)
    return np.array(filled)
