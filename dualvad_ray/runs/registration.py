"""Match the files that a listing found to the videos that a run knows, by what they hold."""

import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.reading import reading_of
from dualvad_ray.cameras.sites import camera_path
from dualvad_ray.config import Settings
from dualvad_ray.config.versions import scoring_version
from dualvad_ray.datasets.segment_table import SegmentTable
from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.runs.contents import content_of, fingerprint_of
from dualvad_ray.storage import short_hash
from dualvad_ray.store.catalog import Catalog, unused_name
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.threads import for_each
from dualvad_ray.video.footage import Reading
from dualvad_ray.video.names import assign, stream_name

log = logging.getLogger(__name__)

MANY_FILES = 1000  # Reading this many takes long enough to say so.
UNREAD = "unread-"  # starts the key of a file that could not be read when it was listed


@dataclass
class Registration:
    """What a listing means for a run."""

    found: list[CatalogEntry] = field(default_factory=list)  # an entry for each file
    changed: list[CatalogEntry] = field(default_factory=list)  # those that are new, or differ in any field
    overwritten: list[CatalogEntry] = field(default_factory=list)  # Another known video took their place.


def register(catalog: Catalog, files: Sequence[VideoFile], settings: Settings) -> Registration:
    """Give each file its entry. Only a file whose address, size or date is new is read."""
    known = catalog.related_to(
        key for file in files for key in (file.uri, *_shorter_names(file), *_longer_names(file))
    )
    at_address, result, unsure = {e.uri: e for e in known.values() if not e.stream}, Registration(), []
    for file in files:
        entry = at_address.get(file.uri)
        if entry and entry.content and entry.size == file.size and entry.modified == file.modified:
            result.found.append(entry)
        else:
            unsure.append(file)
    table = SegmentTable(str(settings.segments.table)) if settings.scores_by_table else None
    if unsure:
        if len(unsure) >= MANY_FILES:
            log.info("Reading a little of %d new or changed files, to know them by content.", len(unsure))
        read = for_each(
            lambda file: content_of(file, at_address.get(file.uri), catalog.folder, settings),
            unsure,
            parallel=True,
        )
        contents = dict(zip(unsure, read, strict=True))
        known = catalog.related_to(contents.values())
        first_streams = {video_id: entry for video_id, entry in known.items() if not entry.stream}
        at_address = {entry.uri: entry for entry in first_streams.values()}
        unchanged = {entry.video_id for entry in result.found}
        same, replaced, result.overwritten = _match(contents, first_streams, at_address, unchanged, settings)
        names = _names(unsure, same | replaced, at_address, result.overwritten)
        key_of, taken = _key_finder(catalog, known, contents, same, table, settings), set(known)
        for file, content in contents.items():
            before = same.get(file) or replaced.get(file)
            video_id = before.video_id if before else unused_name(names[file], taken)
            taken.add(video_id)
            entry = CatalogEntry(
                names[file],
                *file[1:],
                content,
                key_of(file),
                video_id,
                scoring_version=scoring_version(settings),
            )
            if file in same and entry.key == same[file].key:
                entry = same[file]._replace(
                    name=entry.name, uri=entry.uri, size=entry.size, modified=entry.modified, content=content
                )
            if file in same and not content:  # It cannot be read just now, which changes nothing known.
                entry = entry._replace(content=same[file].content, modified=same[file].modified)
            result.found.append(entry)
        result.changed = [
            entry for entry in result.found[-len(unsure) :] if entry != known.get(entry.video_id)
        ]
    if table is not None:
        assign(table.rows, result.found, table.file)  # It refuses a name that fits two videos.
    if streams := {video_id: entry for video_id, entry in known.items() if entry.stream}:
        _bring_other_streams(result, streams, settings)
    return result


def _bring_other_streams(
    result: Registration, streams: Mapping[str, CatalogEntry], settings: Settings
) -> None:
    """Do to a file's other video streams what has been done to its first."""

    def of(video: CatalogEntry) -> Iterator[CatalogEntry]:
        known = (streams.get(stream_name(video.video_id, number)) for number in range(1, most + 1))
        return filter(None, known)

    most, changed = max(entry.stream for entry in streams.values()), set(result.changed)
    result.overwritten += [stream for video in result.overwritten for stream in of(video)]
    for video in list(result.found):
        for before in of(video):
            now = other_stream(video, before.stream, settings) if video in changed else before
            if now.key == before.key:
                now = now._replace(joined=before.joined, place=before.place)
            result.found.append(now)
            result.changed += [now] if now != before else []


