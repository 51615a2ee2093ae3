"""The stages that probe a video's clips: all of them, or those that allocation chose."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dualvad_ray.pipeline.stage import IndexStage, Unit, VideoWork
from dualvad_ray.probe.allocation import ALLOCATION, AllocationStage
from dualvad_ray.probe.sampling import whole_video_clip
from dualvad_ray.scan.screen import read_findings
from dualvad_ray.segments.stages import SEGMENTATION
from dualvad_ray.store.outputs import Output
from dualvad_ray.video.clips import Clip, ClipGrid, step_frames
from dualvad_ray.vlm.stage import PROBED_CLIPS, ProbeStage

CLIPS = Output("clips-{:05}.parquet", PROBED_CLIPS)
WHOLE_VIDEO = Output("whole.parquet", PROBED_CLIPS)


class DenseProbeStage(ProbeStage):
    """Up to `job.unit_clips` clips in, their likelihoods out."""

    pool = "probe"
    reads = (IndexStage, AllocationStage)
    writes = CLIPS

    def units(self, work: VideoWork) -> Sequence[Unit]:
        return range(math.ceil(len(self._centres(work)) / self.settings.job.unit_clips))

    def clips(self, work: VideoWork, units: Sequence[Unit]) -> int:
        centres = self._centres(work)
        return sum(len(self._share(centres, unit)) for unit in units)

    def clips_of(self, work: VideoWork, unit: Unit) -> Sequence[Clip]:
        if self.settings.segments.enabled:
            grid = work.outputs.read(SEGMENTATION).grid(work.index, self.settings)
        else:
            grid = ClipGrid(work.index, self.settings.clips)
        clips = [grid.clip(centre) for centre in self._share(self._centres(work), unit)]
        if not self.settings.scans:
            return clips
        findings, _ = read_findings(work, self.settings)
        return [replace(clip, incidents=findings.likeliest(grid.step_of(clip.centre))) for clip in clips]

    def _centres(self, work: VideoWork) -> Sequence[int]:
        if self.settings.segments.enabled:
            return work.outputs.read(ALLOCATION).plan.centres
        return step_frames(work.index, self.settings.clips).tolist()

    def _share(self, centres: Sequence[int], unit: Unit) -> Sequence[int]:
        size = self.settings.job.unit_clips
        return centres[unit * size : (unit + 1) * size]


class WholeVideoStage(ProbeStage):
    """The frames that allocation chose from a whole video in, their likelihoods as one input out."""

    pool = "probe"
    reads = (AllocationStage,)
    writes = WHOLE_VIDEO

    @property
    def applies(self) -> bool:
        settings = self.settings
        return settings.segments.enabled and settings.allocation.video_frames > 0 and not settings.scans

    @property
    def shows_progress(self) -> bool:
        return False

    def clips_of(self, work: VideoWork, unit: Unit) -> Sequence[Clip]:
        grid = work.outputs.read(SEGMENTATION).grid(work.index, self.settings)
        return [whole_video_clip(grid, work.outputs.read(ALLOCATION).plan)]
