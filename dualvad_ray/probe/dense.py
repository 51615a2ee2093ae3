"""The stages that probe a video's clips: all of them, or those that allocation chose."""

from collections.abc import Sequence

from dualvad_ray.pipeline.clip_stage import PROBED_CLIPS, ChosenClipsStage, ClipStage
from dualvad_ray.pipeline.stage import Unit, VideoWork
from dualvad_ray.probe.questions import SeverityQuestions
from dualvad_ray.probe.sampling import clips_expected, whole_video_clip
from dualvad_ray.segments.stages import ALLOCATION, SEGMENTATION
from dualvad_ray.store.outputs import INDEX, Output
from dualvad_ray.video.clips import Clip, ClipGrid, step_frames
from dualvad_ray.video.footage import VideoIndex

WHOLE_VIDEO = Output("whole.parquet", PROBED_CLIPS)


class DenseProbeStage(ChosenClipsStage):
    """Probes every clip of a video, or those that allocation chose."""

    counts = "clips"
    reads = (INDEX, ALLOCATION)

    @property
    def questions(self) -> SeverityQuestions:
        return SeverityQuestions(self.settings)

    def expected_clips(self, index: VideoIndex) -> int:
        return clips_expected(index, self.settings)

    def centres(self, work: VideoWork) -> Sequence[int]:
        if self.settings.segments.enabled:
            return work.outputs.read(ALLOCATION).plan.centres
        return step_frames(work.index, self.settings.clips).tolist()

    def clips_of(self, work: VideoWork, unit: Unit) -> Sequence[Clip]:
        if self.settings.segments.enabled:
            grid = work.outputs.read(SEGMENTATION).grid(work.index, self.settings)
        else:
            grid = ClipGrid(work.index, self.settings.clips)
        return [grid.clip(centre) for centre in self.share(self.centres(work), unit)]


class WholeVideoStage(ClipStage):
    """The frames that allocation chose from a whole video in, their likelihoods as one input out."""

    pool = "probe"
    reads = (ALLOCATION,)
    writes = WHOLE_VIDEO

    @property
    def applies(self) -> bool:
        return self.settings.segments.enabled and self.settings.allocation.video_frames > 0

    @property
    def questions(self) -> SeverityQuestions:
        return SeverityQuestions(self.settings)

    def clips_of(self, work: VideoWork, unit: Unit) -> Sequence[Clip]:
        grid = work.outputs.read(SEGMENTATION).grid(work.index, self.settings)
        return [whole_video_clip(grid, work.outputs.read(ALLOCATION).plan)]
