"""Find the videos in files, folders and buckets."""

import logging
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dualvad_ray.datasets.lists import read_list
from dualvad_ray.errors import InputError, first_line
from dualvad_ray.storage import Location, Where, is_usable
from dualvad_ray.video.fingerprint import fingerprint
from dualvad_ray.video.frame_folders import IMAGE_SUFFIXES, frames_among, frames_in
from dualvad_ray.video.names import CLOSED_FORMATS, VIDEO_SUFFIXES, Names, names_another_file, without_suffix
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

MAX_DEPTH = 32
VIDEO_BYTES = 1 << 20  # A skipped file of this size may be footage, so its ending is named.
# Besides what is hidden: the previews, recycle bins and snapshots of Synology, QNAP, Windows and others.
_LEFT_OUT = re.compile(
    r"(?i)(?:^|/)(?:\.|(?:@eaDir|[#@$]recycle(?:\.bin)?|#snapshot|@Recently-Snapshot|lost\+found)(?:/|$))"
)


class VideoFile(NamedTuple):
    """A video as a listing shows it."""

    name: str  # its path below its source
    uri: str
    size: int
    modified: int  # nanoseconds


Videos = list[VideoFile]


@dataclass
class Listing:
    """What was found in the sources."""

    videos: list[VideoFile] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason


class Sources:
    """The files, folders and buckets that a job reads. `only` is a list file that narrows them."""

    def __init__(self, places: Where | Iterable[Where], only: Where | None = None) -> None:
        several = [places] if isinstance(places, str | os.PathLike | Location) else places
        self.places, self.only = [Location.of(place) for place in several], only
        self._keep: Callable[[Videos], Videos] | None = None

    @property
    def is_narrowed(self) -> bool:
        return self.only is not None or self._keep is not None

    def narrow(self, listing: Listing, keep: Callable[[Videos], Videos]) -> None:
        """Keep only some videos, of this listing and of any later one."""
        listing.videos, self._keep = keep(listing.videos), keep

    def list(self) -> Listing:
        listing, seen = Listing(), set()
        for source in self.places:
            try:
                for video, real_path in _list_source(source, listing.skipped):
                    if real_path in seen:
                        listing.skipped["found twice"] += 1
                    else:
                        seen.add(real_path)
                        listing.videos.append(video)
            except OSError as error:
                raise InputError(f"cannot list {source}: {first_line(error)}") from error
        if self.only is not None:
            _keep_listed(listing, self.only)
        for suffix in sorted(CLOSED_FORMATS.keys() & listing.skipped.keys()):
            warn_of_closed_format(suffix)
        if not listing.videos:
            others = [reason for reason in listing.skipped if reason.startswith(".")]
            found = f", only files that end in {some(others)}" if others else ""
            raise InputError(
                f"no videos found{found}; "
                f"a folder is searched for numbered frames and {' '.join(VIDEO_SUFFIXES)}"
            )
        if listing.skipped:
            reasons = ", ".join(f"{count} {reason}" for reason, count in listing.skipped.items())
            log.info("Skipped %d files or folders: %s.", listing.skipped.total(), reasons)
        if self._keep:
            listing.videos = self._keep(listing.videos)
        return listing


def is_left_out(name: str) -> bool:
    """Say whether a path below a source leads through a hidden name, or a disk's own housekeeping."""
    return bool(_LEFT_OUT.search(name))


def warn_of_closed_format(suffix: str) -> None:
    log.warning(
        "Files that end in %s are not scanned, since only %s can read them. Have it record or export MP4.",
        suffix,
        CLOSED_FORMATS[suffix],
    )


def holds_videos(folder: Location) -> bool:
    """Say whether a video lies directly in the folder. One whose disk is no longer mounted holds none."""
    if not folder.is_folder():
        return False
    names = folder.files(recursive=False) if folder.scheme else os.listdir(folder.path)
    has_files = any(name.lower().endswith(VIDEO_SUFFIXES) for name in names)
    return has_files or any(frames_in(folder / name) for name in folder.folders())


