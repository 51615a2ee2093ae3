"""`dualvad watch` on an attached cluster, with a real stream and tiny models of the real classes."""

import json
import os
import subprocess

import requests
from support import flags

from benchmarks.harness.colours import film
from benchmarks.harness.live import PASSWORD, StreamServer, Webhook
from benchmarks.harness.processes import PROGRAM, descendants, survivors, wait_for
from dualvad_ray import Run
from dualvad_ray.video.synthetic import demo_frames, write_video


def test_a_stream_and_a_folder_raise_alerts_on_workers_that_stay(cluster, program, tmp_path, tiny):
    program("mediamtx")
    (folder := tmp_path / "folder").mkdir()
    source = write_video(tmp_path / "a.mp4", list(demo_frames())[-64:], 16, g="8")
    # The weights are random, so any footage is to be an event.
    settings = flags(
        model__name=tiny(),
        screen__model=tiny("siglip"),
        screen__video_model=tiny("xclip"),
        allocation__clips_per_minute=4,
        events__threshold=1e-6,
    )
    with StreamServer(tmp_path) as server, Webhook() as webhook:
        server.play("gate", source)
        command = [
            *PROGRAM,
            "watch",
            server.address("gate"),
            folder,
            f"--out={tmp_path / 'run'}",
            "--look-for=fire",
        ]
        command += ["--config=cpu", f"--notify={webhook.address}", *settings]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
            try:
                events = (line for line in map(json.loads, job.stdout) if line["type"] == "event")
                assert next(events)["camera"] == "gate"
                workers = descendants(cluster.pid, "ResidentWorker")
                (decoder := min(workers, key=lambda worker: worker.memory_info().rss)).kill()
                film(folder / "yard_20260105_120000.mp4", "..ff..")
                assert next(events)["camera"] == "yard"
                wait_for(lambda: len(webhook.alerts) == 2)
                assert survivors(workers, seconds=0) == [worker for worker in workers if worker != decoder]
                token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
                jobs = requests.get(f"{os.environ['RAY_API_SERVER_ADDRESS']}/api/jobs/", headers=token).text
            finally:
                job.terminate()
                rest, log = job.communicate()
    assert {json.loads(line)["type"] for line in rest.splitlines()} <= {"update"}
    assert (job.returncode, survivors(workers), "Traceback" in log) == (130, [], False), log
    assert (" watch" in jobs, PASSWORD in jobs + log) == (True, False)
    assert set(Run(tmp_path / "run").videos["camera"].to_pylist()) == {"gate", "yard"}
