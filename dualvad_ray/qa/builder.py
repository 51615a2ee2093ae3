"""The driver's side of building a QA set: what is left to do, and the files at the end."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from dualvad_ray.io.annotations import Annotations
from dualvad_ray.io.names import Names
from dualvad_ray.io.sources import VideoFile
from dualvad_ray.io.storage import Location
from dualvad_ray.io.video import VideoIndex
from dualvad_ray.io.work import VideoWork, read_arrays
from dualvad_ray.probing.job import Job
from dualvad_ray.probing.segmentation import scan_stretches
from dualvad_ray.probing.stage import Unit, units_of
from dualvad_ray.probing.stages import joined_scores, read_segment_scores, read_segmentation, score_units
from dualvad_ray.qa import records as stored
from dualvad_ray.qa.page import write_samples_page
from dualvad_ray.qa.records import LabelledSegment, Record, Split
from dualvad_ray.qa.samples import Labels, abnormal_threshold, from_annotations, samples_of
from dualvad_ray.qa.teachers import Lesson, known_pairs, types_for
from dualvad_ray.qa.teaching import SampleUnit


class Builder:
    def __init__(self, job: Job, annotations: Annotations | None) -> None:
        self.job, self.settings, self.annotations = job, job.settings, annotations
        names = Names(annotations.labels if annotations else ())
        self.known = {
            v.name: annotations.label_of(names, v.name) if annotations else None for v in job.videos
        }
        labels = annotations.labels.values() if annotations else ()
        self.classes = sorted({label.category for label in labels if label.category})
        local = "@".join(
            [self.settings.model.name, *(job.identities[k] for k in sorted(job.identities) if "model" in k)]
        )
        self.teacher = self.settings.teacher.model or local
        self._segments_of: dict[VideoFile, np.ndarray] = {}

    def unsegmented(self, known: bool) -> list[Unit]:
        """Return the units of videos with known labels, which need no scores, or those of the others."""

        def left(work: VideoWork) -> list[Unit]:
            if self._is_segmented(work):
                return []
            frames = (work / "length.json").read_json()["frames"]
            return units_of(work.video, len(scan_stretches(frames, self.settings)))

        videos = [video for video in self.job.usable if (self.known[video.name] is not None) == known]
        return [unit for units in self.job.each(left, videos) for unit in units]

    def plan(self) -> None:
        """Label every segment and choose the samples."""
        videos = self.job.usable
        # A video that fails later, with the teacher, still counts, so that a rerun has the same threshold.
        unknown = [video for video in self.job.videos if self.known[video.name] is None]
        scored = list(compress(unknown, self.job.each(self._is_segmented, unknown)))
        scores = dict(zip(scored, self.job.each(self._scores, scored), strict=True))
        self.threshold, self.threshold_from = abnormal_threshold(list(scores.values()), self.settings)

        def label(work: VideoWork) -> Labels:
            segments, known = self._read_segments(work), self.known[work.video.name]
            if known is None or self.annotations is None:
                return Labels(
                    segments, scores[work.video], scores[work.video] >= (self.threshold or 0), False
                )
            index = read_arrays(work / "index.npz", VideoIndex)
            events = self.annotations.spans(
                known, self.settings.evaluation.protocol, index.frames, index.times
            )
            return from_annotations(segments, events, known.category)

        self.labels = dict(zip(videos, self.job.each(label, videos), strict=True))
        self.units = {video: list(self._units(video)) for video in videos}

    def forget_rejected(self) -> None:
        """Have the teacher asked again wherever nothing came of it, except after a safety block."""
        for unit in (unit for video in self.job.usable for unit in self.units[video]):
            file = VideoWork(self.job.folder, unit.video) / unit.file
            if unit.file in self.job.parts[unit.video.key]:
                lesson = Lesson(**file.read_json())
                if not lesson.pairs and not lesson.blocked:
                    file.delete()
        self.job.refresh()

    def untaught(self) -> list[SampleUnit]:
        units = (unit for video in self.job.usable for unit in self.units[video])
        return [unit for unit in units if unit.types and unit.file not in self.job.parts[unit.video.key]]

    def finish(self, folder: Location, splits: Mapping[str, Split]) -> dict[str, Any]:
        videos = self.job.usable
        records, rejects, blocks = list[Record](), Counter[str](), Counter[str]()
        for lessons in self.job.each(self._lessons, videos):
            for unit, lesson in lessons:
                records += self._records(unit, lesson, splits[unit.video.name])
                rejects.update(lesson.rejects)
                blocks[_class_of(unit.sample.abnormal, unit.sample.category)] += lesson.blocked
        failed = [video for video in self.job.videos if "failed.json" in self.job.parts[video.key]]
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
            "teacher": self.teacher,
            "abnormal_threshold": self.threshold,
            "abnormal_threshold_from": self.threshold_from,
            **{name: dict(sorted(counted.items())) for name, counted in counts.items()},
            "failed": {v.name: VideoWork(self.job.folder, v).why_failed() for v in failed},
        }
        stored.write_lines(folder / stored.RECORDS, records)
        stored.write_lines(
            folder / stored.SEGMENTS, (s for v in videos for s in self._segments(v, splits[v.name]))
        )
        write_samples_page(folder / "samples.html", records, summary, self.settings)
        return summary

    def _is_segmented(self, work: VideoWork) -> bool:
        """Say whether a video has its segments, and their scores unless its labels are known."""
        parts = self.job.parts[work.video.key]
        if "segmentation.npz" not in parts or self.known[work.video.name] is not None:
            return "segmentation.npz" in parts
        needed = score_units(len(self._read_segments(work)), self.settings)
        return sum(part.startswith("scores-") for part in parts) >= needed

    def _read_segments(self, work: VideoWork) -> np.ndarray:
        """A video's segments never change once they are stored, so each is fetched once."""
        if work.video not in self._segments_of:
            self._segments_of[work.video] = read_segmentation(work).segments
        return self._segments_of[work.video]

    def _scores(self, work: VideoWork) -> np.ndarray:
        return joined_scores(read_segment_scores(work, len(self._read_segments(work)), self.settings))

    def _units(self, video: VideoFile) -> Iterator[SampleUnit]:
        for number, sample in enumerate(samples_of(self.labels[video], self.settings)):
            seed = f"{self.settings.qa.seed} {video.name} {sample.frames}"
            settled = known_pairs(sample, seed, self.classes)
            types = tuple(kind for kind in types_for(sample, self.settings) if kind not in settled)
            yield SampleUnit(video, number, sample=sample, types=types, teacher=self.teacher, seed=seed)

    def _lessons(self, work: VideoWork) -> list[tuple[SampleUnit, Lesson]]:
        return [
            (u, Lesson(**(work / u.file).read_json()) if u.types else Lesson())
            for u in self.units[work.video]
        ]

    def _records(self, unit: SampleUnit, lesson: Lesson, split: Split) -> Iterator[Record]:
        sample = unit.sample
        answers: dict[str, dict[str, Any]] = {
            p["type"]: p | {"labelling": "model-labelled", "teacher": self.teacher} for p in lesson.pairs
        }
        for kind, pair in known_pairs(sample, unit.seed, self.classes).items():
            answers[kind] = pair.model_dump() | {"labelling": "from-annotations"}
        for kind in filter(answers.__contains__, types_for(sample, self.settings)):
            place = sample.frames[0] if sample.benchmark == "image" else "video"
            yield Record(
                id=f"{unit.video.name}:{place}:{kind}",
                video=unit.video.name,
                uri=unit.video.uri,
                split=split,
                benchmark=sample.benchmark,
                frames=sample.frames,
                abnormal=sample.abnormal,
                category=sample.category,
                context=sample.context,
                **answers[kind],
            )

    def _segments(self, video: VideoFile, split: Split) -> Iterator[LabelledSegment]:
        labels = self.labels[video]
        for (start, end), score, abnormal in zip(
            labels.segments, labels.scores, labels.abnormal, strict=True
        ):
            yield LabelledSegment(
                video=video.name,
                uri=video.uri,
                split=split,
                labelling="from-annotations" if labels.known else "model-labelled",
                start_frame=int(start),
                end_frame=int(end),
                abnormal=bool(abnormal),
                score=float(score),
            )


def _class_of(abnormal: bool | None, category: str | None) -> str:
    return category or ("abnormal" if abnormal else "normal")
