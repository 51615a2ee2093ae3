"""Work on a request in a thread, where it can be followed, and stopped when its client has gone."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from dualvad_ray.errors import DualVadError
from dualvad_ray.serving.replies import Progress
from dualvad_ray.video.footage import Beat

T = TypeVar("T")


class Unavailable(DualVadError):
    """The same request may succeed later."""


class Tracker:
    """How far the work on one request is. Each of its methods raises once the work is no longer wanted."""

    def __init__(self, count_clips: Callable[[int], None] = lambda clips: None) -> None:
        self.progress, self._count_clips, self._wanted = Progress(stage="starting"), count_clips, True

    @contextlib.contextmanager
    def wanted(self) -> Iterator[None]:
        """Call the work off when the block ends. Serve cancels a request's task when its client goes."""
        try:
            yield
        finally:
            self._wanted = False

    def beat(self) -> None:
        if not self._wanted:
            raise Unavailable("the client has gone")

    def begin(self, stage: str, total: int) -> None:
        self.progress = Progress(stage=stage, total=total or None)
        self.beat()

    def advance(self, clips: int) -> None:
        self.progress = self.progress.model_copy(update={"done": self.progress.done + clips})
        if clips:  # Ray's counters refuse 0.
            self._count_clips(clips)
        self.beat()


async def in_a_thread(work: Callable[[Beat], T]) -> T:
    """Run `work(beat)` in a thread. If this is cancelled, the work ends at its next beat."""
    with (tracker := Tracker()).wanted():
        return await asyncio.to_thread(work, tracker.beat)
