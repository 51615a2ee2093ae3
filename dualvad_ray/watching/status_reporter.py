"""Show that `watch` is alive: in its status file, to MQTT brokers, and at a heartbeat address."""

import contextlib
import logging
import shutil
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from datetime import UTC, datetime

import requests

from dualvad_ray.errors import DualVadError
from dualvad_ray.store.watch_status import CameraStatus, DiskStatus, ReceiverStatus, Status, write_status
from dualvad_ray.threads import in_background
from dualvad_ray.watching.alert_queue import AlertQueue
from dualvad_ray.watching.arrivals import Arrivals
from dualvad_ray.watching.health import ScanHealth
from dualvad_ray.watching.outages import THE_SCAN, picture_of
from dualvad_ray.watching.receivers import STANDARD_OUTPUT
from dualvad_ray.watching.setup import Setup

log = logging.getLogger(__name__)

REPORTING_SECONDS, HEARTBEAT_SECONDS, ANSWER_SECONDS = 2.0, 60.0, 10.0


class StatusReporter(threading.Thread):
    """Writes the status, sends the heartbeat and starts the other `duties`, each in a thread of its own."""

    def __init__(self, setup: Setup, alerts: AlertQueue, arrivals: Arrivals, health: ScanHealth) -> None:
        super().__init__(name="reporter", daemon=True)
        self.setup, self.site = setup, setup.site
        self.alerts, self.arrivals, self.health = alerts, arrivals, health
        self.labels: Collection[str] = ()  # all that an event may be called
        self.duties: list[Callable[[], None]] = [self.report, self.beat]
        self.stopping, self._under_way = threading.Event(), dict[Callable[[], None], Future[None]]()
        self._next_beat, self._is_heard = 0.0, True

    def run(self) -> None:
        while not self.stopping.is_set():
            for duty in self.duties:
                if (last := self._under_way.get(duty)) is None or last.done():
                    if last and (error := last.exception()) and not isinstance(error, DualVadError | OSError):
                        log.warning("A report of watch has failed with %r.", error)
                    self._under_way[duty] = in_background(duty)
            self.stopping.wait(REPORTING_SECONDS)

    def close(self) -> None:
        """The disk may hang, so the last status is waited for only so long."""
        self.stopping.set()
        wait([in_background(self._report_the_end)], ANSWER_SECONDS)

    def _report_the_end(self) -> None:
        """No report that is still under way may overwrite this one."""
        if self.is_alive():
            self.join()
        wait(self._under_way.values(), REPORTING_SECONDS)
        if report := self._under_way.get(self.report):
            wait([report])
        write_status(self.alerts.run, self.status().model_copy(update={"running": False}))

    def report(self) -> None:
        status = self.status()
        for broker in filter(None, (receiver.broker for receiver in self.site.receivers)):
            broker.show(status, self.labels, self.site.url)
        write_status(self.alerts.run, status)

    def status(self) -> Status:
        with self.alerts.lock:
            outages, heard = dict(self.alerts.state.outages), self.arrivals.last_heard()

        def problem_of(camera: str, known: str) -> str | None:
            if outage := outages.get(camera) or outages.get(picture_of(camera)):
                return known or outage.reason or "no footage arrives"
            return known or None

        problem = self.health.problem()
        return Status(
            running=True,
            keeps_up=not problem,
            is_stopped=THE_SCAN in outages,
            problem=problem or None,
            unused_edit=self.setup.unused_edit,
            reported=datetime.now(UTC),
            cameras=[
                CameraStatus(
                    camera=camera,
                    last_footage=_moment(at),
                    lag_seconds=round(self.health.lag_of(camera), 1),
                    problem=problem_of(camera, known),
                )
                for camera, (at, known) in sorted(heard.items())
            ],
            receivers=[
                ReceiverStatus(
                    receiver=sender.receiver.label or sender.receiver.name,
                    last_delivery=_moment(sender.delivered_at),
                    waiting=len(sender.waiting()),
                    problem=sender.problem or None,
                )
                for sender in self.alerts.outbox.senders
                if sender.receiver.key != STANDARD_OUTPUT
            ],
            disk=self._disk(),
        )

    def _disk(self) -> DiskStatus | None:
        with contextlib.suppress(OSError):
            if not self.alerts.run.scheme:
                usage = shutil.disk_usage(self.alerts.run.path)
                return DiskStatus(free_bytes=usage.free, total_bytes=usage.total)
        return None

    def beat(self) -> None:
        """The other service is to notice a `watch` that is stuck, as well as one that is dead."""
        if not self.site.heartbeat or time.monotonic() < self._next_beat or self.health.problem():
            return
        self._next_beat = time.monotonic() + HEARTBEAT_SECONDS
        try:
            response = requests.get(self.site.heartbeat, timeout=ANSWER_SECONDS)
            problem = "" if response.ok else f"it answers {response.status_code}"
        except requests.RequestException as error:  # Its words hold the address.
            problem = type(error).__name__
        if problem and self._is_heard:
            log.warning("watch.heartbeat cannot be reached: %s.", problem)
        self._is_heard = not problem


def _moment(unix_time: float) -> datetime | None:
    return datetime.fromtimestamp(round(unix_time), UTC) if unix_time else None
