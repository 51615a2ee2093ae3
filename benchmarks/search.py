"""Time the review app's requests on a generated scan, and compare its search with an exact one."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import requests

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.harness.generated_scan import SCENE_STEPS, write_scan
from benchmarks.harness.processes import PROGRAM, answers, free_port, peak_megabytes, wait_for
from dualvad_ray import Run
from dualvad_ray.searching.search import PhraseEmbedder
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.verdicts.log import Remarks
from dualvad_ray.verdicts.verdicts import Verdicts

PHRASES = (
    *(
        "a person lying on the floor",
        "an overturned truck",
        "a crowd on a street",
        "two men fighting",
        "a dark garage",
    ),
    *(
        "a motorcycle at a crossing",
        "someone sits on a chair",
        "flames and smoke",
        "a shop counter",
        "a white bus",
    ),
)
TOP, VERDICTS = 10, 5000


def generate(options):
    """Write the run, with verdicts on some events, and each phrase's exact scores for its best scenes."""
    real, best = Run(options.real), []
    phrases = np.stack(list(map(PhraseEmbedder(real).embed, PHRASES)), axis=1)

    def scan_plainly(name, vectors):
        by_scene = np.maximum.reduceat(vectors @ phrases, np.arange(0, len(vectors), SCENE_STEPS))
        best.append(np.sort(by_scene, axis=0)[-TOP:])

    write_scan(options.folder, real, options.hours, scan_plainly)
    verdicts = Verdicts(files := RunFiles(Run(options.folder / "run")))
    for event in files.run.events[:VERDICTS].to_pylist():
        excerpt = Excerpt.of(files, event["video"], event["start"], event["end"])
        verdicts.add(excerpt, Remarks(verdict="false_alarm"))
    np.save(options.folder / "exact.npy", np.sort(np.concatenate(best), axis=0)[-TOP])


def measure(options):
    port, seconds = free_port(), {}
    address = f"http://127.0.0.1:{port}"

    def timed(name, route, body=None, **query):
        started = time.monotonic()
        reply = requests.request(
            "POST" if body else "GET", f"{address}/api/{route}", params=query, json=body, stream=True
        )
        reply.raise_for_status()
        if route == "search":
            result = json.loads(reply.text.splitlines()[-1])["result"]
        else:
            result = next(reply.iter_content(20_000)) if route in ("clip", "picture") else reply.json()
        seconds.setdefault(name, []).append(time.monotonic() - started)
        reply.close()
        return result

    # A phrase that an earlier measurement left in the cache would not be encoded.
    shutil.rmtree(options.folder / "cache" / "sentences", ignore_errors=True)
    command = [*PROGRAM, "review", options.folder / "run", f"--port={port}"]
    with subprocess.Popen(
        command, env=os.environ | {"DUALVAD_CACHE": str(options.folder / "cache")}
    ) as server:
        try:
            wait_for(lambda: answers(address))
            events = timed("first load", "state")["events"]
            for number in range(10):
                (first, *_) = timed("a page of events", "events", verdict="none", camera=f"camera{number}")[
                    "items"
                ]
                span = {name: first[name] for name in ("video", "start", "end", "peak_time", "id")}
                for route in ("picture", "curve", "clip"):
                    timed(route, route, **span)
                timed("a verdict", "verdicts", span | {"verdict": "real"})
                timed("the event after its verdict", "moment", **span)
                timed("a week's timeline", "lanes", since="2026-01-05", until="2026-01-11")
            timed("first search, which indexes", "search", text=f"a phrase that is new, {time.time()}")
            found = []
            for phrase, tenth_best in zip(PHRASES, np.load(options.folder / "exact.npy"), strict=True):
                hits = timed("a search", "search", text=phrase)["items"][:TOP]
                found += [tenth_best - hit["peak_score"] for hit in hits]
                timed(
                    "a search of one camera's day",
                    "search",
                    text=phrase,
                    camera="camera3",
                    until="2026-01-05",
                )
                timed("more like this", "search", like=hits[0]["video"], like_at=hits[0]["peak_time"])
            memory = peak_megabytes(server.pid)
        finally:
            server.terminate()
    return {
        "events": events,
        "median and longest seconds": {
            name: np.round([np.median(each), max(each)], 3).tolist() for name, each in seconds.items()
        },
        "share of hits that are among the exact top ten": np.mean(np.array(found) <= 2e-4),
        "most by which a hit falls short of those": max(found).item(),
        "peak megabytes": memory,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", help="a scan of real footage, whose embeddings are mixed")
    parser.add_argument("folder", type=lambda path: Path(path).resolve(), help="it takes 11 MB an hour")
    parser.add_argument("--hours", type=int, default=1000)
    arguments = parser.parse_args()
    if not (arguments.folder / "exact.npy").exists():
        generate(arguments)
    print(json.dumps(measure(arguments), indent=2))
