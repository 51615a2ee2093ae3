"""A stand-in for the model. It shows what the pipeline does and costs; its scores mean nothing."""

import contextlib
import functools
import json
import math
import os
import sys
import time
import uuid
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from dualvad_ray.datasets.sources import Sources
from dualvad_ray.pipeline.failures import recording_failures
from dualvad_ray.pipeline.pipeline import News, PendingUnits, Pipeline, Report
from dualvad_ray.pipeline.stage import Signals
from dualvad_ray.runs.scoring_job import score_videos
from dualvad_ray.scoring.methods import method_for, pipeline_for
from dualvad_ray.scoring.work import work_of
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.tables import SCHEMAS

with contextlib.suppress(ImportError):  # The tests for a GPU need no Ray.
    import ray

    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers need not find this file.


class StandIn:
    """Takes the place of `ClipProber`: a clip scores as high as its centre frame is bright.

    A unit takes at least `seconds`, and leaves a note of where it ran in the folder `notes`.
    """

    def __init__(self, settings, seconds=0.0, notes=None):
        self.settings, self.seconds, self.notes = settings, seconds, notes

    def scores(self, video, name, clips):
        frames = video.read([max(clip.centre, 0) for clip in clips])
        return [(pixels.mean() + 1) / 257 for pixels in frames]

    def probe(self, video, name, clips, questions, cache, progress):
        started, count = time.time(), len(self.settings.probe.thresholds)
        rows = [
            {"video": name, "frame": clip.centre, "frame_indices": clip.frames, "digit_logprob": []}
            | {"yes_logprob": [math.log(score)] * count, "no_logprob": [math.log(1 - score)] * count}
            for clip, score in zip(clips, self.scores(video, name, clips), strict=True)
        ]
        time.sleep(max(started + self.seconds - time.time(), 0))
        if self.notes:
            self._note(started)
        progress(len(clips))
        return pa.Table.from_pylist(rows, SCHEMAS["clips"])

    def _note(self, started):
        context = ray.get_runtime_context()
        note = {"started": started, "ended": time.time(), "pid": os.getpid(), "node": context.get_node_id()}
        note["resources"] = context.get_assigned_resources()
        Location.of(self.notes / f"{uuid.uuid4().hex}.json").write_json(note)


def read_notes(folder):
    """Return the notes that units left, in the order in which they started."""
    return sorted(
        (json.loads(file.read_text()) for file in folder.glob("*.json")), key=lambda n: n["started"]
    )


def weightless_model(folder):
    """Make a folder that a job accepts as `model.name`, for when no weights will be loaded."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text('{"model_type": "internvl"}')
    return folder


def score_with(prober, sources, out, settings, executor=None, only=None, retry_failed=False, rescore=False):
    """Run the probe job with `prober(settings)` as its model; by default in the plain loop, with no Ray."""
    videos, pipeline = Sources(sources, only), pipeline_for(settings, prober)
    return score_videos(
        videos, videos.list(), Location.of(out), pipeline, executor or PlainExecutor(), retry_failed, rescore
    )


def run_the_program(seconds):
    """Run `dualvad` with the stand-in as the model of `probe`."""
    from dualvad_ray.cli import main
    from dualvad_ray.distributed import probe

    probe.pipeline_for = functools.partial(
        pipeline_for, load_prober=functools.partial(StandIn, seconds=seconds)
    )
    main()


class PlainExecutor:
    """Takes the place of Ray: one video after another, in this process."""

    def check(self, pipeline: Pipeline) -> None:
        pass

    def in_the_background(self, should_yield):
        return self

    def run(
        self,
        pipeline: Pipeline,
        folder: Location,
        videos: Sequence[tuple[CatalogEntry, PendingUnits]],
        report: Report,
    ) -> None:
        signals = Signals(count=lambda counter, amount: report(News(Counter({counter: amount}))))
        report(News(Counter(workers=1)))
        for video, _ in videos:
            work = work_of(folder, video, method_for(pipeline.settings), signals)
            with recording_failures(work):
                pipeline.run(work)
            work.feature_store.clear()
            report(News(ended=[video.key]))
