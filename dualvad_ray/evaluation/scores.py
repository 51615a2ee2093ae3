"""Scores as they are evaluated, and those of a run."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import span_of
from dualvad_ray.store.tables import scored_rows
from dualvad_ray.timeline.scores import smooth, smooth_by_time

PAPER_STRIDE, PAPER_SIGMA = 16, 160.0
MAX_FRAMES = 200_000_000
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VideoScores:
    """One unsmoothed score for every `stride` frames."""

    raw: np.ndarray
    stride: int
    frames: int | None = None  # None where only the clip centres are known
    times: np.ndarray | None = None  # of each step, and of the video's end
    whole: Mapping[str, float | None] = field(default_factory=dict)  # by the names of `--video-score`
    seconds: float | None = None  # of footage, without gaps
    # A run that samples by time has steps that are only about `stride` frames apart.
    steps: np.ndarray | None = None
    smoothed: tuple[float, np.ndarray] | None = (
        None  # its sigma, and the scores that it smoothed across files
    )

    @property
    def step_frames(self) -> np.ndarray:
        return np.arange(len(self.raw)) * self.stride if self.steps is None else self.steps

    def smooth(self, sigma: float) -> np.ndarray:
        """Return the score of each step, smoothed as the scores' own pipeline would."""
        if self.smoothed and self.smoothed[0] == sigma:
            return self.smoothed[1]
        if self.steps is None or self.times is None:
            return smooth(self.raw, sigma, self.stride)
        return smooth_by_time(self.raw, self.times[:-1], sigma)

    def seconds_at(self, frames: np.ndarray) -> np.ndarray:
        """Return when some frames of a run's video are shown. Past its end, its mean rate goes on."""
        assert self.times is not None and self.frames and self.seconds
        beyond = np.maximum(frames - self.frames, 0) * self.seconds / self.frames
        return np.interp(frames, np.append(self.step_frames, self.frames), self.times) + beyond

    def frames_at(self, seconds: np.ndarray) -> np.ndarray:
        """Return the nearest frames to some seconds of a run's video, up to its exclusive end."""
        assert self.times is not None
        return np.interp(seconds, self.times, np.append(self.step_frames, self.covered)).round().astype(int)

    @property
    def covered(self) -> int:
        """The video's length, or else the frames that its strides cover."""
        return self.frames or len(self.raw) * self.stride


@dataclass(frozen=True)
class Scores:
    """A set of scored videos. A run may be far larger than its annotations, so scores are read on demand."""

    source: Location | str
    videos: Collection[str]
    load: Callable[[Collection[str]], Mapping[str, VideoScores]]  # It gives at least the named videos.
    sigma: float  # the smoothing that belongs to them, in frames
    failed: dict[str, str] = field(default_factory=dict)
    run: Run | None = None
    waiting: Collection[str] = ()  # videos of an unfinished run that have no scores yet
    threshold: float | None = None  # the alarm level that belongs to them
    is_scan: bool = False  # whether a scan's rule says what is one alarm


def run_scores(run: Run) -> Scores:
    scored, stride = scored_rows(run.videos), run.settings.clips.stride
    by_time = run.settings.clips.by_time

    def load(names: Collection[str]) -> dict[str, VideoScores]:
        wanted = scored.filter(pc.field("video").isin(pa.array(names, pa.string())))
        check_frames(pc.sum(wanted["frames"], min_count=0).as_py())
        rows, videos = {row["video"]: row for row in wanted.to_pylist()}, {}
        for name, steps in run.each_video(
            "timeline", ["time", "raw", *(["frame", "score"] * by_time)], names
        ):
            row, raw = rows[name], np.array(steps["raw"])
            times = np.append(steps["time"].to_numpy(), span_of(row))
            whole = {"allocated": row["allocated_score"], "predicted": row["predicted_score"]}
            videos[name] = VideoScores(raw, stride, row["frames"], times, whole, row["duration"])
            if by_time:
                smoothed = run.settings.timeline.sigma, np.array(steps["score"])
                videos[name] = replace(videos[name], steps=np.array(steps["frame"]), smoothed=smoothed)
        return videos

    run.warn_if_unfinished()
    if len(scored["scoring_version"].unique()) > 1:
        log.warning(
            "%s mixes two versions of the scoring, whose scores cannot be compared: see --rescore.",
            run.folder,
        )
    videos, failed = scored["video"].to_pylist(), run.failed
    pending = set(run.pending).difference(videos, failed)
    settings = run.settings
    threshold = settings.events.threshold if settings.raises_alarms else None
    sigma = settings.timeline.sigma
    return Scores(run.folder, videos, load, sigma, failed, run, pending, threshold, settings.scans)


def check_frames(frames: int) -> None:
    if frames > MAX_FRAMES:
        raise InputError(f"at most {MAX_FRAMES} frames can be evaluated at once: narrow them with --list")
