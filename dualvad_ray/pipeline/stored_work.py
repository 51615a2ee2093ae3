"""A video's work in a run folder, and who is to blame when it goes wrong: the video, or the machine."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import av

from dualvad_ray.config import Settings
from dualvad_ray.errors import (
    DamagedFileError,
    DualVadError,
    StoppedError,
    VideoError,
    first_line,
    is_machine_fault,
)
from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.content import fingerprint, size_and_date
from dualvad_ray.io.parts import FolderStore, Part, PartStore, as_json
from dualvad_ray.io.readers import open_video
from dualvad_ray.io.sources import holds_videos
from dualvad_ray.io.storage import Location
from dualvad_ray.pipeline.list_parts import for_the_list
from dualvad_ray.pipeline.shelves import FeatureShelf, FolderShelf
from dualvad_ray.pipeline.stage import Signals, VideoWork


@dataclass(frozen=True)
class Failure:
    """Why a video cannot be scored. It stands until `--retry-failed`."""

    error: str


FAILURE = Part("failed.json", as_json(Failure))


class FileChangedError(Exception):
    """A video's file was replaced or removed after it was listed. The job lists its sources again."""


def stored_work(
    run: Location,
    video: CatalogEntry,
    settings: Settings,
    signals: Signals = Signals(),
    parts: PartStore | None = None,
) -> VideoWork:
    """Return the work of one file, with its parts in the run unless others are given."""
    return VideoWork(
        video.name,
        for_the_list(parts or FolderStore(run, video.key), settings),
        lambda index: open_video(video.location, settings, index, signals.beat, video.stream),
        shelf_for(run, video.key, settings),
        signals,
        lambda: _check_source(video),
        lambda: [] if video.location.exists() else [range(sys.maxsize)],
    )


def shelf_for(run: Location, key: str, settings: Settings) -> FeatureShelf:
    """On a CPU a frame takes a second to encode, and on a GPU less than it takes to store."""
    shares_features = settings.segments.enabled and not settings.scans and settings.model.device == "cpu"
    return FolderShelf(run, key) if shares_features else FeatureShelf()


def failure_of(work: VideoWork) -> str | None:
    """Return why the video has failed, if it has."""
    try:
        return work.parts.read(FAILURE).error if work.parts.has(FAILURE) else None
    except DamagedFileError as error:
        work.parts.discard_damaged(error.name, work.name)
        return None


@contextlib.contextmanager
def sorting_out_errors(work: VideoWork) -> Iterator[None]:
    """Around a video's units: record a bad video as failed, and stop the job for a bad machine.

    After a changed file or a damaged part the block just ends, and the job comes back to the video.
    """
    try:
        try:
            yield
        except FileChangedError:
            raise
        except DamagedFileError as error:
            work.parts.discard_damaged(error.name, work.name)
        except Exception as error:  # Whatever one odd file sets off in a decoder or a processor.
            if is_machine_fault(error):
                raise StoppedError(f"a worker's machine failed: {first_line(error)}") from error
            if isinstance(error, DualVadError) and not isinstance(error, VideoError):
                raise
            work.check_source()
            if _is_storage_fault(fault := error.__cause__ or error):
                raise fault from None
            reason = (
                str(error)
                if isinstance(error, VideoError)
                else f"{type(error).__name__}: {first_line(error)}"
            )
            work.parts.write(FAILURE, Failure(reason))
    except FileChangedError:
        pass
    except OSError as error:
        raise StoppedError(f"the storage failed while {work.name} was read: {first_line(error)}") from error


def _is_storage_fault(error: BaseException) -> bool:
    """FFmpeg reports bad data with error numbers too, and a lack of permission is one file's own."""
    return isinstance(error, OSError) and not isinstance(error, av.FFmpegError | PermissionError)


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
        file.same_date(modified, video.modified) or fingerprint(file) == video.content
    ):
        raise FileChangedError
