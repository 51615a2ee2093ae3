"""A user's own segment scores: a CSV or Parquet table of `video, start_frame, end_frame, score`."""

from collections import defaultdict

import numpy as np

from dualvad_ray.errors import VideoError, some
from dualvad_ray.io.names import Names
from dualvad_ray.io.parquet import is_parquet, read_parquet
from dualvad_ray.io.storage import Where
from dualvad_ray.io.text import Row, read_text, table_rows

COLUMNS = ("video", "start frame", "end frame", "score")


class SegmentTable:
    def __init__(self, file: Where) -> None:
        if is_parquet(file):
            records = enumerate(read_parquet(file, COLUMNS).to_pylist(), 1)
            rows = [Row(file, at, {k: str(v) for k, v in record.items()}, False) for at, record in records]
        else:
            rows = list(table_rows(file, read_text(file), COLUMNS))
        self.file, self.rows = file, defaultdict(list)
        for row in rows:
            start, end = row.frame("start frame"), row.frame("end frame")
            if not 0 <= start < end:
                raise row.error("end_frame is exclusive, so it must be above start_frame")
            self.rows[row.cells["video"]].append((start, end, row.number("score")))
        self.names = Names(self.rows)

    def scores(self, video: str, segments: np.ndarray) -> list[float]:
        """Give each segment the highest score among the rows that overlap it."""
        names = self.names.find(video)
        if len(names) != 1:
            raise VideoError(
                f"{self.file} has {'rows for ' + some(names) if names else 'no rows for this video'}"
            )
        starts, ends, scores = np.array(self.rows[names[0]]).T
        result = []
        for start, end in segments:
            overlapping = scores[(starts < end) & (ends > start)]
            if not len(overlapping):
                raise VideoError(f"{self.file} has no score for frames {start} to {end}")
            result.append(float(overlapping.max()))
        return result
