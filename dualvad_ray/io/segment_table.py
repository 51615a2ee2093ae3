"""A user's own segment scores: a CSV or Parquet table of `video, start_frame, end_frame, score`."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dualvad_ray.errors import InputError, VideoError, first_line, some
from dualvad_ray.io.names import Names
from dualvad_ray.io.storage import Location, Where
from dualvad_ray.io.text import Row, column_name, read_text, table_rows

COLUMNS = ("video", "start frame", "end frame", "score")


def read_parquet(file: Where, columns: tuple[str, ...]) -> pa.Table:
    """Return the named columns of a Parquet file or folder, whatever their letter case."""
    location = Location.of(file)
    try:
        table = pq.read_table(location.path, filesystem=location.filesystem)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {file} as Parquet: {first_line(error)}") from error
    table = table.rename_columns([column_name(name) for name in table.column_names])
    for column in columns:
        if table.column_names.count(column) != 1 or table[column].null_count:
            raise InputError(f"{file} needs one column {column.replace(' ', '_')}, with no empty cell")
    return table.select(list(columns))


def is_parquet(file: Where) -> bool:
    return Location.of(file).name.lower().endswith((".parquet", ".pq")) or Location.of(file).is_folder()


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
