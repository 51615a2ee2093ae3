"""The columns of a run's tables, and the scores that a table of clips stands for."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.config.schema import ProbeSettings
from dualvad_ray.core import ordinal
from dualvad_ray.io.content import short_hash

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_TIME = pa.timestamp("ms", "UTC")

SCHEMAS = {
    "videos": pa.schema(
        {
            "video": _TEXT,
            "uri": _TEXT,
            "frames": _WHOLE,
            "fps": _REAL,
            "duration": _REAL,
            "status": _TEXT,
            "error": _TEXT,
            "score": _REAL,
            "allocated_score": _REAL,
            "camera": _TEXT,
            "start_time": _TIME,
            "gaps": pa.list_(pa.struct({"start": _REAL, "end": _REAL})),
            "predicted_score": _REAL,
        }
    ),
    "clips": pa.schema(
        {
            "video": _TEXT,
            "frame": _WHOLE,
            "frame_indices": pa.list_(_WHOLE),
            **dict.fromkeys(("yes_logprob", "no_logprob", "digit_logprob"), pa.list_(_REAL)),
        }
    ),
    "timeline": pa.schema(
        {
            "video": _TEXT,
            "frame": _WHOLE,
            "time": _REAL,
            "raw": _REAL,
            "score": _REAL,
            "probed": pa.bool_(),
            "clip": _WHOLE,
        }
    ),
    "events": pa.schema(
        {
            "video": _TEXT,
            "start": _REAL,
            "end": _REAL,
            "peak_time": _REAL,
            "peak_score": _REAL,
            "peak_frame": _WHOLE,
            "kind": _TEXT,
            "id": _TEXT,
            "open": pa.bool_(),
            "camera": _TEXT,
            "start_time": _TIME,
            "end_time": _TIME,
            **dict.fromkeys(("label", "description", "reason"), _TEXT),
        }
    ),
    "segments": pa.schema(
        {"video": _TEXT, "start_frame": _WHOLE, "end_frame": _WHOLE, "score": _REAL, "allocated": _WHOLE}
    ),
}
HIGHEST_FIRST = [("peak_score", "descending"), ("video", "ascending"), ("start", "ascending")]


def with_new_columns(rows: Any, table: str) -> Any:
    """Add to a table or a batch, as nulls, the columns that the release which stored it did not have."""
    for column in list(SCHEMAS[table])[rows.num_columns :]:
        rows = rows.append_column(column, pa.nulls(len(rows), column.type))
    return rows


def event_id(video: str, key: str, start: float) -> str:
    """Return the id of an event when it is first found. The same footage gets the same in any run."""
    return short_hash(video, key, f"{start:.3f}")[:16]


def time_of_day(unix_start: float | None, seconds: float = 0) -> datetime | None:
    """Return the moment some seconds into a video as the tables hold it, if its start is known."""
    return None if unix_start is None else datetime.fromtimestamp(round(unix_start + seconds, 3), UTC)


def matrix(clips: pa.Table, column: str) -> np.ndarray:
    """Return a column of equally long lists as a (clips, entries) array, in which a null is NaN."""
    return np.asarray(clips[column].combine_chunks().flatten()).reshape(len(clips), -1)


def preferences(clips: pa.Table, settings: ProbeSettings) -> np.ndarray:
    """Return each clip's preference for YES at each threshold, averaged with any opposite question's."""
    yes, no = matrix(clips, "yes_logprob"), matrix(clips, "no_logprob")
    each = ordinal.preferences(yes, no, settings.temperature)
    return each.reshape(len(clips), -1, len(settings.thresholds)).mean(axis=1)


def clip_scores(clips: pa.Table, settings: ProbeSettings) -> np.ndarray:
    """Return each clip's score from 0 to 1, by the rule that `probe.scorer` names."""
    if settings.scorer == "ordinal":
        return ordinal.ordinal_score(preferences(clips, settings), settings.thresholds)
    digits = matrix(clips, "digit_logprob")
    flat = settings.scorer == "flat"
    return ordinal.flat_score(digits, settings.temperature) if flat else ordinal.generated_score(digits)


def answer_mass(clips: pa.Table, settings: ProbeSettings) -> np.ndarray:
    """Return the share of the model's probability that each clip's allowed answers hold."""
    if settings.scorer in ("ordinal", "questions"):
        return np.nanmean(np.exp(matrix(clips, "yes_logprob")) + np.exp(matrix(clips, "no_logprob")), axis=1)
    return np.exp(matrix(clips, "digit_logprob")).sum(axis=1)


def consecutive_videos(batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Split a batch wherever its `video` changes."""
    stretches, start = pc.run_end_encode(batch["video"]), 0
    for name, end in zip(stretches.values.to_pylist(), stretches.run_ends.to_pylist(), strict=True):
        yield name, batch.slice(start, end - start)
        start = end


def by_video(table: pa.Table) -> dict[str, pa.Table]:
    """Split a table into each video's rows, which keep their order."""
    if not len(table):
        return {}
    encoded = table["video"].dictionary_encode().combine_chunks()
    codes = encoded.indices.to_numpy()
    ordered = table.take(np.argsort(codes, kind="stable")) if np.any(np.diff(codes) < 0) else table
    counts = np.bincount(codes, minlength=len(encoded.dictionary))
    spans = zip(encoded.dictionary.to_pylist(), counts.cumsum(), counts, strict=True)
    return {name: ordered.slice(end - count, count) for name, end, count in spans}
