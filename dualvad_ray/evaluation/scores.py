"""Scores to evaluate: a run, a table of frame scores, or a folder of Probe-VAD JSON files."""

import contextlib
import hashlib
import json
import logging
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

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
from dualvad_ray.datasets.text import column_name, find_header, read_text, table_rows
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.manifest import read_manifest
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import span_of
from dualvad_ray.store.run_manifest import MANIFEST, is_run
from dualvad_ray.store.tables import IS_SCORED, by_video
from dualvad_ray.timeline.scores import smooth, smooth_by_time
from dualvad_ray.video.timing import NOMINAL_FPS

COLUMNS = ("video", "frame", "score")
PAPER_STRIDE, PAPER_SIGMA = 16, 160.0
TIMELINE_COLUMNS = ("video frames", "time")  # A run's timeline has these too.
# An export says in this file how its scores are meant. Other tools read every .json there as a video's.
EXPORT_NOTE, NOTE_VERSION = "dualvad.meta", 1
MAX_FRAMES, VIDEOS_AT_ONCE = 200_000_000, 200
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


Columns = dict[str, np.ndarray]  # one video's, by name
ScoresLike = Where | Run | TableLike | Scores


def read_scores(source: ScoresLike) -> Scores:
    """Open a run, a table of frame scores or a folder of Probe-VAD's files, whichever it is."""
    if isinstance(source, Scores):
        return source
    if isinstance(source, Run):
        return run_scores(source)
    if isinstance(source, TableLike):
        return _table_scores(IN_MEMORY, _arrow_columns(as_arrow(source), IN_MEMORY))
    location = Location.of(source)
    if _is_run(location):
        return run_scores(Run(location))
    files = [n for n in location.files() if n.lower().endswith(".json")] if location.is_folder() else []
    if files := [name for name in files if not name.rpartition("/")[2].startswith(".")]:
        if (location / EXPORT_NOTE).exists():
            return _exported_scores(location, files)
        videos = {name[:-5]: _plain_json(location / name) for name in files}
        videos = _with_shared_stride(videos, PAPER_STRIDE)
        return Scores(location, videos.keys(), lambda names: videos, PAPER_SIGMA)
    if location.is_folder() and not any(name.lower().endswith(".parquet") for name in location.files()):
        raise InputError(f"{location} holds no run, no Parquet files and no Probe-VAD JSON files")
    if is_parquet(location):
        return _table_scores(location, _arrow_columns(read_parquet(location), location))
    return _table_scores(location, _csv_columns(location))


def _table_scores(location: Location | str, columns: dict[str, Columns]) -> Scores:
    if not columns:
        raise InputError(f"{location} holds no scores")
    videos = {name: _from_columns(f"{location}, {name}", own) for name, own in columns.items()}
    videos = _with_shared_stride(videos, 1)
    return Scores(location, videos.keys(), lambda names: videos, 0)


def run_scores(run: Run, quietly: bool = False) -> Scores:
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

    if not quietly:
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


def export_note(run: Run, files: Mapping[str, str]) -> bytes:
    """Return all that Probe-VAD's files lose of a run's scores. `files` names each exported video's file."""
    scores, notes = run_scores(run, quietly=True), {}
    for first in range(0, len(names := list(files)), VIDEOS_AT_ONCE):
        for name, video in scores.load(names[first : first + VIDEOS_AT_ONCE]).items():
            notes[files[name]] = {
                **{field: getattr(video, field) for field in ("stride", "frames", "seconds", "whole")},
                "times": video.times,
                "smoothed": video.smoothed[1] if video.smoothed else None,
                "digest": _digest(video.raw),
            }
    meaning = {"sigma": scores.sigma, "threshold": scores.threshold, "is_scan": scores.is_scan}
    note = {"format_version": NOTE_VERSION, **meaning, "videos": notes}
    return json.dumps(note, default=np.ndarray.tolist).encode()


def _exported_scores(folder: Location, files: list[str]) -> Scores:
    """Read an export as its run meant it. A file that has been edited since is smoothed anew."""
    note = read_manifest(folder / EXPORT_NOTE, "an export", NOTE_VERSION, ("sigma", "videos"))

    def read(name: str) -> VideoScores:
        frames, raw = _read_json(folder / name)
        if (own := note["videos"].get(name)) is None or len(own["times"]) != len(raw) + 1:
            return _plain_json(folder / name)
        video = VideoScores(raw, own["stride"], own["frames"], np.array(own["times"]), {}, own["seconds"])
        if own["smoothed"] is not None:
            video = replace(video, steps=frames)
        if _digest(raw) != own["digest"]:
            return video
        smoothed = None if own["smoothed"] is None else (note["sigma"], np.array(own["smoothed"]))
        return replace(video, whole=own["whole"], smoothed=smoothed)

    videos = {name[:-5]: read(name) for name in files}
    meaning = {name: note[name] for name in ("sigma", "threshold", "is_scan")}
    meaning["is_scan"] &= all(video.times is not None for video in videos.values())
    return Scores(folder, videos.keys(), lambda names: videos, **meaning)


