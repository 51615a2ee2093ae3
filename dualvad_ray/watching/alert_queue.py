"""Raise alerts so that a job may die at any moment, and so that a failing disk holds none back."""

import logging
import threading
import time
from concurrent.futures import Future

from dualvad_ray.errors import DualVadError, StoppedError, first_line
from dualvad_ray.storage import Location
from dualvad_ray.threads import in_background
from dualvad_ray.watching.alert import Alert
from dualvad_ray.watching.outbox import Outbox
from dualvad_ray.watching.state import WatchState

log = logging.getLogger(__name__)

STORING_SECONDS = 5.0  # An alert waits no longer for the disk.


class AlertQueue:
    """An alert is stored as a draft, then noted in the state, and only then released to its receivers.

    Whoever adds an alert holds `lock` until the state says why, so that the two are saved together.
    """

    def __init__(self, run: Location, state: WatchState, outbox: Outbox) -> None:
        self.run, self.state, self.outbox, self.lock = run, state, outbox, threading.RLock()
        self.storage_problem = ""  # why the state could not be saved the last time
        self._unsaved: dict[str, Alert] = {}
        self._storing: Future[None] | None = None

    def add(self, alert: Alert) -> None:
        """Queue an alert, which the next `save` sends."""
        number = max(time.time_ns(), int(self.state.last_alert or "0", 16) + 1)
        self.state.last_alert = f"{number:016x}"
        self._unsaved[self.state.last_alert] = alert

    def save(self) -> None:
        """Store the state and send the new alerts, which go even if nothing can be stored."""
        with self.lock:
            alerts, state = dict(self._unsaved), self.state.model_copy(deep=True)
            try:
                if self._storing and not self._storing.done():
                    raise TimeoutError
                self._storing = in_background(lambda: self._store(alerts, state))
                self._storing.result(STORING_SECONDS)
                self.storage_problem = ""
            except (DualVadError, OSError) as error:
                is_hanging = not (self._storing and self._storing.done())
                self.storage_problem = f"{self.run} does not answer" if is_hanging else first_line(error)
                self.outbox.send_unstored(alerts)
            self._unsaved.clear()

    def save_or_stop(self) -> None:
        """Save a state that the next step relies on. A disk that is only slow is waited for."""
        self.save()
        if self.storage_problem and self._storing:
            self._storing.exception()
            self.save()
        if self.storage_problem:
            raise StoppedError(self.storage_problem)

    def _store(self, alerts: dict[str, Alert], state: WatchState) -> None:
        for name, alert in alerts.items():
            self.outbox.prepare(name, alert)
        state.write(self.run)
        self.outbox.release(state.last_alert)
