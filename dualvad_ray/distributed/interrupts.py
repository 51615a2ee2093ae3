"""Ctrl-C and SIGTERM around Ray, which installs handlers of its own. Only the main thread has any."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


def interrupt_on_sigterm() -> None:
    """Treat SIGTERM as Ctrl-C. Ray's handler ends the program with an abort and a C++ stack."""
    _install(signal.SIGTERM, signal.default_int_handler)


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """Ray takes SIGTERM, and Ray Train takes Ctrl-C. Neither gives its signal back."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            _install(number, handler)


@contextlib.contextmanager
def ctrl_c_held(undo: Callable[[], None]) -> Iterator[None]:
    """Let the block finish despite Ctrl-C, then undo it and raise. A second Ctrl-C does not wait."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # The program ignores Ctrl-C, or has its own use for it.
        return
    pressed = threading.Event()

    def hold(*_: Any) -> None:
        pressed.set()
        _install(signal.SIGINT, signal.default_int_handler)

    _install(signal.SIGINT, hold)
    try:
        yield
    finally:
        _install(signal.SIGINT, signal.default_int_handler)
    if pressed.is_set():
        undo()
        raise KeyboardInterrupt


def _install(number: signal.Signals, handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(number, handler)
