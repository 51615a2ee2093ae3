"""One `watch` command: what lasts throughout, and starting the scan again after a fault."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from dualvad_ray.errors import DualVadError, SettingsError, StoppedError, first_line
from dualvad_ray.pipeline.pipeline import Executor, Pipeline
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.publish import commit_and_rebuild, publish_stored_work
from dualvad_ray.storage import Location
from dualvad_ray.store.lock import Claim, claim
from dualvad_ray.store.run_manifest import MANIFEST
from dualvad_ray.watching.alerts import Alerts
from dualvad_ray.watching.arrivals import Arrivals
from dualvad_ray.watching.outbox import Outbox, Receiver
from dualvad_ray.watching.recorder import StreamFolder
from dualvad_ray.watching.retention import Retention
from dualvad_ray.watching.sources import Stream
from dualvad_ray.watching.state import WatchState
from dualvad_ray.watching.watcher import Watcher

log = logging.getLogger(__name__)

IDLE_SECONDS, RETRY_SECONDS = 0.25, 15.0


def keep_watch(
    folders: Sequence[Location],
    streams: Sequence[Stream],
    out: Location,
    pipeline: Pipeline,
    receivers: Sequence[Receiver],
    start_workers: Callable[[Pipeline], AbstractContextManager[Executor]],
    stop: threading.Event,
) -> None:
    """Watch until `stop` is set. `start_workers` gives an executor that has the pipeline's models loaded."""
    if not (pipeline.settings.scans and pipeline.settings.raises_alarms):
        raise SettingsError("watch needs the scan preset, and an events.threshold above 0 to raise alerts at")
    started = time.time()
    with opened_for_watching(folders, streams, out, pipeline, receivers) as (run, arrivals, alerts, held):
        last_step, has_stopped = None, False
        while not stop.is_set():
            try:
                if has_stopped:  # What was in memory may be half done.
                    run = _open(out, pipeline, held)
                log.info("Loading the models.")
                with start_workers(run.pipeline) as executor:
                    watcher = Watcher(run, executor, arrivals, alerts)
                    log.info("Watching. Ctrl-C stops it.")
                    while not stop.is_set():
                        was_busy, last_step = watcher.step(), time.time()
                        alerts.of_a_stop(None)
                        stop.wait(0 if was_busy else IDLE_SECONDS)
            except (DualVadError, OSError) as error:
                if not (last_step or has_stopped or isinstance(error, StoppedError | OSError)):
                    raise  # It has never worked, so the command is at fault.
                has_stopped = True
                log.warning(
                    "The scan has stopped, and starts again in %g seconds: %s",
                    RETRY_SECONDS,
                    first_line(error),
                )
                with contextlib.suppress(StoppedError, OSError):
                    alerts.of_a_stop(first_line(error), last_step or started)
                if held.is_lost():
                    raise
                stop.wait(RETRY_SECONDS)


@contextlib.contextmanager
def opened_for_watching(
    folders: Sequence[Location],
    streams: Sequence[Stream],
    out: Location,
    pipeline: Pipeline,
    receivers: Sequence[Receiver],
) -> Iterator[tuple[OpenRun, Arrivals, Alerts, Claim]]:
    """Hold the run, and keep recording and sending alerts until the block ends."""
    started = time.time()
    with claim(out, MANIFEST) as held:
        # From here on the folder is a run, whatever else comes to lie in it.
        run = _open(out, pipeline, held)
        state, outbox = WatchState.read(out, run.catalog.cameras), Outbox(out, receivers)
        state.first_starts = dict.fromkeys(map(str, folders), started) | state.first_starts
        alerts = Alerts(out, run.settings, state, outbox)
        with Arrivals(out, folders, streams, state) as arrivals:
            arrivals.callback(outbox.close)
            outbox.start()
            yield run, arrivals, alerts, held


def _open(out: Location, pipeline: Pipeline, held: Claim) -> OpenRun:
    run = OpenRun(out, pipeline, held)
    # The recorders go on while the scan stands still, and on a full disk nothing could be committed.
    Retention(run, StreamFolder(out)).delete_files(in_use=run.catalog.pending)
    publish_stored_work(run, with_heads=False)  # The watcher applies those between the live files.
    commit_and_rebuild(run)
    return run
