"""The work of one file in a run folder, or of joined files, which the pipeline takes for one video."""

import sys
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config import Settings
from dualvad_ray.datasets.sources import holds_videos
from dualvad_ray.errors import (
    StoppedError,
)
from dualvad_ray.pipeline.failures import FileChangedError, recording_failures
from dualvad_ray.pipeline.feature_cache import FeatureStore, FolderFeatureStore, MemoryFeatureStore
from dualvad_ray.pipeline.stage import Signals, VideoWork
from dualvad_ray.scan.baseline import BASELINE
from dualvad_ray.scoring.methods import Method
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.joined import DAMAGED_MEMBER, LOST_MEMBER, MEMBERS, JoinedVideo, Member, first_frames
from dualvad_ray.store.outputs import INDEX, FolderStore, MemoryStore, OutputStore
from dualvad_ray.video.fingerprint import fingerprint, may_hold, size_and_date
from dualvad_ray.video.footage import Footage, Size, VideoIndex


def stored_work(
    run: Location,
    video: CatalogEntry,
    method: Method,
    signals: Signals = Signals(),
    outputs: OutputStore | None = None,
) -> VideoWork:
    """Return the work of one file, with its outputs in the run unless others are given."""
    return VideoWork(
        video.name,
        method.own_outputs(outputs or FolderStore(run, video.key)),
        lambda index: open_video(video.location, method.settings, index, signals.beat, video.stream),
        feature_store_for(run, video.key, method),
        signals,
        lambda: _check_source(video),
        lambda: [] if video.location.exists() else [range(sys.maxsize)],
    )


def work_in_memory(video: Footage, name: str, settings: Settings, signals: Signals) -> VideoWork:
    """Return the work of an open video that belongs to no run, and so has no camera's past."""
    (outputs := MemoryStore()).write(BASELINE, {})
    outputs.write(INDEX, video.index)
    feature_store = MemoryFeatureStore() if settings.segments.enabled else FeatureStore()
    return VideoWork(name, outputs, lambda index: video, feature_store, signals)


def feature_store_for(run: Location, key: str, method: Method) -> FeatureStore:
    """On a CPU a frame takes a second to encode, and on a GPU less than it takes to store."""
    shares_features = method.shares_features and method.settings.model.device == "cpu"
    return FolderFeatureStore(run, key) if shares_features else FeatureStore()


def _check_source(video: CatalogEntry) -> None:
    """Raise if the file is no longer the one that was listed, or if its whole folder has gone."""
    file = video.location
    if (found := size_and_date(file)) is None:
        if holds_videos(file.parent):
            raise FileChangedError
        raise StoppedError(
            f"the videos in {file.parent} are gone. If a disk was unmounted, or a node cannot see it, put "
            "that right and run the same command again."
        )
    size, modified = found
    if size != video.size or not (
        file.same_date(modified, video.modified) or may_hold(video.content, fingerprint(file))
    ):
        raise FileChangedError


def joined_entry(video: CatalogEntry, settings: Settings) -> CatalogEntry:
    """Return what goes through the pipeline for a video: itself, or an entry for all its joined files."""
    if not settings.cameras.join or video.work_key == video.key:
        return video
    return CatalogEntry.for_joined(f"{video.name} and the files around it", video.joined)


def work_of(
    run: Location,
    video: CatalogEntry,
    method: Method,
    signals: Signals = Signals(),
    outputs: OutputStore | None = None,
) -> VideoWork:
    """Return the work of a file, or of joined files, with its outputs in the run unless others are given."""
    if video.is_file:
        return stored_work(run, video, method, signals, outputs)
    store = method.own_outputs(outputs or FolderStore(run, video.key))

    def open_joined(index: VideoIndex | None) -> JoinedVideo:
        if index is None:  # The job makes it, when it next looks at the files.
            raise FileChangedError
        members = store.read(MEMBERS)
        return JoinedVideo(members, index, lambda place, *wanted: read(members[place], place, *wanted))

    def read(member: Member, place: int, frames: list[int], size: Size | None) -> Iterator[np.ndarray]:
        """Yield a member's frames. Whatever goes wrong is put down to that file alone."""
        own: OutputStore = FolderStore(run, member.video.key)
        if store.has(LOST_MEMBER.of(place)):
            return
        if not member.is_scored:  # A neighbour may be gone, and is never failed for being one.
            own = MemoryStore({INDEX.name: FolderStore(run, member.video.key).folder / INDEX.name})
            if not size_and_date(member.video.location):
                return
        work = stored_work(run, member.video, method, signals, own)
        with recording_failures(work):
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

    feature_store = feature_store_for(run, video.key, method)
    return VideoWork(video.name, store, open_joined, feature_store, signals, missing_frames=missing_frames)
