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
from dualvad_ray.review.server import ReviewServer
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.run import Run
from dualvad_ray.watching.session import keep_watch
from dualvad_ray.watching.setup import Setup


def watch(
    sources: Where | Iterable[Where],
    out: Where,
    settings: Settings | None = None,
    *,
    notify: str | Iterable[str] = (),
    lines: TextIO | None = None,
    stop: threading.Event | None = None,
    port: int | None = None,
    host: str = "127.0.0.1",
) -> None:
    """Scan what arrives from folders and streams into the run `out`, until Ctrl-C or until `stop` is set.

    Each alert goes to the Apprise addresses in `notify`, and as JSON to `lines`, by default standard output.
    Both `sources` and `notify` add to those in the settings. With a `port`, it also serves the review app.
    """
    folder, addresses = Location.of(out), [notify] if isinstance(notify, str) else list(notify)
    places = [sources] if isinstance(sources, str | os.PathLike | Location) else sources
    check_output(folder)

    @contextlib.contextmanager
    def start_workers(pipeline: Pipeline, run: Location) -> Iterator[ResidentExecutor]:
        with ResidentExecutor() as executor:
            executor.start(pipeline, run)
            yield executor

    with interrupts.restored(), contextlib.ExitStack() as stack:
        interrupts.interrupt_on_sigterm()
        settings = settings or load_settings("scan", count_gpus=lambda: capacity().gpus_for_the_preset())
        app = stack.enter_context(ReviewServer(host, port)) if port else None
        setup = Setup(
            folder, settings, pipeline_for, places, addresses, lines or sys.stdout, app.url if app else None
        )

        def serve() -> None:
            if app:
                app.start_beside(Run(folder), setup.pipeline.settings)

        keep_watch(setup, start_workers, stop or threading.Event(), serve)
