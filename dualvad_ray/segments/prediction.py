"""The stage in which the model predicts how abnormal a whole video is, as DUAL-VAD's video benchmark asks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dualvad_ray.pipeline.stage import Stage, Unit, VideoWork
from dualvad_ray.segments.allocation import video_level_frames
from dualvad_ray.segments.stages import scored_segments
from dualvad_ray.storage import short_hash
from dualvad_ray.store.outputs import INDEX, Output, as_json
from dualvad_ray.vlm.likelihoods import flat_score

if TYPE_CHECKING:
    from dualvad_ray.vlm.prober import ClipProber


@dataclass(frozen=True)
class Prediction:
    """The frames that the model was shown, and its log-likelihood of each score from 0.0 to 1.0."""

    frames: list[int]
    logprobs: list[float]


PREDICTION = Output("prediction-{}.json", as_json(Prediction))


class PredictionStage(Stage):
    """The frames that allocation chooses from a whole video in, the likelihoods of its score out.

    The unit is a hash of those frames, so other frames are a new unit, and make nothing stale.
    """

    pool = "probe"
    activity = "asking the model"
    reads = (INDEX,)
    depends_on = ("model.",)
    writes = PREDICTION
    costly = True

    @property
    def applies(self) -> bool:
        return self.settings.allocation.predict

    @property
    def holds_model(self) -> bool:
        return True

    def units(self, work: VideoWork) -> Sequence[Unit]:
        return [short_hash(str(self._frames(work)))[:12]]

    def prepare(self, load_prober: Callable[[], "ClipProber"]) -> None:
        self.prober = load_prober()

    def run(self, work: VideoWork, unit: Unit) -> Prediction:
        frames = self._frames(work)
        return Prediction(frames, self.prober.predict(work.video(), frames))

    def score(self, work: VideoWork) -> float:
        """Return the expected score, which tells videos apart where the likeliest of eleven would tie."""
        (unit,) = self.units(work)
        logprobs = np.array([work.outputs.read(PREDICTION.of(unit)).logprobs])
        return float(flat_score(logprobs, self.settings.probe.temperature)[0])

    def _frames(self, work: VideoWork) -> list[int]:
        return video_level_frames(*scored_segments(work, self.settings), self.settings.allocation)
