"""Score a video in this process, with no Ray and no run folder."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from dualvad_ray.cameras.names import CameraNames
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.cameras.rules import rules_for
from dualvad_ray.config import Settings, load_settings
from dualvad_ray.config.reliability import warn_of_small_model
from dualvad_ray.datasets.text import typed_text
from dualvad_ray.errors import DualVadError, InputError
from dualvad_ray.pipeline.stage import OTHER_INPUTS, Signals, VideoWork
from dualvad_ray.probe.ordinal import clip_preferences, clip_scores, severity_profile
from dualvad_ray.probe.questions import SeverityQuestions
from dualvad_ray.scoring.asking import Answer, span_frames
from dualvad_ray.scoring.events import with_events
from dualvad_ray.scoring.judgements import Judgement, is_for_the_judge, judged, question_key
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.scoring.notes import FootageNotes
from dualvad_ray.scoring.results import Result, StoredScores
from dualvad_ray.scoring.work import work_in_memory
from dualvad_ray.segments.allocation import frames_to_ask_about
from dualvad_ray.segments.stages import ALLOCATION, scored_segments
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.joined import trimmed
from dualvad_ray.store.outputs import INDEX
from dualvad_ray.timeline.plots import plot_profile
from dualvad_ray.video.fingerprint import fingerprint
from dualvad_ray.video.footage import Footage, Pictures, rgb_pixels
from dualvad_ray.video.names import stream_name
from dualvad_ray.video.timing import NOMINAL_FPS
from dualvad_ray.vlm.prober import ClipProber, Progress
from dualvad_ray.vlm.prompts import MAX_QUESTION
from dualvad_ray.vlm.weights import identify, with_absolute_paths
from dualvad_ray.wording import counted

if TYPE_CHECKING:
    from dualvad_ray.models.chat import ChatModel

log = logging.getLogger(__name__)

Begin = Callable[[str, int], None]  # told what a stage does, and how many clips it will report


@dataclass(frozen=True)
class ClipResult:
    """One scored clip."""

    score: float
    thresholds: tuple[float, ...]
    profile: list[float]  # the preference for "at least this severe", made non-increasing

    def __repr__(self) -> str:
        return f"<ClipResult: score {self.score:.3f}, profile {[round(each, 3) for each in self.profile]}>"

    def plot(self, axes: Any = None) -> Any:
        """Draw the profile, and return matplotlib's axes."""
        if not self.profile:
            raise InputError("only the ordinal scorer gives a profile to plot")
        return plot_profile(self.thresholds, self.profile, axes)


