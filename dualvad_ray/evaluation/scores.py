"""Scores to evaluate: a run, a table of frame scores, or a folder of Probe-VAD JSON files."""

import contextlib
import logging
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.datasets.tables import (
    IN_MEMORY,
    TableLike,
    as_arrow,
    is_parquet,
    named_columns,
    read_parquet,
)
from dualvad_ray.datasets.text import read_text, table_rows
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import span_of
from dualvad_ray.store.run_manifest import MANIFEST, is_run
from dualvad_ray.store.tables import IS_SCORED, by_video
from dualvad_ray.timeline.scores import smooth, smooth_by_time

COLUMNS = ("video", "frame", "score")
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


ScoresLike = Where | Run | TableLike | Scores


def read_scores(source: ScoresLike) -> Scores:
    """Open a run, a table of frame scores or a folder of Probe-VAD's files, whichever it is."""
    if isinstance(source, Scores):
        return source
    if isinstance(source, Run):
        return run_scores(source)
    if isinstance(source, TableLike):
        table = named_columns(as_arrow(source), COLUMNS, IN_MEMORY)
        return _table_scores(IN_MEMORY, _arrow_columns(table, IN_MEMORY))
    location = Location.of(source)
    if _is_run(location):
        return run_scores(Run(location))
    files = [n for n in location.files() if n.lower().endswith(".json")] if location.is_folder() else []
    if files := [name for name in files if not name.rpartition("/")[2].startswith(".")]:
        videos = {name[:-5]: _read_json(location / name) for name in files}
        videos = _with_shared_stride(videos, PAPER_STRIDE)
        return Scores(location, videos.keys(), lambda names: videos, PAPER_SIGMA)
    if location.is_folder() and not any(name.lower().endswith(".parquet") for name in location.files()):
        raise InputError(f"{location} holds no run, no Parquet files and no Probe-VAD JSON files")
    if is_parquet(location):
        return _table_scores(location, _arrow_columns(read_parquet(location, COLUMNS), location))
    return _table_scores(location, _csv_columns(location))


def _table_scores(location: Location | str, columns: dict[str, tuple[np.ndarray, np.ndarray]]) -> Scores:
    if not columns:
        raise InputError(f"{location} holds no scores")
    videos = {name: _on_a_grid(f"{location}, {name}", *pair) for name, pair in columns.items()}
    videos = _with_shared_stride(videos, 1)
    return Scores(location, videos.keys(), lambda names: videos, 0)


def run_scores(run: Run) -> Scores:
    scored, stride = run.videos.filter(IS_SCORED), run.settings.clips.stride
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
    return Scores(run.folder, videos, load, run.settings.timeline.sigma, failed, run, pending)


def check_frames(frames: int) -> None:
    if frames > MAX_FRAMES:
        raise InputError(f"at most {MAX_FRAMES} frames can be evaluated at once: narrow them with --list")


def _is_run(folder: Location) -> bool:
    """Probe-VAD's scores for a video named `run` have the manifest's name, and frames for keys."""
    with contextlib.suppress(InputError, OSError):
        if isinstance(content := (folder / MANIFEST).read_json(), dict) and "0" in content:
            return False
    return is_run(folder)


def _with_shared_stride(videos: dict[str, VideoScores], otherwise: int) -> dict[str, VideoScores]:
    """A video with one score shows no stride, so it takes the one that all longer videos have."""
    strides = {video.stride for video in videos.values() if len(video.raw) > 1}
    stride = strides.pop() if len(strides) == 1 else otherwise
    short = {name: video for name, video in videos.items() if len(video.raw) == 1 and stride > 1}
    return videos | {name: VideoScores(video.raw, stride) for name, video in short.items()}


def _read_json(file: Location) -> VideoScores:
    content = file.read_json(pairs=True)
    try:
        frames = np.array([int(frame) for frame, _ in content], np.int64)
        scores = np.array([float(score) for _, score in content])
    except OverflowError as error:
        raise InputError(f"{file} holds a number that is too large for a frame or a score") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{file} should be an object from centre frame to score") from error
    if not len(frames):
        raise InputError(f"{file} holds no scores")
    found = _on_a_grid(str(file), frames, scores)
    return VideoScores(found.raw, found.stride)


def _arrow_columns(table: pa.Table, file: Location | str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    try:
        table = table.cast(pa.schema(zip(COLUMNS, ("string", "int64", "float64"), strict=True)))
    except pa.ArrowException as error:
        raise InputError(f"{file} needs whole numbers in frame and numbers in score: {error}") from error
    return {
        name: (rows["frame"].to_numpy(), rows["score"].to_numpy()) for name, rows in by_video(table).items()
    }


def _csv_columns(file: Location) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    frames: dict[str, array[int]] = defaultdict(lambda: array("q"))
    scores: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for row in table_rows(file, read_text(file), COLUMNS):
        frames[row.cells["video"]].append(row.frame("frame"))
        scores[row.cells["video"]].append(row.number("score"))
    return {name: (np.array(frames[name]), np.array(scores[name])) for name in frames}


def _on_a_grid(where: str, frames: np.ndarray, scores: np.ndarray) -> VideoScores:
    """Check that the frames are 0, stride, 2 strides and so on, in any order."""
    if not np.isfinite(scores).all():
        raise InputError(f"{where}: frame {frames[~np.isfinite(scores)][0]} has no finite score")
    order = np.argsort(frames, kind="stable")
    frames, gaps = frames[order], np.diff(frames[order])
    if (gaps == 0).any():
        raise InputError(f"{where}: frame {frames[1:][gaps == 0][0]} is scored twice")
    if frames[0] != 0:
        raise InputError(f"{where}: frames are 0-based, but the first is {frames[0]}")
    stride = int(gaps.min()) if len(gaps) else 1
    if (gaps != stride).any():
        raise InputError(
            f"{where}: frames are not evenly spaced after frame {frames[:-1][gaps != stride][0]}"
        )
    return VideoScores(scores[order], stride, len(frames) if stride == 1 else None)
