"""What the stages that put clips to the vision-language model have in common."""

import json
import math
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from dualvad_ray.pipeline.stage import MODEL_UNITS, OTHER_INPUTS, Stage, Unit, VideoWork
from dualvad_ray.store.outputs import Format, Output, parquet_bytes, parquet_table
from dualvad_ray.video.clips import Clip
from dualvad_ray.video.footage import Footage
from dualvad_ray.vlm.questions import Questions

if TYPE_CHECKING:
    from dualvad_ray.vlm.prober import ClipProber


@dataclass(frozen=True)
class ProbedClips:
    """The model's raw answers about some clips, and what they cost."""

    rows: pa.Table  # with the columns of `clips/`
    frames_encoded: int
    seconds: float
    damage: str  # what was wrong with the frames; empty if nothing


def _encode(probed: ProbedClips) -> bytes:
    note = {name: value for name, value in vars(probed).items() if name != "rows"}
    return parquet_bytes(probed.rows.replace_schema_metadata({"dualvad": json.dumps(note)}))


def _decode(data: bytes) -> ProbedClips:
    table = parquet_table(data)
    note = json.loads(table.schema.metadata[b"dualvad"])
    rows = table.replace_schema_metadata(None)
    return ProbedClips(rows, note["frames_encoded"], note["seconds"], note["damage"])


PROBED_CLIPS = Format(_encode, _decode)
CLIPS = Output("clips-{:05}.parquet", PROBED_CLIPS)


class ClipStage(Stage):
    """A stage whose units are clips in and likelihoods out."""

    activity = "asking the model"
    depends_on: ClassVar[tuple[str, ...]] = (
        "model.",
        "prompt.",
        "probe.",
        "clips.",
        "segments.enabled",
        "cameras.join",
        "job.unit_clips",
    )
    costly = True

    @property
    def holds_model(self) -> bool:
        return True

    @property
    @abstractmethod
    def questions(self) -> Questions:
        """What the model is asked about each clip."""

    @abstractmethod
    def clips_of(self, work: VideoWork, unit: Unit) -> Sequence[Clip]:
        """Return the unit's clips, in order."""

    def as_shown(self, video: Footage, clips: Sequence[Any]) -> Footage:
        """Return the footage as the model is to see it in these clips."""
        return video

    def prepare(self, load_prober: Callable[[], "ClipProber"]) -> None:
        self.prober = load_prober()

    def run(self, work: VideoWork, unit: Unit) -> ProbedClips:
        def progress(clips: int) -> None:
            work.signals.beat()
            work.signals.count(self.counts or OTHER_INPUTS, clips)

        work.signals.count(MODEL_UNITS, 1)
        video, clips = work.video(), self.clips_of(work, unit)
        shown = self.as_shown(video, clips)
        started, encoded_before = time.perf_counter(), work.features.encoded
        rows = self.prober.probe(shown, work.name, clips, self.questions, work.features, progress)
        encoded = work.features.encoded - encoded_before
        return ProbedClips(rows, encoded, time.perf_counter() - started, video.damage)


class ChosenClipsStage(ClipStage):
    """Up to `job.unit_clips` of the clips that were chosen for a video in, their likelihoods out."""

    pool = "probe"
    writes = CLIPS

    @abstractmethod
    def centres(self, work: VideoWork) -> Sequence[int]:
        """Return the centre of each chosen clip, in order."""

    def units(self, work: VideoWork) -> Sequence[Unit]:
        return range(math.ceil(len(self.centres(work)) / self.settings.job.unit_clips))

    def clips(self, work: VideoWork, units: Sequence[Unit]) -> int:
        centres = self.centres(work)
        return sum(len(self.share(centres, unit)) for unit in units)

    def share(self, centres: Sequence[int], unit: Unit) -> Sequence[int]:
        """Return the centres that belong to one unit."""
        size = self.settings.job.unit_clips
        return centres[unit * size : (unit + 1) * size]
