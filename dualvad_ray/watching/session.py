"""One `watch` command: what lasts throughout, and starting the scan again after a fault."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from dualvad_ray.errors import SettingsError, StoppedError, first_line
from dualvad_ray.io.lock import claim
from dualvad_ray.io.run import MANIFEST
from dualvad_ray.io.storage import Location
from dualvad_ray.pipeline.executor import Executor
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.scoring import commit_whole, publish_stored_work
from dualvad_ray.watching.alerts import Alerts
from dualvad_ray.watching.arrivals import Arrivals
from dualvad_ray.watching.memory import Memory
from dualvad_ray.watching.outbox import Outbox, Receiver
from dualvad_ray.watching.sources import Stream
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
    with claim(out, MANIFEST) as held:
        run = OpenRun(out, pipeline, held)
        publish_stored_work(run)
        commit_whole(run)  # From here on the folder is a run, whatever else comes to lie in it.
        memory, outbox = Memory.read(out), Outbox(out, receivers)
        memory.first_starts = dict.fromkeys(map(str, folders), started) | memory.first_starts
        memory.write(out)
        with Arrivals(out, folders, streams, memory) as arrivals:
            arrivals.callback(outbox.close)
            outbox.start()
            has_stopped = False
            while not stop.is_set():
                try:
                    if has_stopped:  # What was in memory may be half done.
                        publish_stored_work(run := OpenRun(out, pipeline, held))
                        commit_whole(run)
                    alerts = Alerts(out, run.settings, memory, outbox)
                    log.info("Loading the models.")
                    with start_workers(run.pipeline) as executor:
                        watcher = Watcher(run, executor, arrivals, alerts)
                        log.info("Watching. Ctrl-C stops it.")
                        while not stop.is_set():
                            if not watcher.step():
                                stop.wait(IDLE_SECONDS)
                except (StoppedError, OSError) as error:
                    held.check()
                    log.warning(
                        "The scan has stopped, and starts again in %g seconds: %s",
                        RETRY_SECONDS,
                        first_line(error),
                    )
                    has_stopped = True
                    stop.wait(RETRY_SECONDS)
