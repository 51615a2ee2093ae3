"""What a model replica does with a request."""

import dataclasses
from typing import Any

import numpy as np

from dualvad_ray.cameras.reading import reading_of
from dualvad_ray.config import Settings
from dualvad_ray.scoring.scorer import Scorer
from dualvad_ray.serving.progress import Tracker
from dualvad_ray.serving.uploads import within_limits
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.footage import VideoIndex


class Service:
    """What a model replica does with a request, apart from HTTP and Ray."""

    def __init__(self, settings: Settings) -> None:
        self.scorer = Scorer(within_limits(settings))

    def video(self, data: bytes, index: VideoIndex, tracker: Tracker) -> dict[str, Any]:
        video = self._open(data, index, tracker)
        result = self.scorer.score_video(video, "upload", tracker.advance, tracker.begin)
        return result.summary() | {
            "timeline": result.timeline.to_pylist(),
            "events": result.events.to_pylist(),
        }

    def clip(self, frames: list[np.ndarray], times: list[float] | None, tracker: Tracker) -> dict[str, Any]:
        # Arrays come out of Ray's object store read-only.
        result = self.scorer.score_clip([frame.copy() for frame in frames], times)
        tracker.advance(1)
        return dataclasses.asdict(result)

    def ask(
        self,
        data: bytes,
        index: VideoIndex,
        question: str,
        start: float | None,
        end: float | None,
        tracker: Tracker,
    ) -> dict[str, Any]:
        video = self._open(data, index, tracker)
        answer = self.scorer.ask_video(video, "upload", question, start, end, tracker.advance, tracker.begin)
        return dataclasses.asdict(answer)

    def _open(self, data: bytes, index: VideoIndex, tracker: Tracker) -> Video:
        """Always use our own reader, which opens nothing but the upload."""
        settings = self.scorer.settings
        return Video(data, settings.video, index, tracker.beat, reading=reading_of("", settings))
