"""The checks of `dualvad doctor`. Each does a little of what a job does, and says what to do if it fails."""

import functools
import os
import platform
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from typing import Literal, NamedTuple, ParamSpec

import numpy as np
from packaging.requirements import Requirement

from dualvad_ray import __version__
from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config import Settings
from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.errors import DualVadError, InputError, VideoError, first_line, require_extra
from dualvad_ray.scoring.judgements import Judgement
from dualvad_ray.storage import Location
from dualvad_ray.video.footage import Pictures
from dualvad_ray.wording import counted

P = ParamSpec("P")

LIBRARIES = ("ray", "torch", "transformers", "av", "pyarrow")
TRIED_VIDEOS = 3
ACCESS_ADVICE = "Give every node the credentials for the bucket, or mount the folder on all of them."


class CheckResult(NamedTuple):
    """The outcome of one check."""

    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    found: str
    advice: str = ""


def check(name: str, advice: str) -> Callable[[Callable[P, str | CheckResult]], Callable[P, CheckResult]]:
    """Make a check of a function that returns what it found, or raises."""

    def decorate(look: Callable[P, str | CheckResult]) -> Callable[P, CheckResult]:
        @functools.wraps(look)
        def checked(*arguments: P.args, **options: P.kwargs) -> CheckResult:
            try:
                found = look(*arguments, **options)
            except Exception as error:  # Whatever would end a job is a finding here.
                words = str(error) if isinstance(error, DualVadError) else first_line(error)
                return CheckResult(name, "failed", words, advice)
            return found if isinstance(found, CheckResult) else CheckResult(name, "ok", found)

        return checked

    return decorate


def versions() -> str:
    libraries = (f"{name} {metadata.version(name)}" for name in LIBRARIES)
    return ", ".join([f"dualvad-ray {__version__}", f"Python {platform.python_version()}", *libraries])


@check("versions", 'Install the package again: in a clone, pip install --constraint constraints.txt "."')
def check_versions() -> str:
    for needed in map(Requirement, metadata.requires("dualvad-ray") or ()):
        if needed.marker is None and not needed.specifier.contains(at := metadata.version(needed.name), True):
            raise InputError(f"{needed.name} {at} is installed, and {needed.specifier} is needed")
    return versions()


@check("worker", "Run the same image, or install the same packages, on every node.")
def check_worker(drivers_versions: str) -> str:
    if versions() != drivers_versions:
        raise InputError(f"{socket.gethostname()} has other versions than the driver: {versions()}")
    return f"it started on {socket.gethostname()}, with the same versions"


@check("GPU", "")
def check_gpu(settings: Settings) -> str | CheckResult:
    import torch

    from dualvad_ray.models.gpus import driver_version, require_gpu

    driver = driver_version()
    if settings.model.device != "cuda":
        if driver is None:
            return "none is used, since model.device is cpu"
        unused = f"there is an NVIDIA driver ({driver}), but model.device is cpu"
        return CheckResult("GPU", "warning", unused, "To use the GPU, add --config gpu.")
    require_gpu()
    gpu = torch.cuda.get_device_properties(0)
    found = f"{gpu.name} with {gpu.total_memory / 2**30:.0f} GB, driver {driver}, CUDA {torch.version.cuda}"
    if settings.model.dtype == "bfloat16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        advice = "It will be slow: choose a newer GPU, or add --set model.dtype=float32."
        return CheckResult("GPU", "warning", f"{found}; it has no bfloat16", advice)
    return found


@check(
    "model",
    "A worker needs the memory for the weights, and either access to the Hugging Face hub or the model's "
    "folder under the same path. A gated model also needs HF_TOKEN there.",
)
def check_model(settings: Settings) -> str:
    from dualvad_ray.scoring.scorer import Scorer

    started = time.monotonic()
    scorer, grey = Scorer(settings), [np.full((64, 64, 3), 128, np.uint8)]
    if settings.judge:  # It would be asked only about an event.
        from dualvad_ray.scoring.judge import Judge

        judge, event = Judge(settings), {"start": 1, "peak_time": 2, "end": 3, "region": [0, 0, 0.5, 0.5]}
        if judge.ask(judge.request(Pictures(grey * 20, 0.25), event), Judgement(0, 0, "")).is_real is None:
            raise InputError(f"{settings.model.name} gives no usable judgement of an event")
    if not np.isfinite(scorer.score_clip(grey).score):
        raise InputError(f"{settings.model.name} gives scores that are no numbers")
    encoders = [settings.screen.model, settings.screen.video_model] if settings.screens else []
    names = " and ".join(filter(None, [settings.model.name, *encoders]))
    return f"{names} loaded and scored a picture in {time.monotonic() - started:.0f} seconds"


@check("sources", ACCESS_ADVICE)
def check_sources(videos: Sequence[VideoFile], listed: int, settings: Settings) -> str | CheckResult:
    """Read a few of the videos that the driver has listed."""
    unreadable = list(_unreadable(videos, settings))
    found = (
        f"{counted(listed, 'video')} found; the worker read {len(videos) - len(unreadable)} of {len(videos)}"
    )
    if len(unreadable) == len(videos):
        raise InputError(f"{found} ({unreadable[0]})")
    if unreadable:
        advice = "A job records such a video as failed, and goes on."
        return CheckResult("sources", "warning", f"{found} ({unreadable[0]})", advice)
    return found


def _unreadable(videos: Sequence[VideoFile], settings: Settings) -> Iterator[str]:
    for video in videos:
        try:
            open_video(Location.of(video.uri), settings)
        except (VideoError, OSError) as error:
            yield f"{video.name}: {first_line(error)}"


@check("output", ACCESS_ADVICE)
def check_writing(scratch: Location) -> str:
    """The driver has written a file in `scratch`."""
    if not scratch.exists():
        raise InputError(f"the worker on {socket.gethostname()} does not see the driver's {scratch.parent}")
    (scratch / "worker").write(b"")
    return f"the driver and the worker can both write to {scratch.parent}"


@check("teacher", "")
def check_teacher(settings: Settings) -> str | CheckResult:
    """Nothing is sent, since a request may cost money."""
    require_extra("teacher")
    if os.environ.get(variable := settings.teacher.api_key_env, "").strip():
        return f"the worker has a key in {variable}; the endpoint was not asked"
    advice = "Unless the endpoint needs none, put the key in the environment of every node."
    return CheckResult("teacher", "warning", f"the worker has no key in {variable}", advice)
