"""The stage in which the model describes an event.

Which events are a run's highest is known only once they are published, so no method lists it. The job
then makes a joined video of each such event, and takes those through this stage alone.
"""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from dualvad_ray.pipeline.stage import Stage, Unit, VideoWork
from dualvad_ray.store.outputs import JSON, Format, Output
from dualvad_ray.vlm.prompts import DESCRIPTION_QUESTION, first_sentence

if TYPE_CHECKING:
    from dualvad_ray.vlm.prober import ClipProber

DESCRIPTION_TOKENS = 48
SHOWN_FRAMES: Output[list[int]] = Output("shown.json", JSON)
EVENT_SENTENCE: Output[str] = Output("description.json", JSON)
# In the work of a file: the second of each described peak, and its sentence, which is empty after a failure.
DESCRIBED_PEAKS: Output[list[tuple[float, str]]] = Output(
    "descriptions.json", Format(JSON.encode, lambda data: [(peak, text) for peak, text in json.loads(data)])
)


class DescriptionStage(Stage):
    """A few frames of one event in, one sentence out."""

    pool = "probe"
    writes = EVENT_SENTENCE

    @property
    def holds_model(self) -> bool:
        return True

    def prepare(self, load_prober: Callable[[], "ClipProber"]) -> None:
        self.prober = load_prober()

    def run(self, work: VideoWork, unit: Unit) -> str:
        frames = work.outputs.read(SHOWN_FRAMES)
        answer = self.prober.answer(work.video(), frames, DESCRIPTION_QUESTION, DESCRIPTION_TOKENS)
        work.signals.count("events", 1)
        return first_sentence(" ".join(answer.split()))
