"""Turn a run's committed parts into its tables. A new smoothing or threshold redoes only this."""

import platform
import time
from collections import Counter
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from dualvad_ray import __version__
from dualvad_ray.core.sampling import Plan
from dualvad_ray.io.run import Run
from dualvad_ray.io.tables import SCHEMAS, answer_mass
from dualvad_ray.io.video import VideoIndex
from dualvad_ray.io.work import VideoWork, read_arrays, read_table, write_table
from dualvad_ray.probing.job import Job
from dualvad_ray.probing.results import Result, Sampled, find_events, make_result
from dualvad_ray.probing.stages import WHOLE_VIDEO, read_segmentation

PACKAGES = ("av", "numpy", "pyarrow", "ray", "torch", "transformers")


def finish(job: Job, skipped: int) -> Run:
    rows, timelines, segments = [], {}, []
    totals: Counter[str] = Counter()
    for video, (result, spent) in zip(
        job.videos, job.each(lambda work: _collect(job, work), job.videos), strict=True
    ):
        totals.update(spent)
        if isinstance(result, str):
            rows.append({"video": video.name, "uri": video.uri, "status": "failed", "error": result})
            continue
        rows.append({"uri": video.uri, **result.summary()})
        timelines[video.name] = (result.timeline, result.duration)
        segments.append(result.segments)

    tables = {
        "videos": pa.Table.from_pylist(rows, SCHEMAS["videos"]),
        "timeline": pa.concat_tables(
            [SCHEMAS["timeline"].empty_table(), *(t for t, _ in timelines.values())]
        ),
        "events": find_events(timelines, job.settings.events),
    }
    if job.settings.segments.enabled:
        tables["segments"] = pa.concat_tables([SCHEMAS["segments"].empty_table(), *segments])
    for name, table in tables.items():
        write_table(job.folder / name / "part-0.parquet", table)
    for name in SCHEMAS:
        for path in (job.folder / name).files():
            if path.endswith(".tmp"):  # Left by a writer that was killed.
                (job.folder / name / path).delete()

    earlier = job.before.info["timings"].get("wall_seconds", 0) if job.before else 0
    job.write_manifest(
        finished=True,
        versions={"dualvad-ray": __version__, "python": platform.python_version()}
        | {p: version(p) for p in PACKAGES},
        timings={
            "wall_seconds": earlier + time.monotonic() - job.started,
            "model_seconds": totals["seconds"],
        },
        counts={
            "videos": len(rows),
            "failed": len(rows) - len(timelines),
            "skipped_files": skipped,
            "frames_encoded": totals["frames_encoded"],
            "clips_probed": totals["clips"],
        },
        answer_mass=totals["mass"] / totals["clips"] if totals["clips"] else None,
    )
    return Run(job.folder)


def _collect(job: Job, work: VideoWork) -> tuple[Result | str, dict[str, Any]]:
    """Return a video's result, or why it failed, and the work that went into it."""
    parts, settings = job.parts[work.video.key], job.settings
    if any(part.startswith("features/") for part in parts):
        (work / "features").delete()
    if "failed.json" in parts:
        return work.why_failed(), {}
    read = [
        read_table(work.clips(part.removeprefix("clips/")))
        for part in sorted(parts)
        if part.startswith("clips/")
    ]
    clips = pa.concat_tables([table for table, _ in read])
    index = read_arrays(work / "index.npz", VideoIndex)
    damage, sampled = [index.damage], None
    if settings.segments.enabled:
        whole = [read_table(work / WHOLE_VIDEO)] if WHOLE_VIDEO in parts else []
        read += whole
        segmentation, stored = read_segmentation(work), (work / "plan.json").read_json()
        sampled = Sampled(
            segmentation, np.array(stored["scores"]), Plan(**stored["plan"]), whole[0][0] if whole else None
        )
        damage.append(segmentation.damage)
    damage += [note["damage"] for _, note in read]
    spent = {
        "clips": len(clips),
        "mass": float(answer_mass(clips, settings.probe).sum()),
        **{name: sum(note[name] for _, note in read) for name in ("frames_encoded", "seconds")},
    }
    first_damage = next(filter(None, damage), "")
    return make_result(work.video.name, index, first_damage, clips, sampled, settings), spent
