"""The limit on what one command sends to the model's endpoint."""

import threading
import time
from collections import deque

DAY_SECONDS = 24 * 3600


class DailyLimit:
    """Allows so many requests in any 24 hours, so that `watch` is never cut off for good."""

    _lock = threading.Lock()

    def __init__(self, most: int) -> None:
        self._most, self._sent = most, deque[float]()

    def book(self) -> float | None:
        """Return how long to wait before sending a request, which is no time, or None if none may be sent."""
        with self._lock:
            now = time.monotonic()
            while self._sent and self._sent[0] <= now - DAY_SECONDS:
                self._sent.popleft()
            if len(self._sent) >= self._most:
                return None
            self._sent.append(now)
            return 0.0
