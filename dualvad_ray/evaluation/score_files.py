"""Open scores in any form: a run, a table of frame scores, or a folder of Probe-VAD's JSON files."""

import contextlib
from array import array
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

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
from dualvad_ray.evaluation.export_note import EXPORT_NOTE, ExportNote
from dualvad_ray.evaluation.scores import PAPER_SIGMA, PAPER_STRIDE, Scores, VideoScores, run_scores
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_manifest import MANIFEST, is_run
from dualvad_ray.store.tables import by_video
from dualvad_ray.video.timing import NOMINAL_FPS

COLUMNS = ("video", "frame", "score")
TIMELINE_COLUMNS = ("video frames", "time")  # A run's timeline has these too.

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


def _exported_scores(folder: Location, files: list[str]) -> Scores:
    note = ExportNote(folder)
    videos = {
        name[:-5]: note.restore(name, *_read_json(folder / name)) or _plain_json(folder / name)
        for name in files
    }
    is_scan = note.is_scan and all(video.times is not None for video in videos.values())
    return Scores(
        folder, videos.keys(), lambda names: videos, note.sigma, threshold=note.threshold, is_scan=is_scan
    )


def _table_scores(location: Location | str, columns: dict[str, Columns]) -> Scores:
    if not columns:
        raise InputError(f"{location} holds no scores")
    videos = {name: _from_columns(f"{location}, {name}", own) for name, own in columns.items()}
    videos = _with_shared_stride(videos, 1)
    return Scores(location, videos.keys(), lambda names: videos, 0)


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
    order = _in_order(where, columns["frame"], columns["score"])
    steps, scores = columns["frame"][order], columns["score"][order]
    if "time" not in columns:
        return _on_a_grid(where, steps, scores)
    times = columns["time"][order]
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
    """Check that the sorted frames are 0, stride, 2 strides and so on."""
    gaps = np.diff(frames)
    if frames[0] != 0:
        raise InputError(f"{where}: frames are 0-based, but the first is {frames[0]}")
    stride = int(gaps.min()) if len(gaps) else 1
    if (gaps != stride).any():
        raise InputError(
            f"{where}: frames are not evenly spaced after frame {frames[:-1][gaps != stride][0]}"
        )
    return VideoScores(scores, stride, len(frames) if stride == 1 else None)
