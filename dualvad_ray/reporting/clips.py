"""Export footage: a clip of each event or any span of a camera, and the untouched files behind those."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from dualvad_ray.cameras.layouts import zone_of
from dualvad_ray.cameras.recordings import recordings
from dualvad_ray.config import Settings
from dualvad_ray.errors import InputError, VideoError
from dualvad_ray.reporting.mp4 import write_clip
from dualvad_ray.reporting.progress import ProgressBar
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.reporting.sound import sound_of
from dualvad_ray.reporting.times import clock
from dualvad_ray.storage import Location
from dualvad_ray.store.excerpts import MARGIN_SECONDS, Excerpt
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import time_of_day
from dualvad_ray.video.names import split_stream, without_suffix

NAME_LENGTH = 60  # in letters, each of which may take four of a file name's 255 bytes
ORIGINALS, CHECKSUMS = "originals", "SHA256SUMS"


class Clip(NamedTuple):
    """An MP4 to be written. Its seconds count from the start of `video`."""

    name: str
    video: str
    start: float
    end: float
    margin: float = 0
    tags: Mapping[str, str] = {}


def clips_of_events(selection: Selection) -> list[Clip]:
    run = selection.run
    # Names that clash are found in the whole run, so that a clip has one name whatever else is exported.
    names = {e["id"]: clip_name(e, run.settings) for e in _each(run.events, selection.events)}
    uses, clips = Counter(name.casefold() for name in names.values()), []
    for event in _each(selection.events):
        name = names[event["id"]]
        name += ".mp4" if uses[name.casefold()] == 1 else f"_{event['id'][:8]}.mp4"
        clips.append(Clip(name, event["video"], event["start"], event["end"], MARGIN_SECONDS, tags_of(event)))
    return clips


def clips_of_the_period(selection: Selection) -> list[Clip]:
    """Return a clip for each unbroken recording of the chosen cameras, cut to the period."""
    if not (selection.since and selection.until):
        raise InputError("the format footage needs --from and --to")
    timetable, settings = selection.files.timetable, selection.run.settings
    since, until, clips = selection.since.timestamp(), selection.until.timestamp(), list[Clip]()
    for camera in selection.cameras or timetable.cameras:
        inside = [
            file
            for file in timetable.between(camera, since, until)
            if file.end > since and file.start < until
        ]
        for files in (
            recordings(inside, settings.cameras) if settings.cameras.join else ([file] for file in inside)
        ):
            start = max(since - files[0].start, 0)
            end = sum(file.span for file in files) - max(files[-1].end - until, 0)
            name = clip_name({"camera": camera, "start_time": time_of_day(files[0].start, start)}, settings)
            name += "_2" * any(clip.name == f"{name}.mp4" for clip in clips)
            clips.append(Clip(f"{name}.mp4", files[0].name, start, end))
    if not clips:
        raise InputError(f"there is no footage of {selection.in_words()}")
    return clips


def export_clips(
    files: RunFiles, clips: Sequence[Clip], folder: Location, with_originals: bool = False
) -> tuple[int, dict[str, str]]:
    """Return how many clips were written, and what is wrong with any, by its name."""
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder} is a file; clips need a folder")
    files.run.warn_if_unfinished()
    folder.delete_abandoned_drafts()
    (folder / ORIGINALS).delete_abandoned_drafts(recursive=True)
    written, problems, shown = 0, dict[str, str](), set[str]()
    if not clips:
        return written, problems
    with ProgressBar("Writing", "clips", len(clips)) as bar:
        for done, clip in enumerate(clips, 1):
            excerpt = Excerpt.of(files, clip.video, clip.start, clip.end, clip.margin)
            shown.update(piece.row["video"] for piece in excerpt.pieces)
            try:
                missing = write_excerpt(excerpt, folder / clip.name, clip.tags)
                written += 1
                problems |= {clip.name: f"it holds only a part, since {missing}"} if missing else {}
            except VideoError as error:
                problems[clip.name] = f"it is not written, since {error}"
            bar.show(done)
    return written, problems | (_copy_originals(files, shown, folder) if with_originals else {})


def write_excerpt(excerpt: Excerpt, file: Location, tags: Mapping[str, str]) -> str:
    """Return why a part of it is missing, if any is."""
    video, _, missing = excerpt.open()
    write_clip(video, sound_of(excerpt.files, video.members), file, tags)
    return missing


def _copy_originals(files: RunFiles, videos: set[str], folder: Location) -> dict[str, str]:
    """Copy the videos' files, and add them to a list that `sha256sum --check` reads. Return any problems."""
    lines = (folder / CHECKSUMS).read().decode().splitlines() if (folder / CHECKSUMS).exists() else []
    sums, problems = {line[66:]: line[:64] for line in lines}, {}
    for name, entry in sorted(files.run.entries(videos).items()):
        parts = (
            re.sub(r"[\\\n\r]", "_", part) for part in split_stream(name)[0].split("/") if part.strip(".")
        )
        path = "/".join([ORIGINALS, *parts])
        try:
            if (source := files.locate(entry)).is_folder():
                raise VideoError("it is a folder of frames")
            source.copy_to(folder / path)
            with (folder / path).open() as copy:
                digest = hashlib.sha256()
                while piece := copy.read(1 << 20):
                    digest.update(piece)
            sums[path] = digest.hexdigest()
        except VideoError as error:
            problems[path] = f"it is not copied, since {error}"
    (folder / CHECKSUMS).write(
        "".join(f"{digest}  {path}\n" for path, digest in sorted(sums.items())).encode()
    )
    return problems


def _each(*tables: pa.Table) -> Iterator[dict[str, Any]]:
    return (row for table in tables for batch in table.to_batches(1000) for row in batch.to_pylist())


def clip_name(event: Mapping[str, Any], settings: Settings) -> str:
    """Name a clip by camera and time of day, or else by its video and the time in that."""
    source = event["camera"] or without_suffix(event["video"])
    if event["start_time"]:
        when = event["start_time"].astimezone(zone_of(settings.cameras)).strftime("%Y-%m-%d_%H-%M-%S")
    else:
        when = clock(event["start"]).replace(":", "-")
    safe = re.sub(r"[^\w.-]+", "-", source)[-NAME_LENGTH:].strip("-.")
    return f"{safe or 'video'}_{when}"


def tags_of(event: Mapping[str, Any]) -> dict[str, str]:
    comment = filter(None, [(event["verdict"] or "").replace("_", " "), event["note"]])
    return {"title": event["corrected_label"] or event["label"] or "", "comment": ": ".join(comment)}
