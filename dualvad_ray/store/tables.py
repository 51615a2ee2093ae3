"""The columns of a run's tables, and how their rows are split by video."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.storage import short_hash

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_TIME = pa.timestamp("ms", "UTC")
_SPANS = pa.list_(pa.struct({"start": _REAL, "end": _REAL}))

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
            "gaps": _SPANS,
            "predicted_score": _REAL,
            "scoring_version": _WHOLE,
            "blank": _SPANS,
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
            "video_frames": _WHOLE,  # It says where the last step ends, for those who have only this table.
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
            "region": pa.list_(_REAL),  # left, top, right and bottom, as shares of the picture
            "judgement": _TEXT,
            "judgement_score": _REAL,
            "rule": _TEXT,
        }
    ),
    "segments": pa.schema(
        {"video": _TEXT, "start_frame": _WHOLE, "end_frame": _WHOLE, "score": _REAL, "allocated": _WHOLE}
    ),
}
Event = dict[str, Any]  # a row of `events/`
CONFIRMED, RENAMED, DISMISSED = "confirmed", "renamed", "dismissed"  # what its `judgement` can be
TAMPERING = "tampering"  # the `kind` of an event that is about the camera itself, with one of these labels
TAMPERING_LABELS = SHOWS_NOTHING, TURNED_AWAY = "camera shows nothing", "camera turned away"

HIGHEST_FIRST = [("peak_score", "descending"), ("video", "ascending"), ("start", "ascending")]


def event_id(video: str, key: str, start: float) -> str:
    """Return the id of an event when it is first found. The same footage gets the same in any run."""
    return short_hash(video, key, f"{start:.3f}")[:16]


def time_of_day(unix_start: float | None, seconds: float = 0) -> datetime | None:
    """Return the moment some seconds into a video as the tables hold it, if its start is known."""
    return None if unix_start is None else datetime.fromtimestamp(round(unix_start + seconds, 3), UTC)


def consecutive_videos(batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Split a batch wherever its `video` changes."""
    stretches, start = pc.run_end_encode(batch["video"]), 0
    for name, end in zip(stretches.values.to_pylist(), stretches.run_ends.to_pylist(), strict=True):
        yield name, batch.slice(start, end - start)
        start = end


def by_video(table: pa.Table, column: str = "video") -> dict[str, pa.Table]:
    """Split a table into each video's rows, which keep their order."""
    if not len(table):
        return {}
    encoded = table[column].dictionary_encode().combine_chunks()
    codes = encoded.indices.to_numpy()
    ordered = table.take(np.argsort(codes, kind="stable")) if np.any(np.diff(codes) < 0) else table
    counts = np.bincount(codes, minlength=len(encoded.dictionary))
    spans = zip(encoded.dictionary.to_pylist(), counts.cumsum(), counts, strict=True)
    return {name: ordered.slice(end - count, count) for name, end, count in spans}


def scored_rows(videos: pa.Table) -> pa.Table:
    """Leave the failed ones out of some rows of `videos`."""
    return videos.filter(pc.field("status") != "failed")
