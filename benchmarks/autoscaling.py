"""Submit the job scripts to a cluster that scales from zero, with Ray's own autoscaler and fake nodes.

The GPUs are only logical, and the models are tiny and random: this shows scaling, and nothing about speed.
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import dualvad_ray  # isort: skip  # It sets up OpenMP, so it goes before torch.
import numpy as np
import ray

from benchmarks.footage import repeated, shots
from benchmarks.local_cluster import cluster, lose_node, submit, worker_nodes
from benchmarks.processes import wait_for
from benchmarks.random_models import save_tiny

NODES, NODE = 3, {"CPU": 2, "GPU": 1}
MINUTES = 160  # of video, which keeps the job going while nodes start


def from_zero(*command, meanwhile=lambda ended: {}):
    """Run a job that starts with no worker nodes, and wait until they have gone again."""
    assert not worker_nodes()
    started, job = time.monotonic(), submit(*command, working_dir=False)
    with ThreadPoolExecutor(1) as thread:
        printed = thread.submit(lambda: job.communicate()[0])
        printed.add_done_callback(lambda _: print(printed.result(), file=sys.stderr))
        wait_for(lambda: printed.done() or worker_nodes())
        seen = {"first_node_after": round(time.monotonic() - started)} | meanwhile(printed.done)
    assert job.returncode == 0
    finished = time.monotonic()
    wait_for(lambda: not worker_nodes())
    return seen | {
        "seconds": round(finished - started),
        "nodes_gone_after": round(time.monotonic() - finished),
    }


def probe(head, folder, options):
    def every_gpu_is_used():
        return ray.cluster_resources().get("GPU") == NODES and not ray.available_resources().get("GPU")

    def lose_a_node(ended):
        started = time.monotonic()
        wait_for(lambda: ended() or every_gpu_is_used())
        assert not ended(), "the job ended before it used every GPU"
        seconds = time.monotonic() - started
        lose_node(head, lost := min(worker_nodes()))  # The first is surely at work.
        wait_for(lambda: lost not in worker_nodes())
        wait_for(lambda: ended() or every_gpu_is_used())
        return {"all_gpus_in_use_after_more": round(seconds), "lost_node_replaced": not ended()}

    video = repeated(shots(folder / "short.mp4", [200, 280], size=(16, 16)), folder / "long.mp4", MINUTES)
    command = ["python", "jobs/probe_dataset.py", video, f"--out={folder}/probe", *options]
    seen = from_zero(*command, meanwhile=lose_a_node)
    run = dualvad_ray.Run(folder / "probe")
    expected = dualvad_ray.Scorer(run.settings).score(video)
    for table, column in (("clips", "frame"), ("timeline", "score"), ("events", "peak_time")):
        np.testing.assert_allclose(getattr(run, table)[column], getattr(expected, table)[column], atol=1e-5)
    return seen | {"clips": len(run.clips), "same_tables_as_one_process": True}


def records(folder, video):
    asked = {"video": str(video), "benchmark": "image", "type": "short_answer", "question": "Safe?"}
    lines = (json.dumps(asked | {"answer": "No", "frames": [frame]}) for frame in range(8))
    (file := folder / "qa.jsonl").write_text("\n".join(lines))
    return file


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, cluster(0, {"gpu": (NODE, NODES)}) as head:
        folder = Path(name)
        options = [f"--set=model.name={save_tiny('internvl', folder / 'model')}", "--config=cpu"]
        on_gpus = [*options, "--set=pools.probe.gpus=1", "--set=pools.probe.threads=1"]
        screen, video = save_tiny("siglip", folder / "screen"), shots(folder / "gate.mp4", [80, 90])
        jobs = {
            "doctor": ["dualvad", "doctor", video, f"--out={folder}/probe", *on_gpus],
            "scan": [
                *("python", "jobs/scan_archive.py", video, f"--out={folder}/scan"),
                *(
                    *on_gpus,
                    f"--set=screen.model={screen}",
                    "--set=screen.video_model=null",
                    "--set=allocation.clips_per_minute=4",
                ),
            ],
            "finetune": [
                "python",
                "jobs/finetune.py",
                records(folder, video),
                f"--out={folder}/tuned",
                *options,
            ],
        }
        print(json.dumps({"probe": probe(head, folder, on_gpus)}), flush=True)
        for job, command in jobs.items():
            print(json.dumps({job: from_zero(*command)}), flush=True)
