"""A span of a run's footage, such as an event, which may go through several files of a recording."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from PIL import Image

from dualvad_ray.cameras.recordings import SLACK_SECONDS
from dualvad_ray.errors import InputError, VideoError
from dualvad_ray.store.joined import JoinedVideo, Member, joined_index
from dualvad_ray.store.run_files import RunFiles, TableRow, span_of
from dualvad_ray.store.tables import SCHEMAS, time_of_day
from dualvad_ray.timeline.scores import steps_between
from dualvad_ray.video.footage import Footage

MARGIN_SECONDS = 3.0  # A person is shown this much before and after an event.


class Piece(NamedTuple):
    """One file of an excerpt, and the seconds at which it starts and ends."""

    row: TableRow
    start: float
    end: float


class OpenExcerpt(NamedTuple):
    """An excerpt's frames as one video, and the second at which the first of them is shown."""

    video: JoinedVideo
    start: float
    missing: str  # why a part of the span is left out; empty if none is


@dataclass(frozen=True)
class Excerpt:
    """All of its seconds count from the start of `video` and on through the next files, as an event's do."""

    files: RunFiles
    video: str
    start: float
    end: float
    pieces: tuple[Piece, ...]
    essential: tuple[float, float]  # the span without its margins

    @classmethod
    def of(cls, files: RunFiles, video: str, start: float, end: float, margin: float = 0) -> Self:
        """Find the span's files. It is cut to its recording, and a margin also ends at a gap."""
        if not -math.inf < start < end < math.inf:
            raise InputError("a span must end after it starts")
        row, first, last = files.scored_row(video), start - margin, end + margin
        # A camera's files may each be a little longer or shorter than their names say.
        around = files.recording_around(
            row, 2 * min(first, 0) - SLACK_SECONDS, 2 * max(last, 0) + SLACK_SECONDS
        )
        names, offsets = [file.name for file in around], np.cumsum([0, *(file.span for file in around)])
        offsets = (offsets - offsets[names.index(video)]).tolist()
        inside = [
            at for at in range(len(names)) if offsets[at] < last - 1e-6 and offsets[at + 1] > first + 1e-6
        ]
        if not inside or offsets[-1] <= start or offsets[0] >= end:
            raise InputError(f"{video} has no footage from second {start:g} to {end:g}")
        rows = files.rows([names[at] for at in inside])
        pieces = tuple(
            Piece(rows[names[at]], offsets[at], offsets[at] + span_of(rows[names[at]])) for at in inside
        )
        for piece in pieces:
            for gap in piece.row["gaps"] or ():
                if piece.start + gap["end"] <= start + 1e-6:
                    first = max(first, piece.start + gap["end"])
                elif piece.start + gap["start"] >= end - 1e-6:
                    last = min(last, piece.start + gap["start"])
        excerpt = cls(files, video, max(first, offsets[0]), min(last, offsets[-1]), pieces, (start, end))
        return replace(
            excerpt, pieces=tuple(p for p in pieces if p.start < excerpt.end and p.end > excerpt.start)
        )

    @classmethod
    def at(cls, files: RunFiles, video: str, second: float) -> Self:
        """Find the one frame that is shown at a second. The span starts just after, against rounding."""
        return cls.of(files, video, second + 1e-3, second + 2e-3)

    def first_picture(self) -> Image.Image:
        return next(self.open().video.pictures([0]))

    @property
    def camera(self) -> str | None:
        return self.pieces[0].row["camera"]

    def piece_at(self, seconds: float) -> Piece:
        """Return the file that is shown at a second."""
        return next((piece for piece in self.pieces if seconds < piece.end - 1e-6), self.pieces[-1])

    def time_of_day(self, seconds: float) -> datetime | None:
        """Return when a second was recorded, by the clock of the file that it lies in."""
        piece = next((piece for piece in self.pieces if seconds <= piece.end), self.pieces[-1])
        start = piece.row["start_time"]
        return time_of_day(start and start.timestamp(), seconds - piece.start)

    def timeline(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the second and the score of each step. The first may have begun before the excerpt."""
        starts = {piece.row["video"]: piece.start for piece in self.pieces}
        steps = dict(self.files.run.each_video("timeline", ["time", "score"], starts))
        if steps.keys() != starts.keys():
            raise InputError(f"{self.video} is no longer in the run")
        times = np.concatenate([steps[name]["time"].to_numpy() + start for name, start in starts.items()])
        scores = np.concatenate([steps[name]["score"].to_numpy() for name in starts])
        inside = steps_between(times, self.start, self.end)
        return times[inside].clip(min=self.start), scores[inside]

    def open(self) -> OpenExcerpt:
        """Open the files. Where some are gone, the first unbroken part that is left stands for the whole."""
        entries = self.files.run.entries({piece.row["video"] for piece in self.pieces})
        opened, problem = list[tuple[Piece, Footage]](), None
        for piece in self.pieces:
            try:
                opened.append((piece, self.files.open(entries.get(piece.row["video"]))))
            except VideoError as error:
                problem = problem or (error if self._is_essential(piece) else None)
                if any(self._is_essential(earlier) for earlier, _ in opened):
                    break
                opened = []
        if not any(self._is_essential(piece) for piece, _ in opened):
            raise problem or VideoError(f"{self.video} has no footage there")
        members, videos = [], [video for _, video in opened]
        for piece, video in opened:
            frames = steps_between(video.index.times, self.start - piece.start, self.end - piece.start)
            members.append(Member(entries[piece.row["video"]], frames.start, frames.stop, True))
        index = joined_index(members, [video.index for video in videos])
        joined = JoinedVideo(members, index, lambda place, frames, size: videos[place].read(frames, size))
        start = opened[0][0].start + videos[0].index.time_of(members[0].first)
        return OpenExcerpt(joined, start, str(problem or ""))

    def _is_essential(self, piece: Piece) -> bool:
        return piece.start < self.essential[1] - 1e-6 and piece.end > self.essential[0] + 1e-6


def moment_table(
    files: RunFiles, moments: Sequence[tuple[str, float, float, float]], scores: Iterable[float | None] = ()
) -> pa.Table:
    """Give spans that are no events the columns of events. Each is a video, a start, an end and a peak."""
    rows, listed = files.rows({video for video, *_ in moments}), []
    for (video, start, end, peak), score in itertools.zip_longest(moments, scores):
        began = rows[video]["start_time"] and rows[video]["start_time"].timestamp()
        listed.append(
            {"video": video, "start": start, "end": end, "peak_time": peak, "camera": rows[video]["camera"]}
            | {
                "start_time": time_of_day(began, start),
                "end_time": time_of_day(began, end),
                "peak_score": score,
            }
        )
    return pa.Table.from_pylist(listed, SCHEMAS["events"])
