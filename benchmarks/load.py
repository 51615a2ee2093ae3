"""A bounded load test of the server on loopback, with a tiny random model. A replica is killed midway."""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import requests

from benchmarks.footage import shots
from benchmarks.processes import descendants, server
from benchmarks.random_models import save_tiny

MAX_BYTES = 1_000_000


def client(url, files, seed, end):
    chance, seen = random.Random(seed), []
    while (start := time.monotonic()) < end:
        kind = chance.choice(list(files))
        try:
            status = requests.post(
                f"{url}/v1/score", files={"video": files[kind][0]}, timeout=120
            ).status_code
        except requests.RequestException as error:
            status = type(error).__name__
        seen.append((kind, status, time.monotonic() - start))
        time.sleep(1 if status == 503 else 0)
    return seen


def measure(folder, clients, seconds):
    short = shots(folder / "short.mp4", [32]).read_bytes()
    files = {
        "short": (short, 200),
        "long": (shots(folder / "long.mp4", [160, 160]).read_bytes(), 200),
        "not_video": (random.Random(0).randbytes(50_000), 422),
        "cut_off": (short[:500], 422),
        "too_large": (bytes(2 * MAX_BYTES), 413),
    }
    settings = [f"model.name={save_tiny('internvl', folder / 'model')}", f"serve.max_bytes={MAX_BYTES}"]
    settings += ["serve.min_replicas=2", "serve.max_replicas=2"]
    with (
        server("--config=cpu", *(f"--set={s}" for s in settings)) as (process, url),
        ThreadPoolExecutor(clients) as pool,
    ):
        requests.post(f"{url}/v1/score", files={"video": short}, timeout=120).raise_for_status()
        end, memory = time.monotonic() + seconds, []
        running = [pool.submit(client, url, files, seed, end) for seed in range(clients)]
        for tenth in range(1, 11):
            time.sleep(seconds / 10)
            memory.append(round(sum(p.memory_info().rss for p in descendants(process.pid, "ray::")) / 2**20))
            if tenth == 4:
                descendants(process.pid, "ServeReplica:dualvad:Model")[0].kill()
        seen = [request for future in running for request in future.result()]
    latencies = {kind: [s for k, status, s in seen if k == kind and status != 503] for kind in files}
    latencies["503"] = [s for _, status, s in seen if status == 503]
    return {
        "requests": len(seen),
        "statuses": Counter(str(status) for _, status, _ in seen),
        "unexpected": sum(status not in (files[kind][1], 503) for kind, status, _ in seen),
        "median_and_95th_percentile_seconds": {
            k: np.percentile(v, [50, 95]).round(2).tolist() for k, v in latencies.items() if v
        },
        "memory_mb_at_each_tenth": memory,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=120)
    with tempfile.TemporaryDirectory() as name:
        result = measure(Path(name), **vars(parser.parse_args()))
    print(json.dumps(result))
    sys.exit(result["unexpected"] > 0)
