"""Find the videos in files, folders and buckets, and give each a name of its own."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from dualvad_ray.errors import InputError, first_line, some
from dualvad_ray.io.lists import read_list
from dualvad_ray.io.names import VIDEO_SUFFIXES, Names
from dualvad_ray.io.storage import Location, Where, is_usable

log = logging.getLogger(__name__)

MAX_DEPTH = 32


@dataclass(frozen=True)
class VideoFile:
    name: str
    uri: str
    size: int
    modified: int  # nanoseconds

    @property
    def key(self) -> str:
        """Names this file's stored work. It changes when the file is replaced."""
        return hashlib.sha256(f"{self.name}\0{self.size}\0{self.modified}".encode()).hexdigest()[:20]

    @property
    def location(self) -> Location:
        return Location.of(self.uri)


@dataclass
class Listing:
    videos: list[VideoFile] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason


def find_videos(sources: Where | Iterable[Where], only: Where | None = None) -> Listing:
    """List the videos of the sources; with `only`, just those that this list file names."""
    listing, seen = Listing(), set()
    for source in map(
        Location.of, [sources] if isinstance(sources, str | os.PathLike | Location) else sources
    ):
        try:
            found = list(_list_source(source, listing.skipped))
        except OSError as error:
            raise InputError(f"cannot list {source}: {first_line(error)}") from error
        for video in found:
            same_file = video.uri if source.scheme else os.path.realpath(video.uri)
            if same_file in seen:
                listing.skipped["found twice"] += 1
            else:
                seen.add(same_file)
                listing.videos.append(video)
    if only is not None:
        _keep_listed(listing, only)
    if not listing.videos:
        raise InputError(f"no videos found; a folder is searched for {' '.join(VIDEO_SUFFIXES)}")
    if listing.skipped:
        reasons = ", ".join(f"{count} {reason}" for reason, count in listing.skipped.items())
        log.info("Skipped %d files or folders: %s.", listing.skipped.total(), reasons)
    return listing


def register(known: Sequence[VideoFile], found: Sequence[VideoFile]) -> list[VideoFile]:
    """Add the videos found now to those that a run knows, sorted by name.

    A known address keeps its name. A file that has moved takes its old place. Where different files
    would share a name, the new ones are told apart by their parent folders.
    """
    videos = {video.name: video for video in known}
    name_at = {video.uri: video.name for video in known}
    addresses = {video.uri for video in found}
    wanted = Counter(video.name for video in found)
    clashing = []
    for video in found:
        old = videos.get(video.name)
        alike = old is not None and old.size == video.size and old.uri not in addresses
        moved = old and alike and (old.key == video.key or not old.location.exists())
        if video.uri in name_at:
            videos[name_at[video.uri]] = replace(video, name=name_at[video.uri])
        elif wanted[video.name] == 1 and (old is None or moved):
            videos[video.name] = video
        else:
            clashing.append(video)
    for extra in range(1, 1 + max((video.uri.count("/") for video in clashing), default=0)):
        names = ["/".join(video.uri.split("/")[-video.name.count("/") - 1 - extra :]) for video in clashing]
        counts, waiting, clashing = Counter(names), clashing, []
        for name, video in zip(names, waiting, strict=True):
            if counts[name] == 1 and name not in videos:
                videos[name] = replace(video, name=name)
            else:
                clashing.append(video)
    videos |= {video.uri: replace(video, name=video.uri) for video in clashing}
    return sorted(videos.values(), key=lambda video: video.name)


def _list_source(source: Location, skipped: Counter[str]) -> Iterator[VideoFile]:
    info = source.info()
    if info.is_file:
        yield VideoFile(source.name, str(source), info.size, info.mtime_ns)
        return
    if not source.is_folder():
        raise InputError(f"{source} is not a file or folder that exists")
    if source.scheme:
        files: Iterable[tuple[str, int, int]] = ((n, i.size, i.mtime_ns) for n, i in source.files().items())
    else:
        files = _walk(source.path, "", {os.path.realpath(source.path)}, skipped)
    for name, size, modified in files:
        if any(part.startswith(".") for part in name.split("/")):
            skipped["hidden"] += 1
        elif not name.lower().endswith(VIDEO_SUFFIXES):
            skipped["not video"] += 1
        elif not is_usable(name):
            skipped["with a name that is not UTF-8"] += 1
        else:
            yield VideoFile(name, str(source / name), size, modified)


def _walk(
    folder: str, prefix: str, visited: set[str], skipped: Counter[str]
) -> Iterator[tuple[str, int, int]]:
    """Follow links, but enter no folder twice. Real entries go first, so a link never renames one."""
    if prefix.count("/") > MAX_DEPTH:
        raise InputError(f"{folder} is nested more than {MAX_DEPTH} folders deep")
    for entry in sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name)):
        try:
            if entry.name.startswith("."):
                skipped["hidden"] += 1
            elif entry.is_file():
                yield prefix + entry.name, entry.stat().st_size, entry.stat().st_mtime_ns
            elif not entry.is_dir():
                skipped["broken links or special files"] += 1
            elif (real := os.path.realpath(entry.path)) in visited:
                skipped["found twice"] += 1
            else:
                visited.add(real)
                yield from _walk(entry.path, f"{prefix}{entry.name}/", visited, skipped)
        except OSError:
            skipped["unreadable"] += 1


def _keep_listed(listing: Listing, file: Where) -> None:
    by_uri = {video.uri: video for video in listing.videos}
    names, kept, missing = Names(by_uri), {}, []
    for name in read_list(file):
        copies = [by_uri[uri] for uri in names.find(name)]
        if len({video.size for video in copies}) > 1:
            raise InputError(f"{name} in {file} could be any of {some(video.uri for video in copies)}")
        if copies:  # Equal in name and size, like the test videos that UCF-Crime ships twice.
            kept[copies[0].uri] = copies[0]
        else:
            missing.append(name)
    if not kept:
        raise InputError(f"none of the videos in {file} was found, such as {some(missing, 3)}")
    if missing:
        log.warning("%d videos in %s were not found: %s", len(missing), file, some(missing))
    listing.skipped += Counter({"not listed or repeated": len(by_uri) - len(kept)})
    listing.videos = list(kept.values())
