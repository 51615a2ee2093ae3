"""Scores, events and verdicts in the forms that other tools read."""

import codecs
import csv
import io
import json
import logging
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

import pyarrow.compute as pc

from dualvad_ray.config import Settings
from dualvad_ray.errors import InputError
from dualvad_ray.evaluation.export_note import EXPORT_NOTE, write_export_note
from dualvad_ray.evaluation.scores import run_scores
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.reporting.times import iso_time
from dualvad_ray.storage import Location
from dualvad_ray.store.tables import scored_rows
from dualvad_ray.verdicts.log import REAL
from dualvad_ray.video.names import without_suffix
from dualvad_ray.wording import some

log = logging.getLogger(__name__)


def export_probe_vad(selection: Selection, folder: Location) -> int:
    """Write one `<video>.json` each, from centre frame to unsmoothed score. Return how many."""
    run, scored = selection.run, scored_rows(selection.videos)
    videos = scored["video"].to_pylist()
    # Probe-VAD's folder is flat. Only videos whose names would clash keep their folders and extension.
    short = {name: without_suffix(name.rpartition("/")[2]) for name in videos}
    uses = Counter(name.casefold() for name in short.values())
    files = {
        name: f"{short[name] if uses[short[name].casefold()] == 1 else _relative(name)}.json"
        for name in videos
    }
    if folder.exists() and (
        not folder.is_folder() or folder.finished_files() - {*files.values(), EXPORT_NOTE}
    ):
        raise InputError(f"{folder} holds other files: choose an empty or new folder")
    folder.delete_abandoned_drafts(recursive=True)
    write_export_note(folder, run_scores(run), scored, files)
    for name, steps in run.each_video(
        "timeline", ["frame", "raw"], None if selection.is_everything else videos
    ):
        scores = dict(zip(steps["frame"].to_pylist(), steps["raw"].to_pylist(), strict=True))
        (folder / files[name]).write(json.dumps(scores).encode())
    return len(videos)


def export_events(selection: Selection, file: Location) -> int:
    """Write the events as CSV, highest first. Return how many."""
    if file.is_folder():
        raise InputError(f"{file} is a folder; the CSV needs a file name")
    events, settings = selection.events, selection.run.settings
    selection.run.warn_if_unfinished()
    with file.writing() as stream:
        stream.write(codecs.BOM_UTF8)  # Excel needs it to read accents.
        stream.write(_csv_lines([events.column_names]))
        for batch in events.to_batches(max_chunksize=10_000):
            stream.write(
                _csv_lines(
                    [_cell(value, settings) for value in event.values()] for event in batch.to_pylist()
                )
            )
    return len(events)


def export_annotations(selection: Selection, file: Location) -> int:
    """Write the verdicts as annotations in seconds, and return how many videos those name.

    A video is listed with each span that is marked real, or as normal if its events are all false alarms.
    """
    if file.is_folder():
        raise InputError(f"{file} is a folder; the annotations need a file name")
    judged, chosen = selection.verdicts.by_video(), set(selection.videos["video"].to_pylist())
    events = selection.verdicts.on(selection.run.events)
    unreviewed = selection.verdicts.videos_under(events.filter(pc.field("verdict").is_null()))
    real = [(name, s) for name in sorted(judged.keys() & chosen) for s in judged[name] if s.verdict == REAL]
    abnormal = {name for name, _ in real}
    normal = sorted(judged.keys() & chosen - abnormal - unreviewed)
    if not (abnormal or normal):
        raise InputError(
            "no chosen video has a real event, or only false alarms: mark some in `dualvad review`"
        )
    if unsure := abnormal & unreviewed:
        log.warning("These videos also have events with no verdict, which count as normal: %s.", some(unsure))
    label_of, settings = selection.verdicts.label_of, selection.run.settings
    rows = [
        *((_as_a_path(name), s.start, s.end, _cell(label_of(s.piece) or "", settings)) for name, s in real),
        *((_as_a_path(name), "", "", "") for name in normal),
    ]
    file.write(codecs.BOM_UTF8 + _csv_lines([("video", "start_seconds", "end_seconds", "class"), *rows]))
    return len(abnormal) + len(normal)


def _as_a_path(name: str) -> str:
    """Keep a spreadsheet from running a name as a formula, in a way by which it still names its video."""
    return f"./{name}" if _is_formula(name) else name


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))


def _csv_lines(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue().encode()


def _relative(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", ".", ".."))


def _cell(value: object, settings: Settings) -> object:
    """Keep a spreadsheet from running a file name as a formula."""
    if isinstance(value, datetime):
        return iso_time(value, settings)
    if isinstance(value, bool):  # Unquoted cells are all numbers.
        return str(value).lower()
    if isinstance(value, list):  # A region is written as a mask is.
        return ",".join(map(str, value))
    if isinstance(value, str):
        return f"'{value}" if _is_formula(value) else value
    return round(value, 6) if isinstance(value, float) else value
