"""A stand-in for the model that only waits. It shows what the pipeline costs; its scores mean nothing."""

import os
import sys
import time

import pyarrow as pa
import ray

from dualvad_ray.io.tables import SCHEMAS
from dualvad_ray.io.work import write_table
from dualvad_ray.probing.stages import Probe

ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers need not find this file.


class StandIn(Probe):
    def __init__(self, folder, settings, signals, seconds=0.0):
        super().__init__(folder, settings, signals)
        self.seconds = seconds

    def prepare(self):
        pass

    def commit_clips(self, unit, video, clips, file):
        started, count = time.time(), len(self.settings.probe.thresholds)
        brightness = [pixels.mean() / 255 for pixels in video.read([clip.centre for clip in clips])]
        rows = [
            {
                "video": unit.video.name,
                "frame": clip.centre,
                "frame_indices": clip.frames,
                "digit_logprob": [],
            }
            | {"yes_logprob": [value - 2] * count, "no_logprob": [-1.0] * count}
            for clip, value in zip(clips, brightness, strict=True)
        ]
        time.sleep(max(started + self.seconds - time.time(), 0))
        context = ray.get_runtime_context()
        note = {
            "frames_encoded": 0,
            "seconds": self.seconds,
            "damage": "",
            "started": started,
            "pid": os.getpid(),
        }
        note |= {"node": context.get_node_id(), "resources": context.get_assigned_resources()}
        write_table(file, pa.Table.from_pylist(rows, SCHEMAS["clips"]), note)
        self.signals.count("done", len(clips))
