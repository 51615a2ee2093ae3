"""What Probe-VAD's files lose of a run's scores: their smoothing, lengths, times and alarm level.

An export keeps that in one Parquet file. It has no known extension, since other tools read every `.json`.
"""

import hashlib
import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dualvad_ray.errors import InputError, first_line
from dualvad_ray.evaluation.scores import MAX_FRAMES, Scores, VideoScores
from dualvad_ray.storage import Location

EXPORT_NOTE, FORMAT_VERSION = "dualvad.meta", 1
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("file", "digest"), pa.string()),
        **dict.fromkeys(("stride", "frames"), pa.int64()),
        **dict.fromkeys(("seconds", "allocated", "predicted"), pa.float64()),
        **dict.fromkeys(("times", "smoothed"), pa.list_(pa.float64())),
    }
)


def write_export_note(folder: Location, scores: Scores, videos: pa.Table, files: Mapping[str, str]) -> None:
    """`videos` has the exported rows of `videos/`, and `files` names each one's file."""
    meaning = {name: getattr(scores, name) for name in ("sigma", "threshold", "is_scan")}
    schema = SCHEMA.with_metadata({"dualvad": json.dumps({"format_version": FORMAT_VERSION, **meaning})})
    # The videos are read in parts, since only so many frames can be loaded at once.
    names, part_of = videos["video"].to_pylist(), videos["frames"].to_numpy().cumsum() // (MAX_FRAMES // 10)
    with (folder / EXPORT_NOTE).writing() as stream, pq.ParquetWriter(stream, schema) as writer:
        for part in np.split(np.array(names, object), np.flatnonzero(np.diff(part_of)) + 1):
            rows = [
                vars(video)
                | {"file": files[name], "digest": _digest(video.raw), **video.whole}
                | {"smoothed": video.smoothed[1] if video.smoothed else None}
                for name, video in scores.load(part.tolist()).items()
            ]
            writer.write_table(pa.Table.from_pylist(rows, schema))


class ExportNote:
    """The note of an exported folder, once it is read."""

    def __init__(self, folder: Location) -> None:
        file = folder / EXPORT_NOTE
        try:
            self._rows = pq.read_table(pa.BufferReader(file.read()))
            meaning = json.loads(self._rows.schema.metadata[b"dualvad"])
            if meaning["format_version"] > FORMAT_VERSION:
                raise InputError(f"{file} was written by a newer release: upgrade dualvad-ray")
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{file} is damaged ({first_line(error)}): export the run again") from error
        self.sigma, self.threshold, self.is_scan = meaning["sigma"], meaning["threshold"], meaning["is_scan"]
        self._row_of = {name: at for at, name in enumerate(self._rows["file"].to_pylist())}

    def restore(self, file: str, frames: np.ndarray, raw: np.ndarray) -> VideoScores | None:
        """Return a file's scores as the run meant them, or None if the note is not about those steps.

        Scores that have been edited since are smoothed anew.
        """
        row = self._rows.slice(self._row_of[file], 1).to_pylist()[0] if file in self._row_of else None
        if row is None or len(row["times"]) != len(raw) + 1:
            return None
        by_time, is_unedited = row["smoothed"] is not None, _digest(raw) == row["digest"]
        return VideoScores(
            raw,
            row["stride"],
            row["frames"],
            np.array(row["times"]),
            {name: row[name] for name in ("allocated", "predicted") if is_unedited},
            row["seconds"],
            steps=frames if by_time else None,
            smoothed=(self.sigma, np.array(row["smoothed"])) if by_time and is_unedited else None,
        )


def _digest(scores: np.ndarray) -> str:
    return hashlib.sha256(scores.tobytes()).hexdigest()[:16]
