"""Decide when a process hands memory back to the kernel. Without glibc, all of this does nothing."""

import ctypes
import mmap
import platform

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Stop glibc from handing each freed tensor back to the kernel, only to fault it in again."""
    if _LIBC:
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        _LIBC.mallopt(trim_threshold, 512 << 20)
        _LIBC.mallopt(mmap_threshold, 32 << 20)


def return_freed_memory() -> None:
    if _LIBC:
        _LIBC.malloc_trim(0)


def discard(address: int, size: int) -> None:
    """Give up the pages within some bytes that will never be read again.

    Weights are mapped from their file, so even those that have been replaced would stay in memory.
    """
    skipped = -address % mmap.PAGESIZE
    if _LIBC and (pages := (size - skipped) // mmap.PAGESIZE) > 0:
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(pages * mmap.PAGESIZE)
        _LIBC.madvise(start, length, mmap.MADV_DONTNEED)
