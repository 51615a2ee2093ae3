"""Write a `fast` run of any size from made-up scores, with an archive of links to one real video."""

import os
import shutil

import numpy as np
import pyarrow as pa
from scipy.ndimage import gaussian_filter1d

from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.storage import Location, short_hash
from dualvad_ray.store.entries import ROW_SCHEMA, CatalogEntry, table_of
from dualvad_ray.store.lock import claim
from dualvad_ray.store.run_manifest import MANIFEST
from dualvad_ray.store.shards import CATALOG, PEAKS, write_shard
from dualvad_ray.store.tables import HIGHEST_FIRST, SCHEMAS
from dualvad_ray.store.writer import SHARD_STEPS
from dualvad_ray.video.fingerprint import fingerprint
from dualvad_ray.video.synthetic import street, write_video

FPS, STRIDE, STEPS = 30, 16, 135  # A file lasts 72 seconds, so 500,000 of them last 10,000 hours.
FRAMES, STEPS_A_CLIP, STEPS_A_SEGMENT, PEAKS_A_VIDEO = STEPS * STRIDE, 9, 15, 3
FILES_A_FOLDER = 1200  # a camera's day


def name_of(number):
    day, file = divmod(number, FILES_A_FOLDER)
    return f"warehouse-north/camera-{day % 16:02}/day-{day // 16:04}/recording-{file:04}.mp4"


def write_archive(folder, files):
    """Return the catalog's entries. Each claims work of its own, as if no two files were alike."""
    noise = np.random.default_rng(0).integers(-12, 12, (240, 320, 1))  # Plain pictures would be too small.
    picture = (np.array(street().resize((320, 240))) + noise).clip(0, 255).astype(np.uint8)
    video = write_video(folder.parent / "original.mp4", [picture] * FRAMES, FPS)
    content, entries = fingerprint(Location.of(video)), []
    for number in range(files):
        file = folder / (name := name_of(number))
        if number % FILES_A_FOLDER == 0:
            file.parent.mkdir(parents=True)
            first = shutil.copy(video, file)
            status = os.stat(first)
        else:
            os.link(first, file)
        key = short_hash(number)
        entries.append(CatalogEntry(name, str(file), status.st_size, status.st_mtime_ns, content, key, name))
    return entries


def write_run(folder, entries, settings):
    with claim(Location.of(folder), MANIFEST) as held:
        run, random = OpenRun(Location.of(folder), pipeline_for(settings), held), np.random.default_rng(0)
        for start in range(0, len(entries), size := SHARD_STEPS // STEPS):
            tables = _tables(entries[start : start + size], random)
            run.catalog.add_shard(write_shard(run.folder, tables), tables[CATALOG])
        run.commit()


def _tables(entries, random):
    count, duration = len(entries), FRAMES / FPS
    names, frames = pa.array([entry.name for entry in entries]), np.arange(0, FRAMES, STRIDE)
    raw = random.normal(0.6, 0.05, (count, STEPS)).clip(0.01, 0.99)
    scores = gaussian_filter1d(raw, 10)
    probed = frames % (STEPS_A_CLIP * STRIDE) == 0
    centres, starts = frames[probed], frames[::STEPS_A_SEGMENT]

    def table(name, rows_a_video, **columns):
        """A column is given for each row, or once for all videos, or as one value."""

        def filled(column):
            if isinstance(column, pa.Array):
                return column
            return np.broadcast_to(column, (count, rows_a_video)).ravel()

        video = names.take(np.arange(count).repeat(rows_a_video))
        return pa.table({"video": video} | {n: filled(c) for n, c in columns.items()}).cast(SCHEMAS[name])

    def lists(values):
        flat = values.reshape(count * len(centres), -1)
        return pa.ListArray.from_arrays(np.arange(len(flat) + 1) * flat.shape[1], flat.ravel())

    yes = (raw[:, probed, None] + np.linspace(0.2, -0.2, 10)).clip(0.01, 0.99)
    shown = (centres[:, None] + STRIDE * np.arange(-9, 11, 2)).clip(0, FRAMES - STRIDE)
    thirds = scores.reshape(count, PEAKS_A_VIDEO, -1)
    peak = frames[thirds.argmax(axis=2) + np.arange(0, STEPS, STEPS // PEAKS_A_VIDEO)]
    costs = {"failed": False, "camera": None, "start": None, "span": duration, "clips": len(centres)}
    costs |= {
        "frames_encoded": 30,
        "model_seconds": 100.0,
        "answer_mass": float(len(centres)),
        "earlier": None,
        "head": None,
    }
    return {
        CATALOG: pa.table(
            [*table_of(entries).columns, *(pa.repeat(value, count) for value in costs.values())],
            schema=ROW_SCHEMA,
        ),
        "videos": table(
            "videos",
            1,
            uri=pa.array([entry.uri for entry in entries]),
            frames=FRAMES,
            fps=FPS,
            duration=duration,
            status="ok",
            error=pa.nulls(count),
            score=scores.max(axis=1, keepdims=True),
            allocated_score=0.6,
            camera=pa.nulls(count),
            start_time=pa.nulls(count),
            gaps=pa.nulls(count),
            predicted_score=pa.nulls(count),
            scoring_version=1,
            blank=pa.nulls(count),
        ),
        PEAKS: table(
            "events",
            PEAKS_A_VIDEO,
            start=(peak / FPS - 4).clip(0),
            end=(peak / FPS + 4).clip(0, duration),
            peak_time=peak / FPS,
            peak_score=thirds.max(axis=2),
            peak_frame=peak,
            kind="peak",
            id=pa.array([random.bytes(8).hex() for _ in range(peak.size)]),
            open=False,
            **dict.fromkeys(("camera", "start_time", "end_time"), pa.nulls(peak.size)),
            **dict.fromkeys(("label", "description", "reason", "region"), pa.nulls(peak.size)),
            **dict.fromkeys(("judgement", "judgement_score", "rule"), pa.nulls(peak.size)),
        ).sort_by(HIGHEST_FIRST),
        "clips": table(
            "clips",
            len(centres),
            frame=centres,
            frame_indices=lists(np.tile(shown, (count, 1))),
            yes_logprob=lists(np.log(yes)),
            no_logprob=lists(np.log(1 - yes)),
            digit_logprob=lists(yes[..., :0]),
        ),
        "timeline": table(
            "timeline",
            STEPS,
            frame=frames,
            time=frames / FPS,
            raw=raw,
            score=scores,
            probed=probed,
            clip=pa.array(np.tile(frames, count), mask=~np.tile(probed, count)),
            video_frames=FRAMES,
        ),
        "segments": table(
            "segments",
            len(starts),
            start_frame=starts,
            end_frame=starts + STEPS_A_SEGMENT * STRIDE,
            score=raw[:, ::STEPS_A_SEGMENT],
            allocated=2,
        ),
    }