def _match(
    contents: Mapping[VideoFile, str],
    known: Mapping[str, CatalogEntry],
    at_address: Mapping[str, CatalogEntry],
    unchanged: set[str],
    settings: Settings,
) -> tuple[dict[VideoFile, CatalogEntry], dict[VideoFile, CatalogEntry], list[CatalogEntry]]:
    """Return the videos that files still are, those that files have replaced, and those overwritten."""
    free = {entry.name: entry for video_id, entry in known.items() if video_id not in unchanged}
    same: dict[VideoFile, CatalogEntry] = {}

    def holds(file: VideoFile, entry: CatalogEntry) -> bool:
        if entry.content and contents[file]:
            return entry.content == contents[file]
        if entry.size != file.size or entry.uri == file.uri:
            return entry.size == file.size
        # Its content was never read. If its file is still there, that can be compared.
        return not entry.content and fingerprint_of(entry) in ("", contents[file])

    def take(file: VideoFile, candidates: Iterator[CatalogEntry | None]) -> None:
        if entry := next((e for e in candidates if e and e.name in free and holds(file, e)), None):
            same[file] = free.pop(entry.name)

    start_of = functools.cache(lambda uri: origin_of(uri, settings.cameras).start)

    def is_another_recording(file: VideoFile, entry: CatalogEntry) -> bool:
        """A camera without a signal writes the same bytes again and again, each time for another moment."""
        starts = {start_of(file.uri), start_of(entry.uri)}
        return file.modified != entry.modified and len(starts - {None}) == 2

    def left() -> list[VideoFile]:
        return [file for file in contents if file not in same]

    for file in contents:  # It is where it was, with a new date.
        take(file, (entry for entry in [at_address.get(file.uri)] if entry and not _is_unread(entry)))
    for file in left():  # Its source was copied or moved.
        take(file, map(free.get, _longer_names(file)))
    for file in left():  # Its source is now a folder further up.
        further_down = filter(None, map(free.get, _shorter_names(file)))
        take(file, (e for e in further_down if e.uri.endswith(f"/{file.name}") or not e.location.exists()))

    wanted = {content for file, content in contents.items() if content and file not in same}
    addresses, vacated = {file.uri for file in contents}, defaultdict(list)
    for entry in reversed(free.values()):
        if entry.content in wanted and (entry.uri in addresses or not entry.location.exists()):
            vacated[entry.content].append(entry)
    for file, content in contents.items():  # It was renamed.
        candidates = (e for e in reversed(vacated[content]) if not is_another_recording(file, e))
        if file not in same and (renamed := next(candidates, None)):
            vacated[content].remove(renamed)
            same[file] = free.pop(renamed.name)

    for file in left():  # It could not be read before, and is no other video.
        take(file, iter([at_address.get(file.uri)]))

    displaced = {file: e for file in contents if (e := at_address.get(file.uri)) and e.name in free}
    replaced = {file: entry for file, entry in displaced.items() if file not in same}
    moves = {_move(entry.uri, file.uri) for file, entry in same.items() if entry.uri != file.uri}
    for file in (file for file in left() if file not in replaced):  # It changed while its folder moved.
        for entry in filter(None, map(free.get, _longer_names(file))):
            if _move(entry.uri, file.uri) in moves and entry.uri not in addresses:
                replaced[file] = free.pop(entry.name)
                break
    return same, replaced, [entry for file, entry in displaced.items() if file in same]


def _is_unread(entry: CatalogEntry) -> bool:
    return entry.key.startswith(UNREAD)


def _move(old: str, new: str) -> tuple[str, str]:
    """Return the two addresses without the folders and the file name in which they both end."""
    while "/" in old and old.rpartition("/")[2] == new.rpartition("/")[2]:
        old, new = old.rpartition("/")[0], new.rpartition("/")[0]
    return old, new


def _shorter_names(file: VideoFile) -> Iterator[str]:
    """Yield a file's name with one folder less each time."""
    folders = file.name.split("/")
    return ("/".join(folders[start:]) for start in range(1, len(folders)))


def _longer_names(file: VideoFile) -> Iterator[str]:
    """Yield a file's name, then that with one parent folder more each time, and at last its address."""
    folders = file.uri.split("/")
    for depth in range(file.name.count("/") + 1, len(folders) + 1):
        yield "/".join(folders[-depth:])


