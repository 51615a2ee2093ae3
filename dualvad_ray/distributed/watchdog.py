"""End a worker that has stopped making progress, so that Ray replaces it."""

import contextlib
import faulthandler
import math
import sys
import threading
import time
from collections.abc import Iterator
from typing import ClassVar


class Watchdog:
    """A deadline on faulthandler's timer, which ends even a process that is stuck with the GIL held.

    A process has one such timer, so that is set to the earliest deadline of all its watchdogs.
    """

    _deadlines: ClassVar[dict["Watchdog", float]] = {}
    _setting = threading.Lock()

    def __init__(self) -> None:
        self._limit: float | None = None
        self._armed = -math.inf

    @contextlib.contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        """End this process if, inside the block, so many seconds pass without a beat."""
        self._limit, self._armed = seconds, -math.inf
        self.beat()
        try:
            yield
        finally:
            self._limit = None
            self._set_timer()

    def beat(self) -> None:
        """Put the end off. Setting the timer is slow, so most beats do nothing."""
        if self._limit and time.monotonic() - self._armed > self._limit / 100:
            self._armed = time.monotonic()
            self._set_timer()

    def _set_timer(self) -> None:
        with self._setting:
            self._deadlines.pop(self, None)
            if self._limit:
                self._deadlines[self] = self._armed + self._limit
            if self._deadlines:
                seconds = max(min(self._deadlines.values()) - time.monotonic(), 1e-3)
                faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)
            else:
                faulthandler.cancel_dump_traceback_later()