def _digest(scores: np.ndarray) -> str:
    return hashlib.sha256(scores.tobytes()).hexdigest()[:16]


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
    short = {
        name: video
        for name, video in videos.items()
        if len(video.raw) == 1 and stride > 1 and video.steps is None
    }
    return videos | {name: VideoScores(video.raw, stride) for name, video in short.items()}


def _plain_json(file: Location) -> VideoScores:
    found = _on_a_grid(str(file), *_read_json(file))
    return VideoScores(found.raw, found.stride)


def _read_json(file: Location) -> tuple[np.ndarray, np.ndarray]:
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
    order = _in_order(str(file), frames, scores)
    return frames[order], scores[order]


def _arrow_columns(table: pa.Table, file: Location | str) -> dict[str, Columns]:
    kinds = dict(zip(COLUMNS, ("string", "int64", "float64"), strict=True))
    if set(TIMELINE_COLUMNS) <= set(map(column_name, table.column_names)):
        kinds |= zip(TIMELINE_COLUMNS, ("int64", "float64"), strict=True)
    try:
        table = named_columns(table, tuple(kinds), file).cast(pa.schema(kinds.items()))
    except pa.ArrowException as error:
        raise InputError(f"{file} needs whole numbers in frame and numbers in score: {error}") from error
    return {
        name: {column: rows[column].to_numpy() for column in rows.column_names[1:]}
        for name, rows in by_video(table).items()
    }


def _csv_columns(file: Location) -> dict[str, Columns]:
    text = read_text(file)
    names = COLUMNS[1:] + (TIMELINE_COLUMNS if find_header(text, COLUMNS + TIMELINE_COLUMNS) else ())
    values: dict[str, dict[str, array[Any]]] = defaultdict(
        lambda: {name: array("q" if "frame" in name else "d") for name in names}
    )
    for row in table_rows(file, text, COLUMNS):
        for name, column in values[row.cells["video"]].items():
            column.append(row.frame(name) if "frame" in name else row.number(name))
    return {video: {name: np.array(column) for name, column in own.items()} for video, own in values.items()}


def _from_columns(where: str, columns: Columns) -> VideoScores:
    """A run's timeline knows its videos' lengths and times, and its steps need not be evenly spaced."""
    if "time" not in columns:
        return _on_a_grid(where, columns["frame"], columns["score"])
    order = _in_order(where, columns["frame"], columns["score"])
    steps, scores, times = (columns[name][order] for name in ("frame", "score", "time"))
    if not 0 <= steps[0] <= steps[-1] < (frames := int(columns["video frames"].max())):
        raise InputError(f"{where}: frames must lie from 0 to below video_frames, which is {frames}")
    a_frame = np.median(np.diff(times) / np.diff(steps)) if len(steps) > 1 else 1 / NOMINAL_FPS
    end = times[-1] + (frames - steps[-1]) * a_frame
    stride = int(np.median(np.diff(steps))) if len(steps) > 1 else PAPER_STRIDE
    return VideoScores(scores, stride, frames, np.append(times, end), seconds=end, steps=steps)


def _in_order(where: str, frames: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the order of the frames, each of which must have one finite score."""
    if not np.isfinite(scores).all():
        raise InputError(f"{where}: frame {frames[~np.isfinite(scores)][0]} has no finite score")
    order = np.argsort(frames, kind="stable")
    if (is_repeat := np.diff(frames[order]) == 0).any():
        raise InputError(f"{where}: frame {frames[order][1:][is_repeat][0]} is scored twice")
    return order


def _on_a_grid(where: str, frames: np.ndarray, scores: np.ndarray) -> VideoScores:
    """Check that the frames are 0, stride, 2 strides and so on, in any order."""
    order = _in_order(where, frames, scores)
    frames, gaps = frames[order], np.diff(frames[order])
    if frames[0] != 0:
        raise InputError(f"{where}: frames are 0-based, but the first is {frames[0]}")
    stride = int(gaps.min()) if len(gaps) else 1
    if (gaps != stride).any():
        raise InputError(
            f"{where}: frames are not evenly spaced after frame {frames[:-1][gaps != stride][0]}"
        )
    return VideoScores(scores[order], stride, len(frames) if stride == 1 else None)
