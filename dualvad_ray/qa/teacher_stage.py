"""The stage that shows samples to the teacher. Its stored lessons are the cache that a rerun reads."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence

from dualvad_ray.pipeline.stage import Stage, Unit, VideoWork
from dualvad_ray.qa.samples import Sample
from dualvad_ray.qa.teachers import EXPLAINED, Lesson, LocalTeacher, Teacher
from dualvad_ray.segments.stages import SEGMENT_SCORES
from dualvad_ray.store.outputs import Format, Output, as_json


@dataclasses.dataclass(frozen=True)
class TeacherRequest:
    """One sample, and what the teacher is to ask about it."""

    sample: Sample
    types: tuple[str, ...]  # those that annotations do not settle
    teacher: str
    seed: str

    @property
    def label(self) -> str:
        """A hash of all that the teacher is told, so that only a changed request is paid for again."""
        sample = self.sample
        asked = (sample.benchmark, sample.frames, sample.context, self.types, self.teacher, self.seed)
        return hashlib.sha256(repr(asked).encode()).hexdigest()[:20]


def _decode_requests(data: bytes) -> dict[str, TeacherRequest]:
    return {
        label: TeacherRequest(
            Sample(**stored["sample"] | {"frames": tuple(stored["sample"]["frames"])}),
            tuple(stored["types"]),
            stored["teacher"],
            stored["seed"],
        )
        for label, stored in json.loads(data).items()
    }


# The driver writes this output, since which segments are abnormal depends on the scores of all videos.
REQUESTS = Output("requests.json", Format(as_json(dict).encode, _decode_requests))
LESSON = Output("lesson-{}.json", as_json(Lesson))


class TeacherStage(Stage):
    """A sample's frames in, the teacher's questions and answers about them out."""

    pool = "teacher"
    reads = (SEGMENT_SCORES,)
    depends_on = ("model.",)
    writes = LESSON
    costly = True

    teacher: Teacher | None = None

    @property
    def holds_model(self) -> bool:
        return self.settings.teacher.base_url is None

    def units(self, work: VideoWork) -> Sequence[Unit]:
        return list(work.outputs.read(REQUESTS)) if work.outputs.has(REQUESTS) else []

    def prepare(self, load_prober: Callable[[], object]) -> None:
        if self.holds_model:
            self.teacher = LocalTeacher(self.settings)

    def run(self, work: VideoWork, unit: Unit) -> Lesson:
        if self.teacher is None:
            from dualvad_ray.qa.remote_teacher import RemoteTeacher

            self.teacher = RemoteTeacher(self.settings, work.signals)
        request = work.outputs.read(REQUESTS)[unit]
        # Annotations settle whether a sample is abnormal, but only the teacher can say why.
        types = dict.fromkeys([*request.types, *({EXPLAINED} & set(self.settings.qa.types))])
        lesson = self.teacher(work.video(), request.sample, tuple(types), request.seed)
        work.signals.count("samples", 1)
        return lesson