def _list_source(source: Location, skipped: Counter[str]) -> Iterator[tuple[VideoFile, str]]:
    """Yield each video with its real path, by which a file that is reached in two ways is known."""
    info, real = source.info(), str(source) if source.scheme else os.path.realpath(source.path)
    if info.is_file:
        yield VideoFile(source.name, str(source), info.size, info.mtime_ns), real
        return
    if not source.is_folder():
        raise InputError(f"{source} is not a file or folder that exists")
    if source.scheme:
        files: Iterable[tuple[str, int, int, str]] = (
            (name, info.size, info.mtime_ns, f"{real}/{name}") for name, info in source.files().items()
        )
    else:
        files = _walk(real, "", {real}, skipped)
    folder, videos = str(source).rstrip("/"), list[str]()
    images: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)  # sizes and dates, by folder and name
    for name, size, modified, real_path in files:
        if is_left_out(name):
            skipped["hidden"] += 1
        elif name.lower().endswith(IMAGE_SUFFIXES) and is_usable(name):
            images[posixpath.dirname(name)][posixpath.basename(name)] = size, modified
        elif not name.lower().endswith(VIDEO_SUFFIXES):
            suffix = posixpath.splitext(name)[1].lower()
            is_named = suffix in CLOSED_FORMATS or (
                size >= VIDEO_BYTES and re.fullmatch(r"\.\w{1,5}", suffix, re.A)
            )
            skipped[suffix if is_named else "not video"] += 1
        elif not is_usable(name):
            skipped["with a name that is not UTF-8"] += 1
        else:
            videos.append(name)
            yield VideoFile(name, f"{folder}/{name}", size, modified), real_path
    taken = _folders_that_videos_stand_for(videos) if images else set()
    for name, in_folder in images.items():
        uri = f"{folder}/{name}".rstrip("/")
        frames = [] if _is_no_video(name, taken) else [in_folder[frame] for frame in frames_among(in_folder)]
        skipped.update({"not video": len(in_folder) - len(frames)} if len(in_folder) > len(frames) else {})
        if frames:
            sizes, dates = zip(*frames, strict=True)
            real_path = uri if source.scheme else os.path.realpath(uri)
            yield VideoFile(name or source.name, uri, sum(sizes), max(dates)), real_path


def _folders_that_videos_stand_for(videos: Iterable[str]) -> set[str]:
    """Return where pictures are snapshots among recordings, or the frames of one of these videos."""
    folders = set()
    for video in videos:
        parent, name = posixpath.split(without_suffix(video))
        folders |= {parent, without_suffix(video), video, _under_frames(posixpath.dirname(parent), name)}
        folders.add(_under_frames(parent, name))
    return folders


def _under_frames(parent: str, name: str) -> str:
    return posixpath.join(parent, "frames", name)


def _is_no_video(folder: str, taken: set[str]) -> bool:
    """`frames/01` is taken by `videos/01.avi`. UCSD's `Test001_gt` holds masks of the anomalies."""
    parent, name = posixpath.split(folder)
    holds_frames = re.search("frame|image|img", posixpath.basename(parent), re.IGNORECASE)
    beside = holds_frames and _under_frames(posixpath.dirname(parent), name) in taken
    return bool(folder in taken or beside or name.lower().endswith("_gt"))


def _walk(
    real_folder: str, prefix: str, visited: set[str], skipped: Counter[str]
) -> Iterator[tuple[str, int, int, str]]:
    """Follow links, but enter no folder twice. Real entries go first, so a link never renames one."""
    if prefix.count("/") > MAX_DEPTH:
        raise InputError(f"{real_folder} is nested more than {MAX_DEPTH} folders deep")
    for entry in sorted(os.scandir(real_folder), key=lambda entry: (entry.is_symlink(), entry.name)):
        try:
            real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            if is_left_out(entry.name):
                skipped["hidden"] += 1
            elif entry.is_file():
                status = os.stat(real)  # `entry.stat` would keep each result until the folder is done.
                yield prefix + entry.name, status.st_size, status.st_mtime_ns, real
            elif not entry.is_dir():
                skipped["broken links or special files"] += 1
            elif real in visited:
                skipped["found twice"] += 1
            else:
                visited.add(real)
                yield from _walk(real, f"{prefix}{entry.name}/", visited, skipped)
        except OSError:
            skipped["unreadable"] += 1


def _keep_listed(listing: Listing, file: Where) -> None:
    """Narrow the listing to the videos that a list file names."""
    by_uri = {video.uri: video for video in listing.videos}
    names, kept, missing = Names(by_uri), {}, []
    for name in read_list(file):
        copies = [by_uri[uri] for uri in names.find(name) if not names_another_file(name, uri)]
        if len(copies) > 1 and len({fingerprint(Location.of(video.uri)) for video in copies}) > 1:
            raise InputError(f"{name} in {file} could be any of {some(video.uri for video in copies)}")
        if copies:  # They hold the same, like the test videos that UCF-Crime ships twice.
            kept[copies[0].uri] = copies[0]
        else:
            missing.append(name)
    if not kept:
        raise InputError(f"none of the videos in {file} was found, such as {some(missing, 3)}")
    if missing:
        log.warning("%d videos in %s were not found: %s", len(missing), file, some(missing))
    listing.skipped += Counter({"not listed or repeated": len(by_uri) - len(kept)})
    listing.videos = list(kept.values())
