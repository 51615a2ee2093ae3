"""Try what a job needs on one real worker, before a whole cluster is paid for."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import ray

from dualvad_ray import checkup
from dualvad_ray.checkup import CheckResult, check
from dualvad_ray.config import Settings
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.distributed.capacity import Capacity, capacity
from dualvad_ray.distributed.resources import Pool, size_pools
from dualvad_ray.distributed.runtime import attaching, check_output, connect
from dualvad_ray.distributed.waiting import WorkerWait, describe, describe_types
from dualvad_ray.errors import DualVadError, SettingsError, StoppedError, first_line
from dualvad_ray.probe.dense import DenseProbeStage
from dualvad_ray.runs.settings_check import settings_for
from dualvad_ray.storage import Location
from dualvad_ray.video.clips import spread
from dualvad_ray.vlm.weights import with_absolute_paths

OnWorker = Callable[..., CheckResult]  # It runs a check, with its arguments, on the worker.


class _Examiner:
    """The worker. Like a job's, it holds the resources of one actor of the probe pool."""

    def __init__(self, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)

    def run(self, look: Callable[..., CheckResult], *arguments: Any) -> CheckResult:
        return look(*arguments)


def examine(
    sources: Sequence[str], out: str | None, load: Callable[[Callable[[], float]], Settings]
) -> Iterator[CheckResult]:
    """Yield each check's finding as it comes. `load` is given the function that counts GPUs."""
    yield checkup.check_versions()
    with connect() if attaching() else contextlib.nullcontext():
        there = capacity()
        settings = with_absolute_paths(load(there.gpus_for_the_preset))
        with contextlib.suppress(DualVadError, OSError):  # The check of the output says what is wrong.
            settings = settings_for(Location.of(out), settings) if out else settings
        yield _describe(there)
        try:
            (pool,) = size_pools([DenseProbeStage(settings)], settings, there)
        except SettingsError as error:  # The other checks still have something to say.
            yield CheckResult("resources", "failed", str(error))
            pool = Pool("probe", 1, 1, cpus=0, gpus=0, threads=1)
        with connect():
            worker = (
                ray.remote(_Examiner).options(num_cpus=pool.cpus, num_gpus=pool.gpus).remote(pool.threads)
            )

            def on_worker(look: Callable[..., CheckResult], *arguments: Any) -> CheckResult:
                return ray.get(worker.run.remote(look, *arguments))

            try:
                first = worker.run.remote(checkup.check_worker, checkup.versions())
                yield WorkerWait([replace(pool, min_size=1)], there, settings).until_ready(first)
                yield from _examine_the_worker(on_worker, sources, out, settings)
            except StoppedError as error:
                yield CheckResult("worker", "failed", str(error))
            except ray.exceptions.RayError as error:
                advice = "Check that every node has this package, and the memory for the model."
                yield CheckResult("worker", "failed", f"it died: {first_line(error)}", advice)
            finally:
                ray.kill(worker)


def _describe(there: Capacity) -> CheckResult:
    if there.fixed:
        return CheckResult("Ray", "ok", f"it runs on this machine, with {describe(there.cpus, there.gpus)}")
    if there.node_types:
        return CheckResult(
            "Ray", "ok", f"the cluster's autoscaler can start {describe_types(there.node_types)}"
        )
    found = f"the cluster has {describe(there.cpus, there.gpus)}"
    if there.is_known or there.gpus:
        return CheckResult("Ray", "ok", found)
    advice = "If it can start nodes with GPUs, give every job --config gpu."
    return CheckResult("Ray", "warning", f"{found}, and it cannot be told what else it can start", advice)


def _examine_the_worker(
    on_worker: OnWorker, sources: Sequence[str], out: str | None, settings: Settings
) -> Iterator[CheckResult]:
    yield (gpu := on_worker(checkup.check_gpu, settings))
    if sources:
        yield _check_sources(on_worker, sources, settings)
    else:
        yield CheckResult("sources", "skipped", "none were given")
    yield _check_output(on_worker, out) if out else CheckResult("output", "skipped", "no --out was given")
    if settings.teacher.base_url:
        yield on_worker(checkup.check_teacher, settings)
    if gpu.status == "failed":
        yield CheckResult("model", "skipped", "it needs the GPU")
    else:
        yield on_worker(checkup.check_model, settings)


@check("sources", "Check the address, and that the driver's node has the credentials for it.")
def _check_sources(on_worker: OnWorker, sources: Sequence[str], settings: Settings) -> CheckResult:
    videos = Sources(sources).list().videos
    tried = [videos[at] for at in spread(checkup.TRIED_VIDEOS, len(videos))]
    return on_worker(checkup.check_sources, tried, len(videos), settings)


@check("output", "Check the address, and that the driver's node may write and delete there.")
def _check_output(on_worker: OnWorker, out: str) -> CheckResult:
    check_output(folder := Location.of(out))
    was_there, scratch = folder.exists(), folder / f".doctor-{uuid.uuid4().hex}"
    (scratch / "driver").write(b"")
    try:
        return on_worker(checkup.check_writing, scratch)
    finally:
        scratch.delete()
        if not was_there and not folder.files():
            folder.delete()