def _names(
    files: Sequence[VideoFile],
    same: Mapping[VideoFile, CatalogEntry],
    at_address: Mapping[str, CatalogEntry],
    overwritten: Sequence[CatalogEntry],
) -> dict[VideoFile, str]:
    """A known address keeps its name, and so does a video whose source has moved.

    Where different files would share a name, the new ones are told apart by their parent folders.
    """
    stand_ins = set(filter(_is_unread, overwritten))
    names = {file: e.name for file in files if (e := at_address.get(file.uri)) and e not in stand_ins}
    given = set(names.values())
    for file, entry in same.items():
        if file not in names and entry.name not in given and entry.name in _longer_names(file):
            names[file] = entry.name
    released = {entry.name for entry in (*same.values(), *overwritten)}
    taken = {entry.name for entry in at_address.values()} - released | set(names.values())
    choices = {file: _longer_names(file) for file in files if file not in names}
    while choices:
        tried = {file: next(longer, None) or unused_name(file.uri, taken) for file, longer in choices.items()}
        uses = Counter(tried.values())
        for file, name in tried.items():
            if uses[name] == 1 and name not in taken:
                names[file] = name
                taken.add(name)
                del choices[file]
    return names


def _key_finder(
    catalog: Catalog,
    known: Mapping[str, CatalogEntry],
    contents: Mapping[VideoFile, str],
    same: Mapping[VideoFile, CatalogEntry],
    table: SegmentTable | None,
    settings: Settings,
) -> Callable[[VideoFile], str]:
    """Return what gives a file the key of its work: that of any video with the same inputs."""

    def inputs(content: str, video: VideoFile | CatalogEntry) -> tuple[str, ...]:
        return inputs_of(
            content, video.uri, 0, settings, table.names_for(video.name, video.uri) if table else ()
        )

    wanted = set(contents.values()) - {""}
    # A file may be put back. But where only its settings have changed, its published key is out of date.
    replaced = [
        published
        for video_id, pending in catalog.pending.items()
        if (published := catalog.published.get(video_id)) and published.content != pending.content
    ]
    version = scoring_version(settings)
    keys = {
        inputs(entry.content, entry): entry.key
        for entry in (*replaced, *known.values())
        if entry.content in wanted and not entry.stream and entry.scoring_version == version
    }
    for file, entry in same.items():
        if entry.scoring_version == version:
            keys.setdefault(inputs(contents[file], entry), entry.key)

    def key_of(file: VideoFile) -> str:
        read = inputs(contents[file], file)
        if file in same and read == inputs(contents[file], same[file]):
            return same[file].key
        if not contents[file]:
            return UNREAD + short_hash(*file[1:])
        return keys.get(read) or key_for(read, version)

    return key_of


def inputs_of(
    content: str, uri: str, stream: int, settings: Settings, names: Sequence[str] = ()
) -> tuple[str, ...]:
    """Return a file's content, how it is read, and its `names` in any table of segment scores."""
    reading = reading_of(uri, settings, stream)
    # Stored work is filed under this text, so a picture that is not turned must add nothing to it.
    how = repr(tuple(reading) if reading.turns else reading[:-1])
    return (content, *([] if reading == Reading() else [how]), *names)


def key_for(inputs: Sequence[str], version: int) -> str:
    """Return the key of the work on some inputs, under a version of the scoring. The first has no mark."""
    marked = [*inputs, *([f"scoring {version}"] if version > 1 else [])]
    return short_hash(*marked) if len(marked) > 1 else marked[0]


def with_new_work(video: CatalogEntry, settings: Settings) -> CatalogEntry:
    """Return a video's entry for being scored afresh, by these settings and this release."""
    version, inputs = (
        scoring_version(settings),
        inputs_of(video.content or video.key, video.uri, video.stream, settings),
    )
    return video._replace(key=key_for(inputs, version), joined="", place=0, scoring_version=version)


def other_stream(video: CatalogEntry, stream: int, settings: Settings) -> CatalogEntry:
    """Return the entry of another video stream in the same file."""
    return video._replace(
        name=stream_name(video.name, stream),
        video_id=stream_name(video.video_id, stream),
        key=key_for(
            inputs_of(video.content or video.key, video.uri, stream, settings), video.scoring_version
        ),
        stream=stream,
        joined="",
        place=0,
    )


def name_cameras(catalog: Catalog, videos: Sequence[CatalogEntry], first: Iterable[str] = ()) -> None:
    """Name the cameras of new and changed entries. One whose videos have moved keeps its name.

    The cameras with the paths in `first` get the first choice of names.
    """
    settings = catalog.cameras.settings
    moved = [
        (known.uri, video.uri)
        for video in videos
        if (known := catalog.entry(video.video_id))
        and known.uri != video.uri
        # Empty or blank files of different cameras are alike, so a file from another time proves nothing.
        and video.size
        and origin_of(known.uri, settings).start == origin_of(video.uri, settings).start
    ]
    catalog.cameras.follow((camera_path(old, settings), camera_path(new, settings)) for old, new in moved)
    catalog.cameras.add(first)
    catalog.cameras.add(camera_path(video.uri, settings) for video in videos)
