"""Make a worker ready sooner."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def loading_libraries() -> Iterator[None]:
    """Keep the garbage collector off the objects that the block makes, which live as long as the process.

    Importing torch and transformers makes a million, and walking them over and over is a quarter of its time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
