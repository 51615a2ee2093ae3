"""A progress bar on a terminal, and a line now and then in a log."""

import contextlib
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from dualvad_ray.wording import counted

LOG_SECONDS = 15
stderr = Console(stderr=True, markup=False, highlight=False, soft_wrap=True, emoji=False)
# Where this is set, it is told how far each bar has got, and nothing is printed.
progress_listener = ContextVar[Callable[[str, int, int | None], None] | None]("listener", default=None)


class ProgressBar:
    """Shows how many of `total` things are done, how fast, and how long the rest will take."""

    def __init__(self, action: str, noun: str = "", total: int | None = None) -> None:
        self.action, self.noun, self.total = action, noun, total
        self._bar = Progress(
            TextColumn(action), BarColumn(), TextColumn("{task.description}"), console=stderr
        )
        self._task = self._bar.add_task("", total=total)
        self._first: tuple[float, int] | None = None  # The rate leaves out starting up.
        self._last = (0.0, 0)  # when the count last changed, and to what
        self._logged, self._status = time.monotonic(), ""
        self._listener = progress_listener.get()

    def __enter__(self) -> Self:
        if self._listener:
            self.show(0)
        elif stderr.is_terminal:
            self._bar.start()
        else:
            amount = f": {counted(self.total, self.noun.removesuffix('s'))}" if self.total else ""
            stderr.print(self.action + amount)
        return self

    def __exit__(self, *exception: object) -> None:
        if stderr.is_terminal and not self._listener:
            self._bar.stop()
        elif self._first:
            stderr.print(f"{self.action}: {self._status}")

    def show(self, done: int, correction: int = 0, waiting: bool = False, also: str = "") -> None:
        """`correction` is what has been learned about the total since the start. `also` names other work."""
        if self._listener:
            self._listener(self.action, done, self.total)
            return
        now, total = time.monotonic(), self.total and max(self.total + correction, done)
        if done and self._first is None:
            self._first = (now, done)
        if waiting and not done:
            self._status = "waiting for a worker to start"
        else:
            self._status = (
                f"{done}/{total} {self.noun}" if total else f"{done} {self.noun}" if done else "in progress"
            )
        if done != self._last[1]:
            self._last = (now, done)
        if self._first and done > self._first[1]:
            rate = (done - self._first[1]) / ((self._last[0] if done == total else now) - self._first[0])
            self._status += f", {rate:.3g} {self.noun}/s"
            self._status += (
                f", {timedelta(seconds=round((total - done) / rate))} left" if total and total > done else ""
            )
        self._status += also
        self._bar.update(self._task, completed=done, total=total, description=self._status)
        if not stderr.is_terminal and now - self._logged >= LOG_SECONDS:
            self._logged = now
            stderr.print(f"{self.action}: {self._status}")


class NoBar(ProgressBar):
    """Takes a bar's place in a job that never ends, and shows nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def show(self, done: int, correction: int = 0, waiting: bool = False, also: str = "") -> None:
        pass


class StageBars(contextlib.ExitStack):
    """A bar for each stage of the plain loop that has something to count, one after another."""

    _bar: ProgressBar | None = None
    _done = 0

    def begin(self, activity: str, total: int) -> None:
        self.close()
        self._bar = self.enter_context(ProgressBar(activity.capitalize(), "steps", total)) if total else None
        self._done = 0

    def advance(self, amount: int) -> None:
        self._done += amount
        if self._bar:
            self._bar.show(self._done)
