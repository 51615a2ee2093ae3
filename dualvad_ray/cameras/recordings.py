"""Recordings: the files of one camera that follow each other without a break."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.config.schema import CameraSettings

# Names give whole seconds and recorders cut at key frames, so files never meet exactly.
SLACK_SECONDS = 3.0


class TimedFile(NamedTuple):
    """A video whose camera and time of day are both known."""

    name: str
    uri: str
    camera: str
    start: float  # Unix time
    span: float  # seconds to the end of its last frame, gaps included

    @property
    def end(self) -> float:
        return self.start + self.span


TIMED_FILES = pa.schema(zip(TimedFile._fields, [pa.string()] * 3 + [pa.float64()] * 2, strict=True))


def recordings(files: Iterable[TimedFile], settings: CameraSettings) -> Iterator[list[TimedFile]]:
    """Group files into recordings, each in order of time.

    Files that start at the same moment cannot be one camera's, so each of those stays by itself.
    """
    series = defaultdict(list)
    for file in files:
        kind = posixpath.splitext(file.uri)[1].lower()
        series[file.camera, origin_of(file.uri, settings).site, kind].append(file)
    for same_camera in series.values():
        found, growing, starts = (
            list[list[TimedFile]](),
            list[list[TimedFile]](),
            Counter(f.start for f in same_camera),
        )
        for file in sorted(same_camera, key=lambda file: (file.start, file.name)):
            # More than one recording is growing only where another file, such as an export, overlaps it.
            growing = [each for each in growing if each[-1].end >= file.start - SLACK_SECONDS]
            ending = [each for each in growing if each[-1].end <= file.start + SLACK_SECONDS]
            if ending and starts[file.start] == 1:
                min(ending, key=lambda each: (round(abs(each[-1].end - file.start)), -each[-1].start)).append(
                    file
                )
            else:
                found.append([file])
                growing += found[-1:] if starts[file.start] == 1 else []
        yield from found


def spans_of(videos: pa.Table) -> pa.ChunkedArray:
    """Return the seconds to the end of each video in a run's `videos` table, gaps included."""
    gaps, lost = videos["gaps"].combine_chunks(), np.zeros(len(videos))
    lengths = pc.subtract(gaps.flatten().field("end"), gaps.flatten().field("start"))
    np.add.at(lost, gaps.value_parent_indices().to_numpy(), lengths.to_numpy())
    return pc.add(videos["duration"], lost)


class Timetable:
    """Finds the recording around a file among any number of others, without looking at them all."""

    def __init__(self, files: pa.Table, settings: CameraSettings) -> None:
        """`files` has the columns of `TimedFile`. Rows without a camera or a start are left out."""
        self.files, self.settings = files.select(TimedFile._fields).cast(TIMED_FILES).drop_null(), settings
        self._by_camera: dict[str, tuple[pa.Table, np.ndarray, np.ndarray]] = {}

    @classmethod
    def of_videos(cls, videos: pa.Table, settings: CameraSettings) -> "Timetable":
        """Make the timetable of a run's `videos` table."""
        start = pc.divide(videos["start_time"].cast(pa.int64()), 1000.0)
        columns = [videos["video"], videos["uri"], videos["camera"], start, spans_of(videos)]
        return cls(pa.table(columns, TimedFile._fields), settings)

    @property
    def cameras(self) -> list[str]:
        return sorted(self.files["camera"].unique().to_pylist())

    def times(self, camera: str) -> tuple[np.ndarray, np.ndarray]:
        """Return when each of a camera's files starts, in order, and when it ends."""
        return self._camera(camera)[1:]

    def between(self, camera: str, start: float = -np.inf, end: float = np.inf) -> list[TimedFile]:
        """Return a camera's files that reach into a period, in order of time."""
        files, starts, ends = self._camera(camera)
        rows = files.take(np.flatnonzero((starts <= end) & (ends >= start)))
        return list(map(TimedFile._make, zip(*(column.to_pylist() for column in rows.columns), strict=True)))

    def before(self, file: TimedFile) -> Iterator[TimedFile]:
        """Yield the files of this one's camera that had ended when it began, the latest first."""
        files, starts, ends = self._camera(file.camera)
        for at in np.flatnonzero((starts < file.start) & (ends <= file.start + SLACK_SECONDS))[::-1]:
            yield TimedFile(**files.slice(at, 1).to_pylist()[0])

    def recording_of(self, file: TimedFile, start: float, end: float) -> list[TimedFile]:
        """Return the files of this one's recording that reach into a period, of which it must be one."""
        if not self.settings.join:
            return [file]
        # A file just outside the period may clash with one inside it.
        near = self.between(file.camera, start - 2 * SLACK_SECONDS, end + 2 * SLACK_SECONDS)
        whole = next(
            (r for r in recordings(near, self.settings) if any(f.name == file.name for f in r)), [file]
        )
        return [other for other in whole if other.start <= end and other.end >= start]

    def _camera(self, camera: str) -> tuple[pa.Table, np.ndarray, np.ndarray]:
        if camera not in self._by_camera:
            files = self.files.filter(pc.field("camera") == camera).sort_by("start").combine_chunks()
            starts = files["start"].to_numpy()
            self._by_camera[camera] = files, starts, starts + files["span"].to_numpy()
        return self._by_camera[camera]
