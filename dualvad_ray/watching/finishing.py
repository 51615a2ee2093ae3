"""How long a file must have stayed the same before it is taken for finished."""

import fcntl
import math
import os
import signal
import struct
from typing import BinaryIO

# Seconds: for a whole MP4, for a file that its camera has followed with another, and for any other.
WHOLE, FOLLOWED, UNKNOWN = 0.5, 3.0, 30.0
CUT_OFF = 600.0  # An MP4 that lacks its end so long will never get it, and is recorded as failed or damaged.
MOST_BOXES = 64


def quiet_seconds_needed(path: str, is_followed: bool) -> float:
    """`is_followed` says that a later file of the same camera has appeared."""
    try:
        with open(path, "rb") as file:
            if _is_being_written(file):
                return math.inf
            is_whole = _is_whole_mp4(file)
    except OSError:  # The job finds out what is wrong with it.
        return UNKNOWN
    return WHOLE if is_whole else CUT_OFF if is_whole is False else FOLLOWED if is_followed else UNKNOWN


def _is_being_written(file: BinaryIO) -> bool:
    """Ask Linux whether a program has the file open for writing. It tells only the owner and root."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # A writer that comes now would otherwise end us.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        # A network disk, which is on no device, refuses in the same words whether or not anyone writes.
        return isinstance(error, BlockingIOError) and os.major(os.fstat(file.fileno()).st_dev) != 0
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _is_whole_mp4(file: BinaryIO) -> bool | None:
    """Say whether an MP4's boxes include its index and end where it does. None: this cannot be told."""
    size, at, kinds = os.fstat(file.fileno()).st_size, 0, list[bytes]()
    while at + 8 <= size and len(kinds) < MOST_BOXES:
        file.seek(at)
        length, kind, longer = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        if (
            not kinds and kind != b"ftyp"
        ) or kind == b"moof":  # One in fragments may get another at any time.
            return None
        kinds.append(kind)
        if (length := longer if length == 1 else length) < 8:  # It reaches to the end, wherever that will be.
            return None if b"moov" in kinds else False
        at += length
    return None if len(kinds) == MOST_BOXES else at == size and {b"moov", b"mdat"} <= set(kinds)
