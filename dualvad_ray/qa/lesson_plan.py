"""Label each video's segments, decide what the teacher is asked about them, and collect its answers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.datasets.annotations import Annotations
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.pipeline.failures import failure_of
from dualvad_ray.pipeline.stage import IndexStage, Stage, VideoWork
from dualvad_ray.probe.segment_scores import read_segment_scores
from dualvad_ray.qa.samples import Labels, abnormal_threshold, from_annotations, from_class, samples_of
from dualvad_ray.qa.teacher_stage import LESSON, REQUESTS, TeacherRequest, TeacherStage
from dualvad_ray.qa.teachers import Lesson, known_pairs, types_for
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.scan.screen import EmbeddingStage, ScreenSegmentStage
from dualvad_ray.scoring.methods import SEGMENT_SCORING_STAGES
from dualvad_ray.segments.cuts import CutDetectionStage, SegmentStage
from dualvad_ray.segments.stages import SEGMENTATION
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.outputs import INDEX

T = TypeVar("T")

TEACHING = (IndexStage, TeacherStage)


def segmenting_stages(settings: Settings) -> tuple[type[Stage], ...]:
    """With annotations, segments follow the labelled events and no scorer runs."""
    if settings.segments.detector == "screen":
        return IndexStage, EmbeddingStage, ScreenSegmentStage
    return IndexStage, CutDetectionStage, SegmentStage


class LessonPlan:
    """The videos of a QA set, each with its labels, its requests to the teacher and the lessons that came."""

    def __init__(self, run: OpenRun, videos: Sequence[CatalogEntry], annotations: Annotations | None) -> None:
        self.run, self.settings, self.videos, self.annotations = run, run.settings, videos, annotations
        self.known = annotations.labels_for(run.catalog.pending.values()) if annotations else {}
        labels = annotations.labels.values() if annotations else ()
        self.classes = sorted({label.category for label in labels if label.category})
        weights = (run.identities[key] for key in sorted(run.identities) if "model" in key)
        self.teacher = self.settings.teacher.model or "@".join([self.settings.model.name, *weights])
        self.labels: dict[CatalogEntry, Labels] = {}
        self.requests: dict[CatalogEntry, list[TeacherRequest]] = {}
        self.lessons: dict[CatalogEntry, list[Lesson]] = {}  # one for each request
        self.failures: dict[CatalogEntry, str] = {}

    def is_labelled(self, video: CatalogEntry) -> bool:
        """Say whether the annotations label all of an indexed video's segments, so that no scorer runs.

        A class with no times does that only for a video that is no longer than a segment may be.
        """
        if (label := self.known.get(video.name)) is None or not label.is_untimed:
            return label is not None
        longest = self.settings.segments.max_seconds
        is_short = self._read_all(
            lambda _, work: work.outputs.has(INDEX) and work.index.duration <= longest, [video]
        )
        return is_short.get(video, False)

    def camera_of(self, video: CatalogEntry) -> str | None:
        """Return the camera that the annotations name, or else the one that the video's path shows."""
        label = self.known.get(video.name)
        return (label and label.camera) or self.run.catalog.cameras.of(video.uri, video.stream)

    def choose_samples(self, ask_again: bool) -> None:
        """Label the segments of every segmented video, and store its requests for the teacher stage.

        With `ask_again`, a lesson that nothing came of is forgotten, except after a safety block.
        """
        # A video that fails later, with the teacher, still counts, so that a rerun has the same threshold.
        unlabelled = [video for video in self.videos if not self.is_labelled(video)]
        scores = self._read_all(self._scores, unlabelled)
        self.threshold, self.threshold_from = abnormal_threshold(
            [own for video, own in scores.items() if video.name not in self.known], self.settings
        )

        def label(video: CatalogEntry, work: VideoWork) -> Labels | None:
            if not work.outputs.has(SEGMENTATION) or not (self.is_labelled(video) or video in scores):
                return None
            segments = work.outputs.read(SEGMENTATION).segments
            if self.annotations is None or video.name not in self.known:
                return Labels(segments, scores[video], scores[video] >= (self.threshold or 0), False)
            known, protocol = self.known[video.name], self.settings.evaluation.protocol
            if video in scores:
                return from_class(segments, scores[video], known.category)
            events = self.annotations.spans(known, protocol, work.index.frames, work.index.times)
            return from_annotations(segments, events, known.category)

        self.labels = self._read_all(label, self.videos)
        if self.annotations:
            durations = self._read_all(lambda _, work: work.index.duration, self.labels)
            self.annotations.warn_if_seconds(
                (self.known[video.name], seconds)
                for video, seconds in durations.items()
                if video.name in self.known
            )
        self.requests = {video: list(self._requests(video)) for video in self.labels}
        by_key: dict[str, dict[str, TeacherRequest]] = defaultdict(dict)  # Identical files share a folder.
        for video, requests in self.requests.items():
            by_key[video.key] |= {request.label: request for request in requests if request.types}

        def store(video: CatalogEntry, work: VideoWork) -> None:
            work.outputs.write(REQUESTS, by_key[video.key])
            for output in filter(work.outputs.has, map(LESSON.of, by_key[video.key] if ask_again else ())):
                if not (lesson := work.outputs.read(output)).pairs and not lesson.blocked:
                    work.outputs.delete(output.name)

        self._read_all(store, {video.key: video for video in self.requests}.values())

    def read_lessons(self) -> None:
        """Fetch the lessons of the videos that have all of theirs, and why any others have failed."""

        def lessons(video: CatalogEntry, work: VideoWork) -> list[Lesson] | None:
            outputs = [
                LESSON.of(request.label) if request.types else None for request in self.requests[video]
            ]
            if {output.name for output in outputs if output} - work.outputs.names():
                return None
            return [work.outputs.read(output) if output else Lesson() for output in outputs]

        self.failures = self._read_all(lambda video, work: failure_of(work), self.videos)
        self.lessons = self._read_all(
            lessons, [video for video in self.requests if video not in self.failures]
        )

    def _scores(self, video: CatalogEntry, work: VideoWork) -> np.ndarray | None:
        unfinished = self.run.pipeline.with_stages(SEGMENT_SCORING_STAGES).pending_units(work)
        return None if unfinished else read_segment_scores(work, self.settings)[0]

    def _requests(self, video: CatalogEntry) -> Iterator[TeacherRequest]:
        for sample in samples_of(self.labels[video], self.settings):
            # It goes by the id, so that renaming a file changes no request.
            seed = f"{self.settings.qa.seed} {video.video_id} {sample.frames}"
            settled = known_pairs(sample, seed, self.classes)
            types = tuple(kind for kind in types_for(sample, self.settings) if kind not in settled)
            yield TeacherRequest(sample, types, self.teacher, seed)

    def _read_all(
        self, read: Callable[[CatalogEntry, VideoWork], T | None], videos: Iterable[CatalogEntry]
    ) -> dict[CatalogEntry, T]:
        """Read something for each video. One for which it is None, or has a damaged output, is left out."""

        def attempt(video: CatalogEntry) -> tuple[CatalogEntry, T | None]:
            work = self.run.work(video)
            try:
                return video, read(video, work)
            except DamagedFileError as error:
                work.outputs.discard_damaged(error.name, video.name)
                return video, None

        return {video: value for video, value in self.run.each(attempt, videos) if value is not None}
