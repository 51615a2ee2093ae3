"""All use of Faiss, in a process of its own that never loads torch.

On macOS each of the two brings its own OpenMP, and two of those crash a process.
"""

import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import loky
import numpy as np

T = TypeVar("T")
IDLE_SECONDS = 300  # After so long without work the process ends, also if its parent was killed.
ADDED_AT_ONCE = 4096


def build(vectors: np.ndarray, sample: np.ndarray | None) -> bytes:
    """Return the bytes of an index. Given a `sample` to train on, the vectors are compressed."""
    return _apart(_build, vectors, sample)


def nearest(
    file: Path, query: np.ndarray, count: int, allowed: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the best of the `allowed` vectors in an index file, and their scores."""
    bits = None if allowed is None else np.packbits(allowed, bitorder="little")
    return _apart(_nearest, str(file), query, count, bits)


def _apart(function: Callable[..., T], *arguments: Any) -> T:
    # Unlike multiprocessing, loky neither forks this process nor runs the user's script again.
    ignoring_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    process = loky.get_reusable_executor(max_workers=1, timeout=IDLE_SECONDS, **ignoring_ctrl_c)
    return process.submit(function, *arguments).result()


def _build(vectors: np.ndarray, sample: np.ndarray | None) -> bytes:
    """Keep the quarter of the directions in which the sample varies most, with four bits for each."""
    import faiss

    width = vectors.shape[1]
    if sample is None:
        index = faiss.index_factory(width, "SQfp16", faiss.METRIC_INNER_PRODUCT)
    else:
        kept = max(width // 4, 1)
        directions = np.linalg.eigh(sample.T @ sample)[1][:, ::-1][:, :kept]
        turn = faiss.LinearTransform(width, kept, False)
        faiss.copy_array_to_vector(np.ascontiguousarray(directions.T).ravel(), turn.A)
        turn.is_trained = True
        index = faiss.IndexPreTransform(
            turn, faiss.index_factory(kept, f"PQ{kept}x4fs", faiss.METRIC_INNER_PRODUCT)
        )
        index.train(sample)
    for start in range(0, len(vectors), ADDED_AT_ONCE):
        index.add(vectors[start : start + ADDED_AT_ONCE].astype(np.float32))
    return faiss.serialize_index(index).tobytes()


def _nearest(
    file: str, query: np.ndarray, count: int, bits: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    index, options = faiss.read_index(file), faiss.SearchParameters()
    if bits is not None:
        # Faiss only points to the selector, so it needs a name until the search ends.
        selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
        options.sel = selector
    scores, numbers = index.search(query[None].astype(np.float32), min(count, index.ntotal), params=options)
    found = numbers[0] >= 0
    return numbers[0][found], scores[0][found]
