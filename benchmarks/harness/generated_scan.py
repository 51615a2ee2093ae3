"""Write a scan of any length: ten cameras in files of an hour, with made-up scores and embeddings.

The embeddings are mixtures of a real scan's, so they vary as real ones do. Every step has its own, as if the
cameras were busy all the time. The files are links to one generated video.
"""

import os
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from benchmarks.harness.footage import repeated, shots
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.scan.decode import UNIT_STEPS
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.storage import Location, short_hash
from dualvad_ray.store.embeddings import EMBEDDINGS, embeddings_of
from dualvad_ray.store.entries import ROW_SCHEMA, CatalogEntry
from dualvad_ray.store.lock import claim
from dualvad_ray.store.outputs import INDEX, FolderStore
from dualvad_ray.store.run_manifest import MANIFEST
from dualvad_ray.store.shards import CATALOG, write_shard
from dualvad_ray.store.tables import SCHEMAS
from dualvad_ray.store.writer import SHARD_STEPS
from dualvad_ray.video.clips import step_frames
from dualvad_ray.video.fingerprint import fingerprint

CAMERAS, EVENTS_AN_HOUR, SCENE_STEPS, START = 10, 100, 20, datetime(2026, 1, 5, tzinfo=UTC)


def write_scan(folder, real, hours, each_hour=lambda name, vectors: None):
    """Write `folder/run` with the settings of the `real` run. `each_hour` is shown each file's embeddings."""
    random, settings = np.random.default_rng(0), real.settings
    video = repeated(shots(folder / "minute.mp4", [900], fps=15, size=(320, 240)), folder / "hour.mp4", 60)
    index, content = open_video(Location.of(video), settings).index, fingerprint(Location.of(video))
    steps, stored_index = step_frames(index, settings.clips), INDEX.format.encode(index)
    names = real.videos["video"].to_pylist()
    seen = np.concatenate([own.vectors for _, own in embeddings_of(real, names)], dtype=np.float32)
    flicker = random.normal(0, 0.25 / len(seen) ** 0.5, (20_000, len(seen))).astype(np.float32) @ (
        seen - seen.mean(0)
    )
    with claim(Location.of(folder / "run"), MANIFEST) as held:
        run, tables = OpenRun(Location.of(folder / "run"), pipeline_for(settings), held), []
        for number in range(hours):
            camera, start = f"camera{number % CAMERAS}", START + timedelta(hours=number // CAMERAS)
            os.link(video, file := folder / f"{camera}_{start:%Y%m%d_%H%M%S}.mp4")
            status, key = file.stat(), short_hash(number)
            entry = CatalogEntry(
                file.name, str(file), status.st_size, status.st_mtime_ns, content, key, file.name
            )
            mixed = random.integers(len(seen), size=(len(steps) // SCENE_STEPS + 1, 3))
            scenes = np.einsum(
                "sm,smw->sw", random.dirichlet([1] * 3, len(mixed)).astype(np.float32), seen[mixed]
            )
            vectors = (
                scenes.repeat(SCENE_STEPS, 0)[: len(steps)]
                + flicker[random.integers(20_000, size=len(steps))]
            )
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            each_hour(file.name, vectors)
            _write_work(FolderStore(run.folder, key), stored_index, steps, vectors.astype(np.float16))
            tables.append(_tables(entry, camera, start, index, steps, settings, random))
            if len(tables) * len(steps) >= SHARD_STEPS or number == hours - 1:
                joined = {name: pa.concat_tables(each[name] for each in tables) for name in tables[0]}
                run.catalog.add_shard(write_shard(run.folder, joined), joined[CATALOG])
                tables = []
        run.commit()


def _write_work(store, index, steps, vectors):
    """The parts are not compressed, which saves most of the time that this would take."""
    store.save(INDEX.name, index)
    for unit, first in enumerate(range(0, len(steps), UNIT_STEPS)):
        own = slice(first, first + UNIT_STEPS)
        file = (store.folder / EMBEDDINGS.of(unit).name).path
        np.savez(file, frames=steps[own], vectors=vectors[own], moved=np.zeros(len(steps[own])), damage="")


def _tables(entry, camera, start, index, steps, settings, random):
    times, scores = index.times[steps], random.uniform(0.1, 0.3, len(steps))
    events = []
    for at in np.linspace(20, len(steps) - 20, EVENTS_AN_HOUR).astype(int).tolist():
        scores[at - 4 : at + 4] = height = random.uniform(0.55, 1)
        first, last = times[at - 4], times[at + 4]
        events.append(
            {"video": entry.name, "start": first, "end": last, "peak_time": times[at], "peak_score": height}
            | {
                "peak_frame": steps[at],
                "kind": "alarm",
                "id": random.bytes(8).hex(),
                "open": False,
                "camera": camera,
            }
            | {"start_time": start + timedelta(seconds=first), "end_time": start + timedelta(seconds=last)}
            | {"label": settings.screen.incidents[at % len(settings.screen.incidents)].label}
        )
    video = {
        "video": entry.name,
        "uri": entry.uri,
        "frames": index.frames,
        "fps": index.fps,
        "duration": index.end,
    }
    video |= {"status": "ok", "score": scores.max(), "camera": camera, "start_time": start, "gaps": []}
    video["scoring_version"] = 1
    row = entry._asdict() | {"failed": False, "camera": camera, "start": start.timestamp(), "span": index.end}
    timeline = [
        pa.repeat(entry.name, len(steps)),
        steps,
        times,
        scores,
        scores,
        scores < 0,
        pa.nulls(len(steps), "int64"),
        np.full(len(steps), index.frames),
    ]
    return {
        CATALOG: pa.Table.from_pylist([row], ROW_SCHEMA),
        "videos": pa.Table.from_pylist([video], SCHEMAS["videos"]),
        "events": pa.Table.from_pylist(events, SCHEMAS["events"]),
        "timeline": pa.table(timeline, schema=SCHEMAS["timeline"]),
    }
