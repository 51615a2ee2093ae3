"""The stage that shows samples to the teacher. Its stored lessons are the cache that a rerun reads."""

import dataclasses
import hashlib

from dualvad_ray.io.storage import Location
from dualvad_ray.probing.stage import Stage, Unit
from dualvad_ray.qa.samples import Sample
from dualvad_ray.qa.teachers import LocalTeacher, Teacher


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampleUnit(Unit):
    sample: Sample
    types: tuple[str, ...]  # those left for the teacher
    teacher: str
    seed: str

    @property
    def file(self) -> str:
        """Named by all that the teacher is told, so that only a changed request is paid for again."""
        asked = (
            self.sample.benchmark,
            self.sample.frames,
            self.sample.context,
            self.types,
            self.teacher,
            self.seed,
        )
        return f"lesson-{hashlib.sha256(repr(asked).encode()).hexdigest()[:20]}.json"


class Teach(Stage):
    teacher: Teacher

    def output(self, unit: Unit) -> Location:
        assert isinstance(unit, SampleUnit)
        return self.work(unit) / unit.file

    def prepare(self) -> None:
        if self.settings.teacher.base_url is None:
            self.teacher = LocalTeacher(self.settings)
        else:
            from dualvad_ray.qa.remote_teacher import RemoteTeacher

            self.teacher = RemoteTeacher(self.settings, self.signals)

    def run(self, unit: Unit) -> None:
        assert isinstance(unit, SampleUnit)
        lesson = self.teacher(self.video(unit), unit.sample, unit.types, unit.seed)
        self.output(unit).write_json(dataclasses.asdict(lesson))
        self.signals.count("done", 1)
