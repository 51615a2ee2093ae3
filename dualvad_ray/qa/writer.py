"""Turn the teacher's lessons into a QA set's files."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from dualvad_ray.choices import Split
from dualvad_ray.qa import records as stored
from dualvad_ray.qa.lesson_plan import LessonPlan
from dualvad_ray.qa.page import write_samples_page
from dualvad_ray.qa.records import LabelledSegment, Record
from dualvad_ray.qa.teacher_stage import TeacherRequest
from dualvad_ray.qa.teachers import Lesson, known_pairs, types_for
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry

log = logging.getLogger(__name__)

UNFINISHED = "its file is missing or still changing, so it could not be finished"


class QASetWriter:
    """Writes the records, the labelled segments and the page of samples. `splits` go by id."""

    def __init__(self, plan: LessonPlan, splits: Mapping[str, Split]) -> None:
        self.plan, self.splits, self.settings = plan, splits, plan.settings

    def write(self, folder: Location) -> dict[str, Any]:
        """Write the files into the folder, and return the set's summary."""
        plan, records, rejects, blocks = self.plan, list[Record](), Counter[str](), Counter[str]()
        for video, lessons in plan.lessons.items():
            for request, lesson in zip(plan.requests[video], lessons, strict=True):
                records += self._records(video, request, lesson)
                rejects.update(lesson.rejects)
                blocks[_class_of(request.sample.abnormal, request.sample.category)] += lesson.blocked
        _warn_of_one_sided_answers(records)
        counts = {
            "splits": Counter[str](record.split for record in records),
            "benchmarks": Counter[str](record.benchmark for record in records),
            "types": Counter[str](record.type for record in records),
            "classes": Counter(_class_of(record.abnormal, record.category) for record in records),
            "labelling": Counter[str](record.labelling for record in records),
            "rejects": rejects,
            "safety_blocks": +blocks,
        }
        summary = {
            "records": len(records),
            "teacher": plan.teacher,
            "abnormal_threshold": plan.threshold,
            "abnormal_threshold_from": plan.threshold_from,
            **{name: dict(sorted(counted.items())) for name, counted in counts.items()},
            "failed": {
                v.name: plan.failures.get(v, UNFINISHED) for v in plan.videos if v not in plan.lessons
            },
        }
        stored.write_lines(folder / stored.RECORDS, records)
        stored.write_lines(
            folder / stored.SEGMENTS, (s for video in plan.lessons for s in self._segments(video))
        )
        write_samples_page(folder / "samples.html", records, summary, self.settings)
        return summary

    def _records(self, video: CatalogEntry, request: TeacherRequest, lesson: Lesson) -> Iterator[Record]:
        """Yield a sample's records. What annotations settle takes the place of the teacher's answer."""
        sample = request.sample
        answers: dict[str, dict[str, Any]] = {
            p["type"]: p | {"labelling": "model-labelled", "teacher": self.plan.teacher} for p in lesson.pairs
        }
        is_placed = sample.benchmark == "image" and self.plan.labels[video].is_placed_by_scorer
        labelling = "model-labelled" if is_placed else "from-annotations"
        for kind, pair in known_pairs(sample, request.seed, self.plan.classes).items():
            taught, answers[kind] = answers.get(kind, {}), pair.model_dump() | {"labelling": labelling}
            if "reason" in taught and taught["answer"] == pair.answer:
                answers[kind] |= {"reason": taught["reason"], "teacher": taught["teacher"]}
        for kind in filter(answers.__contains__, types_for(sample, self.settings)):
            place = sample.frames[0] if sample.benchmark == "image" else "video"
            yield Record(
                id=f"{video.name}:{place}:{kind}",
                video=video.name,
                uri=video.uri,
                split=self.splits[video.video_id],
                benchmark=sample.benchmark,
                frames=sample.frames,
                abnormal=sample.abnormal,
                category=sample.category,
                context=sample.context,
                **answers[kind],
            )

    def _segments(self, video: CatalogEntry) -> Iterator[LabelledSegment]:
        labels = self.plan.labels[video]
        for start, end, score, abnormal in labels.labelled():
            yield LabelledSegment(
                video=video.name,
                uri=video.uri,
                split=self.splits[video.video_id],
                labelling="from-annotations" if labels.is_annotated else "model-labelled",
                start_frame=start,
                end_frame=end,
                abnormal=abnormal,
                score=score,
            )


def _warn_of_one_sided_answers(records: list[Record]) -> None:
    """A teacher that is too weak says the same of normal and abnormal samples, which would teach nothing."""
    taught = [
        r for r in records if r.type == "anomaly_detection" and r.labelling == "model-labelled" and r.teacher
    ]
    if len({record.abnormal for record in taught}) > 1 and len({record.answer for record in taught}) == 1:
        log.warning(
            "The teacher answered all %d anomaly_detection questions with %r, for normal and abnormal "
            "samples alike. Use a stronger teacher, or give --annotations.",
            len(taught),
            taught[0].answer,
        )


def _class_of(abnormal: bool | None, category: str | None) -> str:
    return category or ("abnormal" if abnormal else "normal")
