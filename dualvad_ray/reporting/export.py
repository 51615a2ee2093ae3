"""Scores in the forms that other tools read."""

import csv
import io
import json
from collections import Counter

from dualvad_ray.errors import InputError
from dualvad_ray.io.names import without_suffix
from dualvad_ray.io.run import Run
from dualvad_ray.io.storage import Location
from dualvad_ray.io.tables import by_video


def export_probe_vad(run: Run, folder: Location) -> int:
    """Write one `<video>.json` each, from centre frame to unsmoothed score. Return how many."""
    videos = by_video(run.timeline)
    # Probe-VAD's folder is flat. Only videos whose names would clash keep their folders and extension.
    short = {name: without_suffix(name.rpartition("/")[2]) for name in videos}
    uses = Counter(name.casefold() for name in short.values())
    files = {
        name: f"{short[name] if uses[short[name].casefold()] == 1 else _relative(name)}.json"
        for name in videos
    }
    if folder.exists() and (not folder.is_folder() or folder.files().keys() - set(files.values())):
        raise InputError(f"{folder} holds other files: choose an empty or new folder")
    for name, steps in videos.items():
        scores = dict(zip(steps["frame"].to_pylist(), steps["raw"].to_pylist(), strict=True))
        (folder / files[name]).write(json.dumps(scores).encode())
    return len(videos)


def export_events(run: Run, file: Location) -> int:
    """Write the events as CSV, highest first. Return how many."""
    if file.is_folder():
        raise InputError(f"{file} is a folder; the CSV needs a file name")
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(run.events.column_names)
    writer.writerows([_cell(value) for value in event.values()] for event in run.events.to_pylist())
    file.write(text.getvalue().encode("utf-8-sig"))  # Without the BOM, Excel garbles accents.
    return len(run.events)


def _relative(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", ".", ".."))


def _cell(value: object) -> object:
    """Keep a spreadsheet from running a file name as a formula."""
    if isinstance(value, str):
        return (
            f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in "\t\r" else value
        )
    return round(value, 6) if isinstance(value, float) else value
