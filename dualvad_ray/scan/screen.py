"""The stages of the screen, which looks at every step of a video and scores its segments."""

from collections.abc import Callable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.models.identity import clip_shape, encoder_side
from dualvad_ray.pipeline.failures import NotReadyError
from dualvad_ray.pipeline.stage import MODEL_UNITS, DecodingStage, Stage, Unit, VideoWork
from dualvad_ray.scan.baseline import BASELINE, Baseline
from dualvad_ray.scan.crops import CropSizes
from dualvad_ray.scan.decode import decode_unit, screen_units
from dualvad_ray.scan.encoders import Encoders
from dualvad_ray.scan.evidence import EVIDENCE
from dualvad_ray.scan.evidence.own import OWN_POINTS, own_points
from dualvad_ray.scan.prompt_cache import LOOKED_FOR
from dualvad_ray.scan.score import SCREENING, read_embeddings, score_steps
from dualvad_ray.segments.segmentation import Segmentation, segmentation_at
from dualvad_ray.segments.stages import (
    SEGMENT_SCORES,
    SEGMENTATION,
    SegmentationStage,
    SegmentingStage,
    SegmentScores,
)
from dualvad_ray.store.embeddings import EMBEDDINGS
from dualvad_ray.store.outputs import INDEX, Arrays
from dualvad_ray.threads import for_each
from dualvad_ray.video.clips import grid_frames, step_frames

CUT_SHARE = 0.6  # of the picture, changing from one step to the next


class Extracted(NamedTuple):
    """What a decoding worker hands to the worker with the models."""

    new_frames: np.ndarray
    damage: str
    by_evidence: list[Any]


class EvidenceStage(Stage):
    """A stage that takes a video through one method of each kind of evidence."""

    pool = "screen"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.encoders = Encoders(settings)
        self.evidence = [kind(settings, self.encoders) for kind in EVIDENCE]

    @property
    def applies(self) -> bool:
        return self.settings.screens


class EmbeddingStage(EvidenceStage, DecodingStage):
    """A unit of a video in, what each kind of evidence measures in it out."""

    activity = "screening frames"
    counts = "frames"
    reads = (INDEX,)
    depends_on = (
        *("segments.enabled", "segments.scorer", "screen.model", "screen.revision", "model.dtype"),
        *("screen.int8", "screen.interpolate_above", "screen.skip_quiet", "screen.video_"),
        *("clips.stride", "clips.by_time", "cameras.join"),
        *("segments.still_threshold", "segments.ignore_camera_effects"),
    )
    writes = EMBEDDINGS
    costly = True

    @property
    def holds_model(self) -> bool:
        return True

    def units(self, work: VideoWork) -> Sequence[Unit]:
        return range(len(screen_units(work.index, self.settings)))

    def clips(self, work: VideoWork, units: Sequence[Unit]) -> int:
        steps = screen_units(work.index, self.settings)
        return sum(len(steps[unit]) for unit in units)

    def prepare(self, load_prober: Callable[[], object]) -> None:
        self.encoders.load_towers()

    def decode(self, work: VideoWork, unit: Unit) -> Extracted:
        work.signals.count(MODEL_UNITS, 1)
        steps = screen_units(work.index, self.settings)[unit]
        decoded = decode_unit(work.video(), steps, self._sizes, self.settings)
        by_evidence = [evidence.extract(decoded) for evidence in self.evidence]
        return Extracted(decoded.frames[decoded.new], decoded.damage, by_evidence)

    def run_model(self, work: VideoWork, decoded: Extracted) -> Arrays:
        def progress(steps: int) -> None:
            work.signals.beat()
            if steps:  # Only the regions count them, so no two threads do.
                work.signals.count("frames", steps)

        arrays = {"frames": decoded.new_frames, "damage": decoded.damage}
        # A short unit has too few pictures of any one kind to keep the cores busy.
        kinds = zip(self.evidence, decoded.by_evidence, strict=True)
        for measured in for_each(lambda kind: kind[0].measure(kind[1], progress), kinds, parallel=True):
            arrays |= measured
        return arrays

    @cached_property
    def _sizes(self) -> CropSizes:
        screen = self.settings.screen
        clip = clip_shape(screen.video_model, screen.video_revision) if screen.video_model else ()
        return CropSizes(encoder_side(screen.model, screen.revision), *clip)


class MatchingStage(EvidenceStage):
    """All of a video's embeddings in, how well each frame fits each incident out."""

    reads = (EMBEDDINGS, OWN_POINTS)
    depends_on = LOOKED_FOR
    writes = SCREENING
    reads_footage = False

    def prepare(self, load_prober: Callable[[], object]) -> None:
        self.encoders.load_matchers()

    def run(self, work: VideoWork, unit: Unit) -> Arrays:
        matched = []
        for number, arrays in enumerate(read_embeddings(work, self.settings)):
            del arrays["damage"]
            arrays |= own_points(work, number, self.settings)
            for evidence in self.evidence:
                arrays |= evidence.match(arrays)
            matched.append({name: values for name, values in arrays.items() if not name.endswith("vectors")})
        return {name: np.concatenate([arrays[name] for arrays in matched]) for name in matched[0]}


class ScreenSegmentStage(SegmentationStage):
    """Segments a video by what the screen saw of it, with no other pass over its frames."""

    reads = (EMBEDDINGS,)

    @property
    def applies(self) -> bool:
        return self.settings.segments.enabled and self.settings.segments.detector == "screen"

    def run(self, work: VideoWork, unit: Unit) -> Segmentation:
        index, settings = work.index, self.settings
        units = (itemgetter("frames", "moved", "damage")(each) for each in read_embeddings(work, settings))
        frames, moved, damage = zip(*units, strict=True)
        steps = step_frames(index, settings.clips)
        is_cut = np.concatenate(moved) >= (settings.segments.cut_threshold or CUT_SHARE)
        # The screen does not look at the frames that neighbouring files lend, so each of those counts as new.
        lent = np.setdiff1d(grid_frames(index, settings.clips), steps)
        changes = np.union1d(np.concatenate(frames), lent)
        return segmentation_at(steps[1:][is_cut[:-1]].tolist(), changes, max(damage), index, settings)


class BaselineStage(Stage):
    """Holds a video back until the job has stored its camera's baseline, which comes from earlier videos."""

    pool = "screen"
    reads = (SCREENING,)
    writes = BASELINE
    reads_footage = False

    def run(self, work: VideoWork, unit: Unit) -> Baseline:
        raise NotReadyError


class ScreenScoreStage(SegmentingStage):
    """Gives each segment the score of its best step."""

    reads = (SEGMENTATION, SCREENING, BASELINE)
    depends_on = ("segments.scorer",)
    writes = SEGMENT_SCORES
    reads_footage = False
    costly = True

    @property
    def applies(self) -> bool:
        return self.settings.screens

    def run(self, work: VideoWork, unit: Unit) -> SegmentScores:
        segmentation = work.outputs.read(SEGMENTATION)
        grid, scores = segmentation.grid(work.index, self.settings), score_steps(work, self.settings).scores
        steps = (
            slice(grid.step_of(start), grid.step_of(end - 1) + 1) for start, end in segmentation.segments
        )
        return SegmentScores([float(scores[each].max()) for each in steps], [])
