"""The stages of the probe job: index, scan, join, score, allocate, probe."""

import dataclasses
import io
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dualvad_ray.config import Settings
from dualvad_ray.core.clips import Clip, ClipGrid
from dualvad_ray.core.sampling import Plan, make_plan, whole_video_clip
from dualvad_ray.io.readers import open_video
from dualvad_ray.io.storage import Location
from dualvad_ray.io.video import Video
from dualvad_ray.io.work import VideoWork, read_arrays, read_table, write_arrays, write_table
from dualvad_ray.probing.segment_scorers import SCORERS, Request, fill_repeats
from dualvad_ray.probing.segmentation import Scan, Scanner, Segmentation, join_scans, scan_stretches
from dualvad_ray.probing.stage import Stage, Unit, units_of

if TYPE_CHECKING:
    from dualvad_ray.models.features import FeatureCache

WHOLE_VIDEO = "whole.parquet"


def probe_units(clips: int, settings: Settings) -> int:
    return math.ceil(clips / settings.job.unit_clips)


def clips_expected(frames: int, duration: float, settings: Settings) -> int:
    """Return the clips of a video: exact for `paper`, and about the most for `fast`."""
    steps = math.ceil(frames / settings.clips.stride)
    if not settings.segments.enabled:
        return steps
    per_minute = max(settings.allocation.clips_per_minute, 60 / settings.segments.max_seconds)
    return min(math.ceil(duration / 60 * per_minute), steps) + bool(settings.allocation.video_frames)


def segments_a_unit(settings: Settings) -> int:
    """Coarse clips share few frames, so each costs about as much as four dense ones."""
    return math.ceil(settings.job.unit_clips / 4)


def score_units(segments: int, settings: Settings) -> int:
    return math.ceil(segments / segments_a_unit(settings))


def read_segmentation(work: VideoWork) -> Segmentation:
    return read_arrays(work / "segmentation.npz", Segmentation)


def read_segment_scores(work: VideoWork, segments: int, settings: Settings) -> list[dict[str, Any]]:
    units = score_units(segments, settings)
    return [(work / f"scores-{number:05}.json").read_json() for number in range(units)]


def joined_scores(parts: Sequence[dict[str, Any]]) -> np.ndarray:
    """Return one score a segment from the parts that `read_segment_scores` gives."""
    return fill_repeats([score for part in parts for score in part["scores"]])


class Index(Stage):
    def output(self, unit: Unit) -> Location:
        return self.work(unit) / "length.json"

    def run(self, unit: Unit) -> None:
        try:
            index = open_video(unit.video.location, self.settings.video, beat=self.signals.beat).index
        finally:
            self.signals.count("done", 1)
        write_arrays(self.work(unit) / "index.npz", index)
        self.output(unit).write_json({"frames": index.frames, "duration": index.duration})


class ScanStretch(Stage):
    def output(self, unit: Unit) -> Location:
        joined = self.work(unit) / "segmentation.npz"  # Scans are deleted once they are joined.
        return joined if joined.exists() else self.work(unit) / f"scan-{unit.number:05}.npz"

    def prepare(self) -> None:
        self.scanner = Scanner(self.settings, "cuda" if self.settings.pools.segment.gpus else "cpu")

    def run(self, unit: Unit) -> None:
        stretch = scan_stretches(self.index(unit).frames, self.settings)[unit.number]
        write_arrays(
            self.work(unit) / f"scan-{unit.number:05}.npz", self.scanner.scan(self.video(unit), stretch)
        )

    def following(self, unit: Unit) -> list[Unit]:
        return [unit]


class JoinScans(Stage):
    gathers = True

    def output(self, unit: Unit) -> Location:
        return self.work(unit) / "segmentation.npz"

    def run(self, unit: Unit) -> None:
        files = [self.work(unit) / f"scan-{number:05}.npz" for number in range(unit.count)]
        scans = (read_arrays(file, Scan) for file in files)
        write_arrays(self.output(unit), join_scans(scans, self.index(unit), self.settings))
        for file in files:
            file.delete()

    def following(self, unit: Unit) -> list[Unit]:
        segments = len(read_segmentation(self.work(unit)).segments)
        return units_of(unit.video, score_units(segments, self.settings))


