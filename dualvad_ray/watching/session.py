"""One `watch` command: what lasts throughout, and starting the scan again after a fault or an edit."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from dualvad_ray.errors import DualVadError, StoppedError, first_line
from dualvad_ray.pipeline.pipeline import Pipeline, StandingExecutor
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.publish import commit_and_rebuild, publish_stored_work
from dualvad_ray.storage import Location
from dualvad_ray.store.lock import Claim, claim
from dualvad_ray.store.run_manifest import MANIFEST
from dualvad_ray.store.tables import TAMPERING_LABELS
from dualvad_ray.store.watch_status import UNUSED_EDIT
from dualvad_ray.watching.alert import SETTINGS, STOP, Alert
from dualvad_ray.watching.alert_queue import AlertQueue
from dualvad_ray.watching.arrivals import Arrivals
from dualvad_ray.watching.digest import Digest
from dualvad_ray.watching.health import ScanHealth
from dualvad_ray.watching.outages import FAULT_SECONDS, Outages
from dualvad_ray.watching.outbox import Outbox
from dualvad_ray.watching.retention import Retention
from dualvad_ray.watching.setup import Restart, Setup
from dualvad_ray.watching.state import Outage, WatchState
from dualvad_ray.watching.status_reporter import StatusReporter
from dualvad_ray.watching.watcher import Watcher

log = logging.getLogger(__name__)

IDLE_SECONDS, RETRY_SECONDS = 0.25, 15.0
StartWorkers = Callable[[Pipeline, Location], AbstractContextManager[StandingExecutor]]


def keep_watch(
    setup: Setup,
    start_workers: StartWorkers,
    stop: threading.Event,
    when_open: Callable[[], None] = lambda: None,
) -> None:
    """Watch until `stop` is set. `start_workers` gives an executor that has the pipeline's models loaded.

    `when_open` is called whenever a session has made sure that the folder is a run.
    """
    with claim(setup.out, MANIFEST) as held:
        has_worked = False
        while not stop.is_set():
            with opened_session(setup, held) as session:
                when_open()
                session.outages.start()
                session.reporter.start()
                session.scan(start_workers, stop, has_worked)
            has_worked = True


class Session:
    """The parts of a `watch` that go on while its scan stands still."""

    def __init__(self, setup: Setup, held: Claim) -> None:
        self.setup, self.claim, self.folder, site = setup, held, held.guarding(setup.out), setup.site
        self._run: OpenRun | None = OpenRun(self.folder, setup.pipeline, held)  # It refuses unfit settings.
        catalog, settings, started = self._run.catalog, self._run.settings, time.time()
        if catalog.stored is None:  # From here on the folder is a run, whatever else comes to lie in it.
            self._run.commit()
        state = WatchState.read(self.folder, catalog.cameras)
        sources = [*map(str, site.folders), *(stream.camera for stream in site.streams)]
        state.first_starts = dict.fromkeys(sources, started) | state.first_starts
        self.alerts = AlertQueue(self.folder, state, Outbox(self.folder, site.receivers))
        self.outages = Outages(self.alerts, settings)
        self.arrivals = Arrivals(self.folder, site.folders, site.streams, state, settings)
        self.arrivals.names, self.health = (
            catalog.cameras.by_path,
            ScanHealth(self.alerts, self.outages.delays),
        )
        self.outages.parts += [self.health.reports, self.arrivals.reports]
        self.reporter = StatusReporter(setup, self.alerts, self.arrivals, self.health)
        self.reporter.labels, self.digest = (
            {*settings.labels, *TAMPERING_LABELS},
            Digest(self.alerts, settings, site.url, self.health.problem),
        )
        self.reporter.duties.append(self.digest.send_if_due)
        self.outages.forget_all_but(self.arrivals.subjects())
        self.alerts.save()  # This releases the drafts that the last job had noted, and deletes the others.
        if started - (state.written or started) > max(self.outages.delays.silence, FAULT_SECONDS):
            self.outages.tell_the_end(
                Outage(type=STOP, subject="watch", since=state.written, reason="it was not running")
            )

    def open_run(self) -> OpenRun:
        """After a fault, what was in memory may be half done, so the run is read anew."""
        run, self._run = self._run or OpenRun(self.folder, self.setup.pipeline, self.claim), None
        # The recorders go on while the scan stands still, and on a full disk nothing could be committed.
        Retention(run, self.arrivals.recordings).delete_files(in_use=run.catalog.pending)
        publish_stored_work(run, leaves_outdated=True)  # The watcher sees to those between the live files.
        commit_and_rebuild(run)
        self.setup.note_as_taken()
        self.reporter.labels = {*run.settings.labels, *TAMPERING_LABELS}
        return run

    def watcher(self, run: OpenRun, executor: StandingExecutor) -> Watcher:
        return Watcher(run, executor, self.arrivals, self.alerts, self.health, self.setup.site.url)

    def scan(self, start_workers: StartWorkers, stop: threading.Event, has_worked: bool) -> None:
        """Return when `stop` is set, or when an edit calls for a new session."""
        has_stopped = has_worked
        while not stop.is_set():
            try:
                if self._scan_with_one_set_of_workers(start_workers, stop) is Restart.SESSION:
                    return
            except Exception as error:
                is_outage = isinstance(error, StoppedError | OSError)
                if not (is_outage or has_stopped or self.health.has_run):
                    raise  # It has never worked, so the command is at fault.
                has_stopped = True
                self._end_if_lost()
                reason = first_line(error) if is_outage or isinstance(error, DualVadError) else repr(error)
                self.health.stopped(reason)
                log.warning("The scan has stopped, and starts again in %g seconds: %s", RETRY_SECONDS, reason)
                self.outages.check()
                stop.wait(RETRY_SECONDS)
                if self._take_edit() is Restart.SESSION:  # An edit may be what has stopped it.
                    return

    def _scan_with_one_set_of_workers(self, start_workers: StartWorkers, stop: threading.Event) -> Restart:
        run, restart = self.open_run(), Restart.NOTHING
        log.info("Loading the models.")
        with start_workers(run.pipeline, run.folder) as executor:
            watcher = self.watcher(run, executor)
            log.info("Watching. Ctrl-C stops it.")
            while not stop.is_set() and restart <= Restart.LOOP:
                if restart is Restart.LOOP:
                    watcher = self.watcher(self.open_run(), executor)
                stop.wait(0 if watcher.step() else IDLE_SECONDS)
                if not self.folder.scheme:  # A lease is renewed by its own thread.
                    self.claim.check()
                restart = self._take_edit()
        return restart

    def _take_edit(self) -> Restart:
        try:
            restart = self.setup.take_edit()
        except (DualVadError, OSError) as error:
            self.setup.unused_edit = reason = first_line(error)
            log.warning(body := f"{UNUSED_EDIT}: {reason}")
            self._tell(Alert("The new settings are not used", body, {"type": SETTINGS, "reason": reason}))
            return Restart.NOTHING
        if restart:
            log.info(
                "Taking the new settings%s.",
                ", which connects to the cameras anew" * (restart is Restart.SESSION),
            )
        return restart

    def _end_if_lost(self) -> None:
        """End the command, with an alert, if its folder is no longer its own."""
        if error := self.claim.loss():
            self._tell(self.outages.alert_of(self.health.stopped(f"watch has ended, since {error}")))
            raise error

    def _tell(self, alert: Alert) -> None:
        with self.alerts.lock:
            self.alerts.add(alert)
            self.alerts.save()


@contextlib.contextmanager
def opened_session(setup: Setup, held: Claim) -> Iterator[Session]:
    """Keep recording and sending alerts until the block ends."""
    session = Session(setup, held)
    with contextlib.ExitStack() as stack:
        for broker in filter(None, (receiver.broker for receiver in setup.site.receivers)):
            broker.open(with_a_will=True)
        stack.callback(session.alerts.outbox.close)
        session.alerts.save()
        session.alerts.outbox.start()
        stack.callback(session.reporter.close)
        stack.enter_context(session.arrivals)
        stack.callback(session.outages.stopping.set)
        yield session
