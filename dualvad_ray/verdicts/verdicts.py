"""Verdicts, corrected labels and notes, laid on a run's footage as it is now.

They belong to a span of a camera's time, or of a video that has no camera or time. Events come and go with
thresholds and lists, and take whatever lies on their footage.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.sites import camera_path
from dualvad_ray.config.rules import object_named
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.growth import has_grown, opening_of
from dualvad_ray.store.migrations import camera_of_verdict
from dualvad_ray.store.run_files import RunFiles, TableRow, span_of
from dualvad_ray.store.tables import TAMPERING_LABELS
from dualvad_ray.verdicts.layers import FIELDS, TRACK_LENGTH, Layers, Place, subjects_of
from dualvad_ray.verdicts.log import REAL, Change, Remarks, VerdictLog
from dualvad_ray.verdicts.overlay import Overlay
from dualvad_ray.video.names import split_stream, stream_name

CAMERA, VIDEO = "camera ", "video "  # how the name of a track begins
LEAST_SECONDS = 0.05  # A span that reaches less far into a file does not count for it.


class VerdictSpan(NamedTuple):
    """Some seconds of one video that have a verdict."""

    start: float
    end: float
    verdict: str
    piece: int  # The spans of one verdict, in files that follow each other, have the same number.


class Verdicts:
    """Reads and adds to what people have said about the run that `files` belong to."""

    def __init__(self, files: RunFiles, log: VerdictLog | None = None) -> None:
        self.files, self.log = files, log or VerdictLog(files.run.folder)
        self._places: dict[str, Place | None] = {}
        self._laid: tuple[list[str], Layers] | None = None

    def add(
        self,
        excerpt: Excerpt,
        remarks: Remarks,
        event: pa.Table | None = None,
        others: pa.Table | None = None,
    ) -> str:
        """Store remarks about an excerpt, and return the name by which `log.undo` takes them back.

        The label of the excerpt's `event` stays with a verdict, whatever becomes of that. The `others`, which
        overlap it, stay as they are.
        """
        (about,), (label,) = (
            (subjects_of(event).to_pylist(), event["label"].to_pylist()) if event else ([None], [None])
        )
        beside = sorted(set(subjects_of(others).to_pylist()) - {about}) if others else []
        entry = self.files.run.entries({excerpt.video}).get(excerpt.video)
        change = Change(
            **remarks.model_dump(include=set(FIELDS)),
            written=datetime.now(UTC),
            video=entry.video_id if entry else excerpt.video,
            content=entry.content if entry else "",
            start=excerpt.start,
            end=excerpt.end,
            span=span_of(self.files.scored_row(excerpt.video)),
            opening=opening_of(self.files.run.folder, entry.key).ravel().tolist() if entry else [],
            label=label if remarks.verdict else None,
            about=about if beside else None,
            beside=beside or None,
            camera=excerpt.camera,
            camera_path=self._path_of(excerpt),
            start_time=excerpt.time_of_day(excerpt.start),
            end_time=excerpt.time_of_day(excerpt.end),
        )
        name = self.log.add(change)
        self._places[name] = _by_the_clock(change, excerpt.camera) or Place(
            VIDEO + excerpt.video, change.start, change.end
        )
        return name

    def on(self, events: pa.Table) -> pa.Table:
        """Add the columns `verdict`, `corrected_label` and `note` to a table with the columns of events.

        An event takes what lies on its peak, or else what lies mostly within it. But it is real if anything
        in it is, and a false alarm only if its peak is.
        """
        layers = self._layers()
        line = np.array(_on_the_line(events, layers.tracks))
        subjects = subjects_of(events).to_numpy() if layers.own else np.empty(0)
        for field in FIELDS:
            # An event that has been renamed has no layer. It is real if anything in its footage is.
            values = _values_on(layers.footage if field == "verdict" else layers.latest[field], field, *line)
            for (track, subject), layer in layers.own.items():
                own = np.flatnonzero(line[0] // TRACK_LENGTH == track)
                own = own[subjects[own] == subject]
                values[own] = _values_on(layer[field], field, *line[:, own])
            events = events.append_column(field, pa.array(values, pa.string()))
        return events

    def label_of(self, piece: int, fields: Sequence[str] = ("corrected_label", "label")) -> str | None:
        """Return the corrected label of a verdict's span, or else the one that it had when it was marked."""
        overlays, footage = (layers := self._layers()).latest, layers.footage
        middle = np.array([(footage.starts[piece] + footage.ends[piece]) // 2])
        found = ((overlays[field], overlays[field].at(middle)[0]) for field in fields)
        return next((overlay.values[at] for overlay, at in found if at >= 0), None)

    def pieces_on_incidents(self) -> list[int]:
        """Return the pieces that have a verdict, but for those about a camera that was tampered with."""
        pieces = range(len(self._layers().footage.values))
        return [piece for piece in pieces if self.label_of(piece) not in TAMPERING_LABELS]

    def is_on_an_object(self, piece: int) -> bool:
        """Say whether a verdict was given on an event of a person or a vehicle."""
        return object_named(self.label_of(piece, ["label"]) or "") is not None

    def real_without(self, events: pa.Table) -> list[int]:
        """Return the pieces that are marked real, and that none of the real ones among some events reach."""
        layers = self._layers()
        starts, ends, _ = _on_the_line(events.filter(pc.field("verdict") == REAL), layers.tracks)
        overlay, order = layers.footage, np.argsort(starts)
        reached = np.maximum.accumulate(np.append(-1, ends[order]))  # by the events up to each
        is_left = reached[np.searchsorted(starts[order], overlay.ends)] <= overlay.starts
        return [piece for piece in np.flatnonzero(is_left).tolist() if overlay.values[piece] == REAL]

    def by_video(self, pieces: Iterable[int] | None = None) -> dict[str, list[VerdictSpan]]:
        """Return the spans of each video that have a verdict, in order. By default all pieces count."""
        layers = self._layers()
        tracks, overlay, spans = layers.tracks, layers.footage, defaultdict(list)
        for piece in range(len(overlay.values)) if pieces is None else pieces:
            number, start = divmod(overlay.starts[piece], TRACK_LENGTH)
            place = Place(tracks[number], start / 1000, overlay.ends[piece] % TRACK_LENGTH / 1000)
            for name, first, last in self._in_files(place):
                spans[name].append(VerdictSpan(first, last, overlay.values[piece], piece))
        lengths = {n: span_of(row) for n, row in self.files.rows(spans).items() if row["status"] != "failed"}
        return {
            name: [
                span._replace(end=min(span.end, round(length, 3)))
                for span in spans[name]
                if span.start < length
            ]
            for name, length in lengths.items()
        }

    def videos_under(self, events: pa.Table) -> set[str]:
        """Return the videos that any of the events reach into."""
        names = set(events["video"].to_pylist())
        timed = events.select(["camera", "start_time", "end_time"]).drop_null().to_pylist()
        for camera, start, end in map(dict.values, timed):
            names.update(
                name
                for name, *_ in self._in_files(Place(CAMERA + camera, start.timestamp(), end.timestamp()))
            )
        return names

    def _in_files(self, place: Place) -> Iterator[tuple[str, float, float]]:
        if place.track.startswith(VIDEO):
            yield place.track.removeprefix(VIDEO), place.start, place.end
            return
        for file in self.files.timetable.between(place.track.removeprefix(CAMERA), place.start, place.end):
            start, end = max(place.start - file.start, 0), min(place.end - file.start, file.span)
            if end - start >= min(LEAST_SECONDS, (place.end - place.start) / 2):
                yield file.name, round(start, 3), round(end, 3)

    def _layers(self) -> Layers:
        changes = self.log.changes
        if (laid := self._laid) is None or laid[0] != list(changes):
            self._place({name: change for name, change in changes.items() if name not in self._places})
            placed = [(change, place) for name, change in changes.items() if (place := self._places[name])]
            laid = self._laid = list(changes), Layers(placed)
        return laid[1]

    def _place(self, changes: dict[str, Change]) -> None:
        """Follow each change's video if it is still there: its name, camera or time may have changed."""
        if not changes:
            return
        run, video_ids = self.files.run, [change.video for change in changes.values()]
        entries = run.tables.entries().filter(pc.field("video_id").isin(video_ids))
        by_video_id = {entry["video_id"]: entry for entry in entries.to_pylist()}
        rows = self.files.rows(entries["name"].to_pylist())

        def row_of(change: Change) -> TableRow | None:
            entry = by_video_id.get(change.video)
            if not entry or (row := rows.get(entry["name"])) is None or row["status"] == "failed":
                return None
            if change.content == entry["content"] or not (change.content and entry["content"]):
                return row
            now = span_of(row), opening_of(run.folder, entry["key"])
            return row if has_grown(change.span, np.array(change.opening), *now) else None

        for name, change in changes.items():
            if (row := row_of(change)) is None:
                self._places[name] = _by_the_clock(change, self._camera_of(change))
            elif row["camera"] and row["start_time"]:
                start, stored = (
                    row["start_time"].timestamp() + change.start,
                    _by_the_clock(change, row["camera"]) or change,
                )
                self._places[name] = Place(CAMERA + row["camera"], start, start + stored.end - stored.start)
            else:
                self._places[name] = Place(VIDEO + row["video"], change.start, change.end)

    def _path_of(self, excerpt: Excerpt) -> str | None:
        return camera_path(excerpt.pieces[0].row["uri"], self.files.run.settings.cameras)

    def _camera_of(self, change: Change) -> str | None:
        """Return what this run calls the camera of a change whose video it does not have, if it has that."""
        if change.camera is None:
            return None
        cameras, (camera, stream) = self.files.run.tables.cameras, split_stream(change.camera)
        if change.camera_path:
            found = cameras.most_like(change.camera_path, camera)
        else:
            found = camera_of_verdict(cameras, camera, change.video)
        return found and stream_name(found, stream)


def _values_on(
    overlay: Overlay, field: str, starts: np.ndarray, ends: np.ndarray, peaks: np.ndarray
) -> np.ndarray:
    """Return one field's value for each of some events, or None."""
    at_peak = overlay.at(peaks)
    if field == "verdict":
        pieces = np.where((real := overlay.inside(starts, ends, REAL)) >= 0, real, at_peak)
    else:
        pieces = np.where(at_peak >= 0, at_peak, overlay.inside(starts, ends))
    return np.array([*overlay.values, None], object)[pieces]


def _by_the_clock(change: Change, camera: str | None) -> Place | None:
    if camera and change.start_time and change.end_time:
        return Place(CAMERA + camera, change.start_time.timestamp(), change.end_time.timestamp())
    return None


def _on_the_line(events: pa.Table, tracks: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return where the events start, end and peak. Those on none of the tracks lie before the line."""
    is_timed = pc.and_(events["camera"].is_valid(), events["start_time"].is_valid())
    track = pc.binary_join_element_wise(
        pc.if_else(is_timed, CAMERA, VIDEO), pc.if_else(is_timed, events["camera"], events["video"]), ""
    )
    origins = TRACK_LENGTH * pc.index_in(track, pa.array(tracks, pa.string())).fill_null(
        -1
    ).to_numpy().astype(np.int64)

    def milliseconds(side: str) -> np.ndarray:
        by_clock = events[f"{side}_time"].cast(pa.int64()).fill_null(0).to_numpy()
        in_video = (1000 * events[side].to_numpy()).round().astype(np.int64)
        return origins + np.where(is_timed.to_numpy(), by_clock, in_video)

    starts, ends = milliseconds("start"), milliseconds("end")
    to_peak = (1000 * (events["peak_time"].to_numpy() - events["start"].to_numpy())).astype(np.int64)
    # A step lasts far longer than the times are rounded by, so its first moments are surely in it.
    return starts, ends, np.maximum(np.minimum(starts + to_peak + 5, ends - 1), starts)
