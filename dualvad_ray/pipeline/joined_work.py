"""The work of joined files, which the pipeline takes for that of one video."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from dualvad_ray.config import Settings
from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.content import size_and_date
from dualvad_ray.io.footage import INDEX, Size, VideoIndex
from dualvad_ray.io.joined import DAMAGED_MEMBER, LOST_MEMBER, MEMBERS, JoinedVideo, Member, first_frames
from dualvad_ray.io.parts import FolderStore, MemoryStore, PartStore
from dualvad_ray.io.storage import Location
from dualvad_ray.pipeline.list_parts import for_the_list
from dualvad_ray.pipeline.stage import Signals, VideoWork
from dualvad_ray.pipeline.stored_work import FileChangedError, shelf_for, sorting_out_errors, stored_work


def joined_entry(video: CatalogEntry, settings: Settings) -> CatalogEntry:
    """Return what goes through the pipeline for a video: itself, or an entry for all its joined files."""
    if not settings.cameras.join or video.work_key == video.key:
        return video
    return CatalogEntry.for_joined(f"{video.name} and the files around it", video.joined)


def work_of(
    run: Location,
    video: CatalogEntry,
    settings: Settings,
    signals: Signals = Signals(),
    parts: PartStore | None = None,
) -> VideoWork:
    """Return the work of a file, or of joined files, with its parts in the run unless others are given."""
    if video.is_file:
        return stored_work(run, video, settings, signals, parts)
    store = for_the_list(parts or FolderStore(run, video.key), settings)

    def open_joined(index: VideoIndex | None) -> JoinedVideo:
        if index is None:  # The job makes it, when it next looks at the files.
            raise FileChangedError
        members = store.read(MEMBERS)
        return JoinedVideo(members, index, lambda place, *wanted: read(members[place], place, *wanted))

    def read(member: Member, place: int, frames: list[int], size: Size | None) -> Iterator[np.ndarray]:
        """Yield a member's frames. Whatever goes wrong is put down to that file alone."""
        own: PartStore = FolderStore(run, member.video.key)
        if store.has(LOST_MEMBER.of(place)):
            return
        if not member.is_scored:  # A neighbour may be gone, and is never failed for being one.
            own = MemoryStore({INDEX.name: FolderStore(run, member.video.key).folder / INDEX.name})
            if not size_and_date(member.video.location):
                return
        work = stored_work(run, member.video, settings, signals, own)
        with sorting_out_errors(work):
            work.check_source()
            file = work.video()
            for count, pixels in enumerate(file.read(frames, size), 1):
                if count == len(frames):
                    work.check_source()
                    if file.damage:
                        store.write(DAMAGED_MEMBER.of(place), file.damage)
                yield pixels
            return
        store.write(LOST_MEMBER.of(place), member.video.name)

    def missing_frames() -> list[range]:
        spans = zip(members := store.read(MEMBERS), pairwise(first_frames(members)), strict=True)
        return [range(*span) for member, span in spans if not member.video.location.exists()]

    shelf = shelf_for(run, video.key, settings)
    return VideoWork(video.name, store, open_joined, shelf, signals, missing_frames=missing_frames)
