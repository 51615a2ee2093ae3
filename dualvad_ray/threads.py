"""Read in threads, so that waiting for a disk or a decoder overlaps with other work."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
REQUESTS_AT_ONCE = 16


def for_each(read: Callable[[T], R], items: Iterable[T], parallel: bool) -> Iterator[R]:
    """Yield `read(item)` in order. `parallel` suits reads that mostly wait, as on an object store."""
    if not parallel:
        yield from map(read, items)
        return
    items = iter(items)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        while batch := list(itertools.islice(items, 8 * REQUESTS_AT_ONCE)):
            yield from threads.map(read, batch)


def in_background(action: Callable[[], R]) -> Future[R]:
    """Start an action that may hang. Unlike an executor's thread, this one lets the program end."""
    future = Future[R]()

    def run() -> None:
        try:
            future.set_result(action())
        except BaseException as error:  # Whoever asks for the result gets it.
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def ahead(items: Iterator[T], depth: int) -> Generator[T]:
    """Yield the items while a thread prepares up to `depth` more. No item may be None."""
    thread = ThreadPoolExecutor(1, thread_name_prefix="decode")
    try:
        pending = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
