"""One `watch` command: what lasts throughout, and starting the scan again after a fault."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from dualvad_ray.errors import DualVadError, SettingsError, StoppedError, first_line
from dualvad_ray.pipeline.pipeline import Pipeline, StandingExecutor
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.publish import commit_and_rebuild, publish_stored_work
from dualvad_ray.storage import Location
from dualvad_ray.store.lock import Claim, claim
from dualvad_ray.store.run_manifest import MANIFEST
from dualvad_ray.watching.alerts import Alerts
from dualvad_ray.watching.arrivals import Arrivals
from dualvad_ray.watching.health import ScanHealth
from dualvad_ray.watching.outages import FAULT_SECONDS, STOP, Outages
from dualvad_ray.watching.outbox import Outbox
from dualvad_ray.watching.receivers import Receiver
from dualvad_ray.watching.retention import Retention
from dualvad_ray.watching.state import Outage, WatchState
from dualvad_ray.watching.streams.address import Stream
from dualvad_ray.watching.watcher import Watcher

log = logging.getLogger(__name__)

IDLE_SECONDS, RETRY_SECONDS = 0.25, 15.0


class Session(NamedTuple):
    """The parts of a `watch` that go on while its scan stands still."""

    folder: Location
    claim: Claim
    arrivals: Arrivals
    alerts: Alerts
    outages: Outages
    health: ScanHealth

    def bring_up_to_date(self, run: OpenRun) -> None:
        # The recorders go on while the scan stands still, and on a full disk nothing could be committed.
        Retention(run, self.arrivals.recordings).delete_files(in_use=run.catalog.pending)
        publish_stored_work(run, with_heads=False)  # The watcher applies those between the live files.
        commit_and_rebuild(run)

    def watcher(self, run: OpenRun, executor: StandingExecutor) -> Watcher:
        return Watcher(run, executor, self.arrivals, self.alerts, self.health)


def keep_watch(
    folders: Sequence[Location],
    streams: Sequence[Stream],
    out: Location,
    pipeline: Pipeline,
    receivers: Sequence[Receiver],
    start_workers: Callable[[Pipeline], AbstractContextManager[StandingExecutor]],
    stop: threading.Event,
) -> None:
    """Watch until `stop` is set. `start_workers` gives an executor that has the pipeline's models loaded."""
    if not (pipeline.settings.scans and pipeline.settings.raises_alarms):
        raise SettingsError("watch needs the scan preset, and an events.threshold above 0 to raise alerts at")
    with opened_for_watching(folders, streams, out, pipeline, receivers) as (session, run):
        session.outages.start()
        has_stopped = False
        while not stop.is_set():
            try:
                if has_stopped:  # What was in memory may be half done.
                    run = OpenRun(session.folder, pipeline, session.claim)
                session.bring_up_to_date(run)
                log.info("Loading the models.")
                with start_workers(run.pipeline) as executor:
                    watcher = session.watcher(run, executor)
                    log.info("Watching. Ctrl-C stops it.")
                    while not stop.is_set():
                        stop.wait(0 if watcher.step() else IDLE_SECONDS)
                        if not out.scheme:  # A lease is renewed by its own thread.
                            session.claim.check()
            except Exception as error:
                is_outage = isinstance(error, StoppedError | OSError)
                if not (is_outage or has_stopped or session.health.has_run):
                    raise  # It has never worked, so the command is at fault.
                has_stopped = True
                _end_if_lost(session)
                session.health.stopped(first_line(error))
                log.warning(
                    "The scan has stopped, and starts again in %g seconds: %s",
                    RETRY_SECONDS,
                    first_line(error),
                    exc_info=not (is_outage or isinstance(error, DualVadError)),
                )
                session.outages.check()
                stop.wait(RETRY_SECONDS)


def _end_if_lost(session: Session) -> None:
    """End the command, with an alert, if its folder is no longer its own."""
    if error := session.claim.loss():
        with session.alerts.lock:
            session.alerts.add(
                session.outages.alert_of(session.health.stopped(f"watch has ended, since {error}"))
            )
            session.alerts.save()
        raise error


@contextlib.contextmanager
def opened_for_watching(
    folders: Sequence[Location],
    streams: Sequence[Stream],
    out: Location,
    pipeline: Pipeline,
    receivers: Sequence[Receiver],
) -> Iterator[tuple[Session, OpenRun]]:
    """Hold the run, and keep recording and sending alerts until the block ends."""
    started = time.time()
    with claim(out, MANIFEST) as held, contextlib.ExitStack() as stack:
        out = held.guarding(out)
        run = OpenRun(out, pipeline, held)  # It refuses settings that the run cannot take.
        if run.catalog.stored is None:  # From here on the folder is a run, whatever else comes to lie in it.
            run.commit()
        state, outbox = WatchState.read(out, run.catalog.cameras), Outbox(out, receivers)
        state.first_starts = dict.fromkeys(map(str, folders), started) | state.first_starts
        (alerts := Alerts(out, state, outbox)).save()  # This sends what the last job had noted.
        outages, arrivals = (
            Outages(alerts, run.settings),
            Arrivals(out, folders, streams, state, run.settings),
        )
        health, arrivals.names = ScanHealth(alerts, outages.patience), run.catalog.cameras.by_path
        outages.parts += [health.reports, arrivals.reports]
        if (
            streams
            and state.written
            and started - state.written > max(outages.patience.silence, FAULT_SECONDS)
        ):
            alerts.add(outages.recovery_from(Outage(type=STOP, subject="watch", since=state.written)))
            alerts.save()
        outbox.start()
        stack.callback(outbox.close)
        stack.enter_context(arrivals)
        stack.callback(outages.stopping.set)
        yield Session(out, held, arrivals, alerts, outages, health), run
