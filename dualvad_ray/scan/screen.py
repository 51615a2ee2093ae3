"""The stages of the screen: embed a video's frames once, and match them with what is looked for."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.models.identity import encoder_side
from dualvad_ray.pipeline.stage import MODEL_UNITS, DecodingStage, IndexStage, Stage, Unit, VideoWork
from dualvad_ray.scan.baseline import Baseline
from dualvad_ray.scan.decode import ScreenInput, read_pictures, screen_units
from dualvad_ray.scan.embedder import FrameEmbedder
from dualvad_ray.scan.findings import Findings, Screening
from dualvad_ray.scan.matching import load_matcher
from dualvad_ray.store.embeddings import EMBEDDINGS, Embeddings
from dualvad_ray.store.outputs import Output, as_arrays, as_json
from dualvad_ray.video.clips import step_frames
from dualvad_ray.video.timing import NOMINAL_FPS

SCREENING = Output("screening.npz", as_arrays(Screening))
# The camera's baseline at a video's start. The job writes it, since it comes from other videos.
BASELINE = Output("baseline.json", as_json(Baseline))
LOOKED_FOR = ("screen.incidents", "screen.calm", "screen.head")
NO_PAST = Baseline([], [])


def read_embeddings(work: VideoWork, settings: Settings) -> Iterator[Embeddings]:
    """Yield the embeddings of a video's units in order, one at a time."""
    for unit in range(len(screen_units(work.index, settings))):
        yield work.outputs.read(EMBEDDINGS.of(unit))


def read_findings(
    work: VideoWork, settings: Settings, before: Baseline = NO_PAST
) -> tuple[Findings, Baseline]:
    """Return the screen's findings at each of a video's steps, and the camera's baseline after them."""
    index, clips = work.index, settings.clips
    steps = step_frames(index, clips)
    step_seconds = (
        max(clips.stride / NOMINAL_FPS, 1 / index.fps) if clips.by_time else clips.stride / index.fps
    )
    return work.outputs.read(SCREENING).findings(steps, index.times[steps], step_seconds, before)


class EmbeddingStage(DecodingStage):
    """A unit of a video in, its motion and the embeddings of its new frames out."""

    pool = "screen"
    activity = "screening frames"
    reads = (IndexStage,)
    depends_on = (
        *("segments.enabled", "segments.scorer", "screen.model", "screen.revision", "model.dtype"),
        *("screen.int8", "screen.interpolate_above", "screen.skip_quiet"),
        *("clips.stride", "clips.by_time", "cameras.join"),
        *("segments.still_threshold", "segments.ignore_camera_effects"),
    )
    writes = EMBEDDINGS
    costly = True

    @property
    def applies(self) -> bool:
        return self.settings.screens

    @property
    def holds_model(self) -> bool:
        return True

    @property
    def shows_progress(self) -> bool:
        return self.settings.scans

    def units(self, work: VideoWork) -> Sequence[Unit]:
        return range(len(screen_units(work.index, self.settings)))

    def clips(self, work: VideoWork, units: Sequence[Unit]) -> int:
        steps = screen_units(work.index, self.settings)
        return sum(len(steps[unit]) for unit in units)

    def prepare(self, load_prober: Callable[[], object]) -> None:
        self.embedder = FrameEmbedder(self.settings)

    def decode(self, work: VideoWork, unit: Unit) -> ScreenInput:
        work.signals.count(MODEL_UNITS, 1)
        steps = screen_units(work.index, self.settings)[unit]
        return read_pictures(work.video(), steps, self._side, self.settings)

    def run_model(self, work: VideoWork, decoded: ScreenInput) -> Embeddings:
        def progress(steps: int) -> None:
            work.signals.beat()
            work.signals.count("frames", steps)

        return self.embedder.embed(decoded, progress)

    @cached_property
    def _side(self) -> int:
        return encoder_side(self.settings.screen.model, self.settings.screen.revision)


class MatchingStage(Stage):
    """All of a video's embeddings in, how well each frame fits each incident out."""

    pool = "screen"
    reads = (EmbeddingStage,)
    depends_on = LOOKED_FOR
    writes = SCREENING
    reads_footage = False

    @property
    def applies(self) -> bool:
        return self.settings.screens

    def prepare(self, load_prober: Callable[[], object]) -> None:
        self.matcher = load_matcher(self.settings)

    def run(self, work: VideoWork, unit: Unit) -> Screening:
        matched = [
            (output.frames, output.moved, *self.matcher.match(output.vectors))
            for output in read_embeddings(work, self.settings)
        ]
        return Screening(*map(np.concatenate, zip(*matched, strict=True)))