class Scorer:
    """A loaded model that runs the job's own stages in this process. Threads may share one."""

    def __init__(self, settings: Settings | None = None, family: "ChatModel | None" = None) -> None:
        self.settings = with_absolute_paths(settings or load_settings())
        self.identities = {} if family else identify(self.settings)
        warn_of_small_model(self.settings)
        self.prober = ClipProber(self.settings, family)
        self.frames_encoded = 0
        self._pipeline = pipeline_for(self.settings, lambda settings: self.prober)
        for stage in self._pipeline.stages:
            self._pipeline.prepare(stage)

    def __repr__(self) -> str:
        model = self.settings.model
        return f"<Scorer: {model.name} on {model.device}, probe.scorer={self.settings.probe.scorer}>"

    def score(
        self, path: Where, progress: Progress = lambda clips: None, stream: int | None = None
    ) -> Result:
        """Score a video file or a folder of frames. `progress` is told each number of clips just scored.

        `stream` counts a file's video streams from 0. Without it, the first is scored, with a note.
        """
        location, notes = Location.of(path), FootageNotes(self.settings)
        video = open_video(location, self.settings, stream=stream or 0)
        notes.add(
            name := stream_name(location.name, stream or 0), str(location), video.index, stream is not None
        )
        notes.log()
        return self.score_video(video, name, progress)

    def score_video(
        self,
        video: Footage,
        name: str,
        progress: Progress = lambda clips: None,
        begin: Begin = lambda activity, clips: None,
    ) -> Result:
        """Score a video that is open already. Nothing is written to a disk."""
        result = self._score(video, name, progress, begin)
        return self._judged(result, video, begin) if self.settings.judge else result

    def _score(self, video: Footage, name: str, progress: Progress, begin: Begin) -> Result:
        self._pipeline.run(work := self._work(video, name, progress, begin))
        uri, key = (
            (str(video.source), fingerprint(video.source)) if isinstance(video.source, Location) else ("", "")
        )
        origin = CameraNames(self.settings.cameras).with_start(uri, video.reading.stream, video.index)
        rules = rules_for(self.settings, origin[0], uri, video.reading.stream)
        (result,) = with_events(
            [StoredScores(self._pipeline, work).result(name, key, video.index, origin, rules)]
        )
        self.frames_encoded += result.frames_encoded
        return result

    def _judged(self, result: Result, video: Footage, begin: Begin) -> Result:
        """Have the model behind the endpoint judge the events. If it fails, they stand as they are."""
        from dualvad_ray.scoring.judge import Judge

        judge, events = Judge(self.settings, self.prober.endpoint), list(result.found)
        for at, event in enumerate(result.found):
            if not is_for_the_judge(event):
                continue
            begin("asking the model", 0)
            unanswered = Judgement(
                event["peak_time"], event["end"] - event["start"], question_key(self.settings)
            )
            try:
                judgement = judge.ask(judge.request(video, event), unanswered)
            except DualVadError as error:
                log.warning(
                    "The model has not judged %s, since %s.", counted(len(events) - at, "event"), error
                )
                break
            events[at] = judged(event, judgement, self.settings)
        return replace(result, found=tuple(events))

    def score_clip(
        self, frames: Sequence[np.ndarray | Image.Image], times: Sequence[float] | None = None
    ) -> ClipResult:
        """Score one clip of PIL images or (height, width, 3) RGB bytes, by default `clips.fps` apart."""
        pixels = [rgb_pixels(frame) for frame in ([frames] if isinstance(frames, Image.Image) else frames)]
        if not pixels or (times is not None and len(times) != len(pixels)):
            raise InputError("a clip needs at least one frame, and a time for each if any are given")
        if self.settings.scans:  # Each picture is one step of a short video.
            steps = Pictures(pixels, self.settings.clips.stride / NOMINAL_FPS)
            return ClipResult(
                self._score(steps, "clip", lambda clips: None, lambda activity, clips: None).score, (), []
            )
        times = [at / self.settings.clips.fps for at in range(len(pixels))] if times is None else times
        row, probe = (
            self.prober.probe_frames(pixels, times, SeverityQuestions(self.settings)),
            self.settings.probe,
        )
        score = float(clip_scores(row, probe)[0])
        if probe.scorer != "ordinal":
            return ClipResult(score, (), [])
        return ClipResult(score, probe.thresholds, severity_profile(clip_preferences(row, probe))[0].tolist())

    def ask(self, path: Where, question: str, start: float | None = None, end: float | None = None) -> Answer:
        """Answer a question about a video, or about its seconds from `start` to `end`."""
        location = Location.of(path)
        return self.ask_video(open_video(location, self.settings), location.name, question, start, end)

    def ask_video(
        self,
        video: Footage,
        name: str,
        question: str,
        start: float | None = None,
        end: float | None = None,
        progress: Progress = lambda clips: None,
        begin: Begin = lambda activity, clips: None,
    ) -> Answer:
        """Answer a question about an open video. Allocation chooses the frames by its segments' scores."""
        question, span = typed_text(question, "question", MAX_QUESTION), span_frames(video.index, start, end)
        # A table of segment scores counts the whole video's frames.
        scored = range(video.index.frames) if self.settings.scores_by_table else span
        work = self._work(trimmed(video, scored), name, progress, begin)
        self._pipeline.run(work, until=ALLOCATION if self.settings.segments.enabled else INDEX)
        segments, scores = scored_segments(work, self.settings)
        frames = frames_to_ask_about(
            (segments + scored.start).clip(span.start, span.stop),
            scores,
            video.index.seconds_between(span.start, span.stop),
            self.settings.allocation,
        )
        begin("asking the model", 0)
        answer = self.prober.answer(video, frames, question)
        return Answer(answer, frames, video.index.times[frames].round(3).tolist())

    def _work(self, video: Footage, name: str, progress: Progress, begin: Begin) -> VideoWork:
        def count(counter: str, amount: int) -> None:
            if counter in ("frames", "clips", OTHER_INPUTS):
                progress(amount)

        return work_in_memory(video, name, self.settings, Signals(count=count, begin=begin))
