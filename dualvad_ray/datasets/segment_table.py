"""A user's own segment scores: a CSV or Parquet table of `video, start_frame, end_frame, score`."""

from collections import defaultdict

import numpy as np

from dualvad_ray.datasets.tables import is_parquet, named_columns, read_parquet
from dualvad_ray.datasets.text import TextRow, read_text, table_rows
from dualvad_ray.errors import VideoError
from dualvad_ray.storage import Where
from dualvad_ray.video.names import Names, names_another_file
from dualvad_ray.wording import some

COLUMNS = ("video", "start frame", "end frame", "score")


class SegmentTable:
    """The rows of such a table, by the video's name as the table spells it."""

    def __init__(self, file: Where) -> None:
        if is_parquet(file):
            records = enumerate(named_columns(read_parquet(file), COLUMNS, file).to_pylist(), 1)
            rows = [
                TextRow(file, at, {k: str(v) for k, v in record.items()}, False) for at, record in records
            ]
        else:
            rows = list(table_rows(file, read_text(file), COLUMNS))
        self.file, self.rows = file, defaultdict(list)
        for row in rows:
            start, end = row.frame("start frame"), row.frame("end frame")
            if not 0 <= start < end:
                raise row.error("end_frame is exclusive, so it must be above start_frame")
            self.rows[row.cells["video"]].append((start, end, row.number("score")))
        self.names = Names(self.rows)

    def names_for(self, video: str, uri: str | None = None) -> list[str]:
        """Return the names in the table that fit a video best. `uri` is its file, if it has one."""
        return [name for name in self.names.find(uri or video) if not (uri and names_another_file(name, uri))]

    def scores(self, video: str, segments: np.ndarray, uri: str | None = None) -> list[float]:
        """Give each segment the highest score among the rows that overlap it."""
        names = self.names_for(video, uri)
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
