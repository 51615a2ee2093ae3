"""Tables of a scan's embeddings and of each label's scores, with the steps of its timeline."""

import itertools
from collections.abc import Collection, Iterator
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dualvad_ray.errors import InputError
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.scan.camera_heads import read_heads
from dualvad_ray.scoring.methods import method_for, pipeline_for
from dualvad_ray.scoring.results import StoredScores
from dualvad_ray.scoring.work import joined_entry, work_of
from dualvad_ray.storage import Location
from dualvad_ray.store.embeddings import embeddings_of, reading_embeddings, require_embeddings
from dualvad_ray.store.joined import MEMBERS, first_frames
from dualvad_ray.store.run import Run
from dualvad_ray.store.tables import scored_rows
from dualvad_ray.wording import some

_STEP, _NUMBERS = {"video": pa.string(), "frame": pa.int64(), "time": pa.float64()}, pa.list_(pa.float32())
SCHEMAS = {
    "embeddings": pa.schema(_STEP | dict.fromkeys(("embedding", "region", "region_embedding"), _NUMBERS)),
    "label_scores": pa.schema(_STEP | {"label": pa.string(), "score": pa.float64()}),
}
VIDEOS_AT_ONCE = 1000  # The steps of so many are held in memory.

ByVideo = Iterator[tuple[str, pa.Table]]


def each_video_of(run: Run, table: str, videos: Collection[str] | None = None) -> ByVideo:
    """Yield each scored video's name and its rows of one of these tables."""
    require_embeddings(run)
    scored = scored_rows(run.videos)["video"].to_pylist()
    names = scored if videos is None else sorted(set(scored) & set(videos))
    for first in range(0, len(names), VIDEOS_AT_ONCE):
        steps = dict(run.each_video("timeline", ["frame", "time"], names[first : first + VIDEOS_AT_ONCE]))
        yield from (_embeddings if table == "embeddings" else _label_scores)(run, steps)


def export_step_table(selection: Selection, folder: Location, table: str) -> int:
    """Write `embeddings` or `label_scores` as one Parquet file in a folder. Return the number of videos."""
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder} is a file; this format needs a folder")
    if others := folder.finished_files() - {name := f"{table}.parquet"}:
        raise InputError(f"{folder} holds other files, such as {min(others)}: choose an empty or new folder")
    require_embeddings(selection.run)
    folder.delete_abandoned_drafts()
    selection.run.warn_if_unfinished()
    videos, count = selection.videos["video"].to_pylist(), 0
    with (folder / name).writing() as stream, pq.ParquetWriter(stream, SCHEMAS[table]) as writer:
        for _, rows in each_video_of(selection.run, table, videos):
            writer.write_table(rows)
            count += 1
    return count


def _embeddings(run: Run, steps: dict[str, pa.Table]) -> ByVideo:
    for name, stored in embeddings_of(run, steps):
        frames = steps[name]["frame"].to_numpy()
        leading = stored.leading_regions(frames)
        of_regions = (
            _lists(values).take(pa.array(leading, mask=leading < 0))
            for values in (stored.regions.boxes, stored.regions.vectors)
        )
        columns = [*steps[name].columns, _lists(stored.at(frames)), *of_regions]
        yield name, pa.table(columns, schema=SCHEMAS["embeddings"])


def _label_scores(run: Run, steps: dict[str, pa.Table]) -> ByVideo:
    settings, entries, work_key = run.settings, run.entries(set(steps)), attrgetter("work_key")
    if not settings.scans:
        raise InputError(f"{run.folder} is no scan, so its scores have no labels")
    current = entries.keys() & set(run.scored_by_this_release()["video"].to_pylist())
    if lacking := steps.keys() - current:
        raise InputError(f"each label's scores need this release's scan of {some(lacking)}: see --rescore")
    pipeline, heads = pipeline_for(settings), read_heads(run.folder, settings, run.tables.cameras)
    labels = np.array([incident.label for incident in settings.screen.incidents], object)
    camera_of = dict(zip(*(run.videos[name].to_pylist() for name in ("video", "camera")), strict=True))
    for _, sharing in itertools.groupby(sorted(entries.values(), key=work_key), work_key):
        files = list(sharing)
        work = work_of(run.folder, joined := joined_entry(files[0], settings), method_for(settings))
        with reading_embeddings(run, files[0].name):
            firsts = np.zeros(1, int) if joined.is_file else first_frames(work.outputs.read(MEMBERS))
            cameras = {camera_of[file.name] or "" for file in files}
            by_camera = {
                camera: StoredScores(pipeline, work, heads.get(camera)).findings for camera in cameras
            }
        for file in files:
            findings, own = by_camera[camera_of[file.name] or ""], steps[file.name]
            assert findings is not None
            frames = own["frame"].to_numpy() + firsts[0 if joined.is_file else file.place]
            scores = findings.label_scores[findings.frames.searchsorted(frames, side="right") - 1]
            rows = own.take(np.arange(len(own)).repeat(len(labels)))
            columns = [*rows.columns, np.tile(labels, len(own)), scores.ravel()]
            yield file.name, pa.table(columns, schema=SCHEMAS["label_scores"])


def _lists(rows: np.ndarray) -> pa.Array:
    starts = np.arange(len(rows) + 1) * rows.shape[1]
    return pa.ListArray.from_arrays(starts, rows.astype(np.float32).ravel())