class ModelStage(Stage):
    """A stage that may probe clips."""

    def prepare(self) -> None:
        from dualvad_ray.probing.prober import ClipProber

        self.prober = ClipProber(self.settings)

    def commit_clips(self, unit: Unit, video: Video, clips: Sequence[Clip], file: Location) -> pa.Table:
        def progress(count: int) -> None:
            self.signals.beat()
            self.signals.count("done", count)

        started, cache = time.perf_counter(), self._cache(unit)
        table = self.prober.probe(video, unit.video.name, clips, cache, progress)
        seconds = time.perf_counter() - started
        write_table(
            file, table, {"frames_encoded": cache.encoded, "seconds": seconds, "damage": video.damage}
        )
        return table

    def _cache(self, unit: Unit) -> "FeatureCache":
        """On a CPU, where a frame costs a second, the passes over a segmented video share their features."""
        import torch

        from dualvad_ray.models.features import FeatureCache

        if not self.settings.segments.enabled or self.settings.model.device != "cpu":
            return FeatureCache()

        def file(key: tuple[int, ...]) -> Location:
            return self.work(unit) / "features" / f"{'-'.join(map(str, key))}.pt"

        def load(key: tuple[int, ...]) -> torch.Tensor | None:
            return torch.load(io.BytesIO(file(key).read()), weights_only=True) if file(key).exists() else None

        def save(key: tuple[int, ...], features: torch.Tensor) -> None:
            torch.save(features.clone(), buffer := io.BytesIO())
            file(key).write(buffer.getvalue())

        return FeatureCache(load, save)


class ScoreSegments(ModelStage):
    def output(self, unit: Unit) -> Location:
        return self.work(unit) / f"scores-{unit.number:05}.json"

    def prepare(self) -> None:
        self.scorer = SCORERS[self.settings.segments.scorer](self.settings)
        if self.settings.segments.scorer == "probe":
            super().prepare()

    def run(self, unit: Unit) -> None:
        video = self.video(unit)
        segmentation = read_segmentation(self.work(unit))
        size = segments_a_unit(self.settings)
        which = range(len(segmentation.segments))[unit.number * size : (unit.number + 1) * size]
        probed: list[int] = []

        def probe(clips: list[Clip]) -> pa.Table:
            probed.extend(clip.centre for clip in clips)
            file = self.work(unit).clips(f"coarse-{unit.number:05}")
            return read_table(file)[0] if file.exists() else self.commit_clips(unit, video, clips, file)

        scores = self.scorer(Request(video, unit.video.name, segmentation, which, probe))
        self.output(unit).write_json({"scores": scores, "probed": probed})

    def following(self, unit: Unit) -> list[Unit]:
        return [unit]


class Allocate(Stage):
    gathers = True

    def output(self, unit: Unit) -> Location:
        return self.work(unit) / "plan.json"

    def run(self, unit: Unit) -> None:
        index, found = self.index(unit), read_segmentation(self.work(unit))
        parts = read_segment_scores(self.work(unit), len(found.segments), self.settings)
        scores = joined_scores(parts)
        already_probed = {centre for part in parts for centre in part["probed"]}
        grid = found.grid(index, self.settings)
        plan = make_plan(
            grid, found.segments.tolist(), found.originals, scores, already_probed, self.settings.allocation
        )
        self.output(unit).write_json({"scores": scores.tolist(), "plan": dataclasses.asdict(plan)})
        clips = len(already_probed) + len(plan.centres) + bool(plan.whole_video)
        self.signals.count("total", clips - clips_expected(index.frames, index.duration, self.settings))

    def following(self, unit: Unit) -> list[Unit]:
        plan = read_plan(self.work(unit))
        return units_of(unit.video, probe_units(len(plan.centres), self.settings) + bool(plan.whole_video))


def read_plan(work: VideoWork) -> Plan:
    return Plan(**(work / "plan.json").read_json()["plan"])


class Probe(ModelStage):
    """Probe a unit's clips. Where there is a video-level input, it is a segmented video's last unit."""

    def output(self, unit: Unit) -> Location:
        return (
            self.work(unit) / WHOLE_VIDEO
            if self._is_whole_video(unit)
            else self.work(unit).clips(f"{unit.number:05}")
        )

    def run(self, unit: Unit) -> None:
        video, size = self.video(unit), self.settings.job.unit_clips
        if self.settings.segments.enabled:
            grid = read_segmentation(self.work(unit)).grid(video.index, self.settings)
            plan = read_plan(self.work(unit))
            centres: Sequence[int] = plan.centres
        else:
            grid = ClipGrid(video.index.times, video.index.duration, self.settings.clips)
            centres = grid.centres
        if self._is_whole_video(unit):
            clips = [whole_video_clip(grid, plan)]
        else:
            clips = [grid.clip(centre) for centre in centres[unit.number * size : (unit.number + 1) * size]]
        self.commit_clips(unit, video, clips, self.output(unit))

    def _is_whole_video(self, unit: Unit) -> bool:
        wanted = self.settings.segments.enabled and self.settings.allocation.video_frames > 0
        return wanted and unit.number == unit.count - 1
