"""How the scan itself is doing: whether it runs, keeps up, and gets anything out of each camera's footage."""

import time

import pyarrow as pa

from dualvad_ray.store.run_files import TableRow, span_of
from dualvad_ray.watching.alert import BEHIND, SILENCE, STOP
from dualvad_ray.watching.alert_queue import AlertQueue
from dualvad_ray.watching.outages import (
    BACKLOG,
    FAULT_SECONDS,
    THE_SCAN,
    OutageDelays,
    Reports,
    Trouble,
    picture_of,
)

STARTING_SECONDS = 600.0  # A first start downloads the models, and lists the archive.
KEEPING_UP_SECONDS = 60.0
LAG_SECONDS = 20.0  # So long does the wait of a file that has been scanned count as its camera's lag.
SCAN = "the scan"


class ScanHealth:
    """The scan's health. The loop reports what happens, and the thread of `Outages` reads that."""

    def __init__(self, alerts: AlertQueue, delays: OutageDelays) -> None:
        self.alerts, self.delays = alerts, delays
        self.waiting_since: dict[str | None, float] = {}  # of each camera's oldest file that is not scanned
        self._last_lags: dict[str | None, tuple[float, float]] = {}  # of each camera's last file, and when
        self.has_run = False
        self.missed_a_folder_at = 0.0
        self._stepped_at = time.time()
        self._running_since: float | None = None
        self._fault: Trouble | None = None  # It stands until the scan has run for a while without another.
        self._failed_at = 0.0
        self._footage: dict[str, Trouble | None] = {}  # by camera

    def stepped(self) -> None:
        """On a full disk the scan runs whenever a little room is freed, so one good step proves nothing."""
        now = self._stepped_at = time.time()
        self.has_run, self._running_since = True, self._running_since or now
        if now - max(self._running_since, self._failed_at) >= self.delays.fault:
            self._fault = None

    def stopped(self, reason: str) -> Trouble:
        self._stepped_at, self._running_since = time.time(), None
        return self._failed(reason)

    def _failed(self, reason: str) -> Trouble:
        self._failed_at = time.time()
        self._fault = Trouble(STOP, SCAN, self._fault.since if self._fault else self._failed_at, reason)
        return self._fault

    def _present_fault(self) -> Trouble | None:
        if self._fault and not self._running_since:
            return self._fault
        return self._failed(self.alerts.storage_problem) if self.alerts.storage_problem else None

    def problem(self) -> str:
        """Say why the scan does not keep up just now, or nothing if it does."""
        now = time.time()
        if fault := self._present_fault():
            return f"the scan has stopped: {fault.reason}"
        if not self._running_since:
            return "it is starting"
        lag = max(now - self._stepped_at, *map(self.lag_of, [*self.waiting_since, *self._last_lags]), 0)
        return f"the scan is {lag:.0f} seconds behind" if lag > KEEPING_UP_SECONDS else ""

    def lag_of(self, camera: str | None) -> float:
        """Return how long a camera's oldest waiting file has waited, or else how long its last one had to."""
        now, (lag, when) = time.time(), self._last_lags.get(camera, (0, 0))
        return max(now - self.waiting_since.get(camera, now), lag if now - when < LAG_SECONDS else 0)

    def scanned(self, videos: pa.Table, waited_since: float) -> None:
        """Take the rows of the newest footage of some cameras."""
        for row in videos.sort_by("start_time").to_pylist():
            self._last_lags[row["camera"]] = time.time() - waited_since, time.time()
            if camera := row["camera"]:
                before, reason = self._footage.get(camera), _what_is_wrong(row)
                since = before.since if before else time.time()
                self._footage[camera] = Trouble(SILENCE, camera, since, reason) if reason else None

    def reports(self) -> Reports:
        now, delays = time.time(), self.delays
        longest_step = max(delays.silence, FAULT_SECONDS if self._running_since else STARTING_SECONDS)
        if (fault := self._present_fault()) and now - fault.since >= delays.fault:
            yield THE_SCAN, fault
        elif now - self._stepped_at >= longest_step:
            yield (
                THE_SCAN,
                Trouble(STOP, SCAN, self._stepped_at, "it hangs, perhaps on a disk that does not answer"),
            )
        elif self._running_since and not self._fault:
            yield THE_SCAN, None
            yield from self._lag(now)
        for camera, trouble in list(self._footage.items()):
            if not trouble or now - trouble.since >= delays.fault:
                yield picture_of(camera), trouble

    def _lag(self, now: float) -> Reports:
        oldest = min(self.waiting_since.values(), default=now)
        since = max(oldest, self._running_since or now)  # A stop has had its own alert.
        # After a restart, the files that waited look new, so at first their age says nothing.
        may_look_new = self.waiting_since and now - (self._running_since or now) < FAULT_SECONDS
        # The files of a disk that has been away are found again only after a moment, and look new too.
        knows_all_files = now - self.missed_a_folder_at >= FAULT_SECONDS
        if now - since >= max(self.delays.silence, FAULT_SECONDS):
            yield BACKLOG, Trouble(BEHIND, SCAN, since)
        elif now - oldest < FAULT_SECONDS / 2 and knows_all_files and not may_look_new:
            yield BACKLOG, None


def _what_is_wrong(row: TableRow) -> str:
    if row["status"] == "failed":
        return f"its files cannot be scanned ({row['error']})"
    is_blank = row["blank"] and row["blank"][-1]["end"] >= span_of(row) - 1e-3
    return "the camera shows nothing" if is_blank else ""
