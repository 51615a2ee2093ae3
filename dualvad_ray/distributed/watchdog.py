"""End a worker that has stopped making progress, so that Ray replaces it."""

import contextlib
import faulthandler
import math
import sys
import time
from collections.abc import Iterator


class Watchdog:
    """It uses faulthandler's timer, which ends even a process that is stuck with the GIL held."""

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
            faulthandler.cancel_dump_traceback_later()

    def beat(self) -> None:
        """Put the end off. Setting the timer is slow, so most beats do nothing."""
        if self._limit and time.monotonic() - self._armed > self._limit / 100:
            self._armed = time.monotonic()
            faulthandler.dump_traceback_later(self._limit, exit=True, file=sys.__stderr__ or 2)
