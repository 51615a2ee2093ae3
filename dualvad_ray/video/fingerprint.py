"""Know a video file by what it holds, whatever its name, place or date."""

from dualvad_ray.storage import Location, short_hash
from dualvad_ray.video.frame_folders import frames_in

SAMPLES, SAMPLE_BYTES = 8, 1 << 15
WHOLE_BYTES = SAMPLES * SAMPLE_BYTES  # A file of up to this size is hashed whole.


def size_and_date(video: Location) -> tuple[int, int] | None:
    """Return the bytes and the date of a file, or of all of a folder's frames; None if it is gone."""
    info = video.info()
    files = [info] if info.is_file else list(frames_in(video).values()) if video.is_folder() else []
    return (sum(file.size for file in files), max(file.mtime_ns for file in files)) if files else None


def has_size_and_date(video: Location, size: int, modified: int) -> bool:
    """Say whether a file is still as it was listed."""
    found = size_and_date(video)
    return found is not None and found[0] == size and video.same_date(found[1], modified)


def fingerprint(file: Location) -> str:
    """Hash a file's size and 256 kB of it: its start, its end and evenly spread samples between them.

    A folder of frames is known by their sizes and by the first, the middle and the last one.
    """
    if file.is_folder():
        frames = frames_in(file)
        names = list(frames)
        samples = names[:1] + names[len(names) // 2 :][:1] + names[-1:]
        return short_hash(*(info.size for info in frames.values()), *(fingerprint(file / n) for n in samples))
    with file.open() as stream:
        size = stream.size()
        if size <= WHOLE_BYTES:
            return short_hash(size, stream.read())
        offsets = ((size - SAMPLE_BYTES) * sample // (SAMPLES - 1) for sample in range(SAMPLES))
        return short_hash(size, *(stream.read_at(SAMPLE_BYTES, offset) for offset in offsets))


def edited(found: str, modified: int) -> str:
    """Name the content of a file that was changed in places that its fingerprint does not cover."""
    return found + short_hash(modified)


def may_hold(content: str, found: str) -> bool:
    """Say whether a file with the fingerprint `found` may hold some content."""
    return bool(found) and content.startswith(found)
