"""The stage that probes one clip of each segment, for `segments.scorer=probe`."""

import math
from collections.abc import Sequence

from dualvad_ray.config import Settings
from dualvad_ray.pipeline.clip_stage import PROBED_CLIPS, ClipStage
from dualvad_ray.pipeline.stage import Unit, VideoWork
from dualvad_ray.probe.questions import SeverityQuestions
from dualvad_ray.segments.segmentation import Segmentation
from dualvad_ray.segments.stages import SEGMENTATION
from dualvad_ray.store.outputs import Output
from dualvad_ray.video.clips import Clip

COARSE_CLIPS = Output("coarse-{:05}.parquet", PROBED_CLIPS)
COARSE_CLIP_COST = 4  # Coarse clips share few frames, so each costs about as much as four dense ones.


def segment_units(segmentation: Segmentation, settings: Settings) -> list[range]:
    """Split a video's segments, by number, into the units in which they are scored."""
    size, segments = math.ceil(settings.job.unit_clips / COARSE_CLIP_COST), range(len(segmentation.segments))
    return [segments[start : start + size] for start in segments[::size]]


def segments_to_probe(segmentation: Segmentation, segments: range) -> list[int]:
    """Leave out each segment that has the coarse clip of the one before it, as in a still scene."""
    return [at for at in segments if at == 0 or segmentation.coarse[at] != segmentation.coarse[at - 1]]


class CoarseProbeStage(ClipStage):
    """Some segments in, the likelihoods of the clip at each one's middle out."""

    pool = "score"
    activity = "scoring segments"
    counts = "clips"
    reads = (SEGMENTATION,)
    depends_on = (*ClipStage.depends_on, "segments.scorer")
    writes = COARSE_CLIPS

    @property
    def applies(self) -> bool:
        return self.settings.segments.enabled and self.settings.segments.scorer == "probe"

    @property
    def questions(self) -> SeverityQuestions:
        return SeverityQuestions(self.settings)

    def units(self, work: VideoWork) -> Sequence[Unit]:
        return [unit for unit, segments in enumerate(self._probed_segments(work)) if segments]

    def clips(self, work: VideoWork, units: Sequence[Unit]) -> int:
        by_unit = self._probed_segments(work)
        return sum(len(by_unit[unit]) for unit in units)

    def clips_of(self, work: VideoWork, unit: Unit) -> Sequence[Clip]:
        segmentation = work.outputs.read(SEGMENTATION)
        grid = segmentation.grid(work.index, self.settings)
        probed = segments_to_probe(segmentation, segment_units(segmentation, self.settings)[unit])
        return [grid.clip(int(segmentation.coarse[at])) for at in probed]

    def _probed_segments(self, work: VideoWork) -> list[list[int]]:
        segmentation = work.outputs.read(SEGMENTATION)
        return [segments_to_probe(segmentation, each) for each in segment_units(segmentation, self.settings)]
