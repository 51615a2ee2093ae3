"""Score a video in this process, with no Ray and no run folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dualvad_ray.config import Settings, load_settings
from dualvad_ray.core.clips import Clip, ClipGrid
from dualvad_ray.core.ordinal import severity_profile
from dualvad_ray.core.sampling import make_plan, whole_video_clip
from dualvad_ray.errors import InputError
from dualvad_ray.io.readers import open_video
from dualvad_ray.io.storage import Location, Where
from dualvad_ray.io.tables import clip_scores, preferences
from dualvad_ray.io.video import Video
from dualvad_ray.models.features import FeatureCache
from dualvad_ray.probing.prober import ClipProber, Progress
from dualvad_ray.probing.results import Result, Sampled, make_result
from dualvad_ray.probing.segment_scorers import SCORERS, Request, fill_repeats
from dualvad_ray.probing.segmentation import Scanner, join_scans, scan_stretches
from dualvad_ray.probing.weights import identify, with_absolute_paths

if TYPE_CHECKING:
    from torch import Tensor

    from dualvad_ray.models.families import Family
    from dualvad_ray.models.families.base import Key

# Frames whose features wait between the coarse and the fine pass. Past this they are encoded again.
KEPT_FEATURES = 512


@dataclass(frozen=True)
class ClipResult:
    score: float
    thresholds: tuple[float, ...]
    profile: list[float]  # the preference for "at least this severe", made non-increasing


class Scorer:
    """A loaded model that gives the same scores as the job. Threads may share one."""

    def __init__(self, settings: Settings | None = None, family: "Family | None" = None) -> None:
        self.settings = with_absolute_paths(settings or load_settings())
        self.identities = {} if family else identify(self.settings)
        self.prober = ClipProber(self.settings, family)
        self.frames_encoded = 0
        if self.settings.segments.enabled:
            self._scanner = Scanner(self.settings)
            self._segment_scorer = SCORERS[self.settings.segments.scorer](self.settings)

    def score(self, path: Where, progress: Progress = lambda clips: None) -> Result:
        """Score a video file. `progress` is told each number of clips just probed."""
        location = Location.of(path)
        return self.score_video(open_video(location, self.settings.video), location.name, progress)

    def score_video(self, video: Video, name: str, progress: Progress = lambda clips: None) -> Result:
        if self.settings.segments.enabled:
            clips, sampled = self._sample(video, name, progress)
        else:
            grid = ClipGrid(video.index.times, video.index.duration, self.settings.clips)
            every_clip = [grid.clip(centre) for centre in grid.centres]
            clips, sampled = self._probe(video, name, every_clip, FeatureCache(), progress), None
        return make_result(name, video.index, video.damage, clips, sampled, self.settings)

    def score_clip(self, frames: Sequence[np.ndarray], times: Sequence[float] | None = None) -> ClipResult:
        """Score one clip of RGB frames, each (height, width, 3) bytes, by default `clips.fps` apart."""
        if not len(frames) or (times is not None and len(times) != len(frames)):
            raise InputError("a clip needs at least one frame, and a time for each if any are given")
        times = [at / self.settings.clips.fps for at in range(len(frames))] if times is None else times
        row, probe = self.prober.probe_frames(frames, times), self.settings.probe
        score = float(clip_scores(row, probe)[0])
        if probe.scorer != "ordinal":
            return ClipResult(score, (), [])
        return ClipResult(score, probe.thresholds, severity_profile(preferences(row, probe))[0].tolist())

    def _sample(self, video: Video, name: str, progress: Progress) -> tuple[pa.Table, Sampled]:
        """Segment, score the segments, allocate, probe."""
        kept: dict[Key, Tensor] = {}
        tables = []

        def keep(key: "Key", features: "Tensor") -> None:
            if len(kept) < KEPT_FEATURES:
                kept[key] = features

        def probe(clips: list[Clip]) -> pa.Table:
            tables.append(self._probe(video, name, clips, FeatureCache(kept.get, keep), progress))
            return tables[-1]

        scans = (
            self._scanner.scan(video, stretch)
            for stretch in scan_stretches(video.index.frames, self.settings)
        )
        found = join_scans(scans, video.index, self.settings)
        scores = fill_repeats(
            self._segment_scorer(Request(video, name, found, range(len(found.segments)), probe))
        )
        grid = found.grid(video.index, self.settings)
        already_probed = {c for table in tables for c in table["frame"].to_pylist()}
        plan = make_plan(
            grid, found.segments.tolist(), found.originals, scores, already_probed, self.settings.allocation
        )
        probe([grid.clip(centre) for centre in plan.centres])
        clips = pa.concat_tables(tables)
        return clips, Sampled(
            found, scores, plan, probe([whole_video_clip(grid, plan)]) if plan.whole_video else None
        )

    def _probe(
        self, video: Video, name: str, clips: list[Clip], cache: FeatureCache, progress: Progress
    ) -> pa.Table:
        table = self.prober.probe(video, name, clips, cache, progress)
        self.frames_encoded += cache.encoded
        return table
