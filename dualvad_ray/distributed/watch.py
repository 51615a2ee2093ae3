"""The watch job on Ray."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import TextIO

from dualvad_ray.config import Settings, load_settings
from dualvad_ray.distributed import interrupts
from dualvad_ray.distributed.capacity import capacity
from dualvad_ray.distributed.resident import ResidentExecutor
from dualvad_ray.distributed.runtime import check_output
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.runs.settings_check import settings_for
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.storage import Location, Where
from dualvad_ray.watching.receivers import printing_to, receivers_for
from dualvad_ray.watching.session import keep_watch
from dualvad_ray.watching.sources import parse_sources


def watch(
    sources: Where | Iterable[Where],
    out: Where,
    settings: Settings | None = None,
    *,
    notify: str | Iterable[str] = (),
    lines: TextIO | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Scan what arrives from folders and streams into the run `out`, until Ctrl-C or until `stop` is set.

    Each alert goes to the Apprise addresses in `notify`, and as JSON to `lines`, by default standard output.
    """
    folder, (folders, streams) = (
        Location.of(out),
        parse_sources([sources] if isinstance(sources, str | os.PathLike | Location) else sources),
    )
    receivers = [
        printing_to(lines or sys.stdout),
        *receivers_for([notify] if isinstance(notify, str) else list(notify)),
    ]
    check_output(folder)

    @contextlib.contextmanager
    def start_workers(pipeline: Pipeline) -> Iterator[ResidentExecutor]:
        with ResidentExecutor() as executor:
            executor.start(pipeline, folder)
            yield executor

    with interrupts.restored():
        interrupts.interrupt_on_sigterm()
        settings = settings or load_settings("scan", count_gpus=lambda: capacity().gpus_for_the_preset())
        pipeline = pipeline_for(settings_for(folder, settings))
        keep_watch(folders, streams, folder, pipeline, receivers, start_workers, stop or threading.Event())
