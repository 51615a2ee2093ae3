"""Who is to blame when a unit of work goes wrong: the video, or the machine."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import av

from dualvad_ray.errors import (
    DamagedFileError,
    DualVadError,
    StoppedError,
    VideoError,
    first_line,
    is_machine_fault,
)
from dualvad_ray.pipeline.stage import VideoWork
from dualvad_ray.store.outputs import Output, as_json


@dataclass(frozen=True)
class Failure:
    """Why a video cannot be scored. It stands until `--retry-failed`."""

    error: str


FAILURE = Output("failed.json", as_json(Failure))


class FileChangedError(Exception):
    """A video's file was replaced or removed after it was listed. The job lists its sources again."""


class NotReadyError(Exception):
    """A stage needs an input that the job has yet to take from another video."""


def failure_of(work: VideoWork) -> str | None:
    """Return why the video has failed, if it has."""
    try:
        return work.outputs.read(FAILURE).error if work.outputs.has(FAILURE) else None
    except DamagedFileError as error:
        work.outputs.discard_damaged(error.name, work.name)
        return None


@contextlib.contextmanager
def recording_failures(work: VideoWork) -> Iterator[None]:
    """Around a video's units: record a bad video as failed, and stop the job for a bad machine.

    After a changed file, a damaged output or a missing input the block just ends, and the job comes back.
    """
    try:
        try:
            yield
        except (FileChangedError, NotReadyError):
            raise
        except DamagedFileError as error:
            work.outputs.discard_damaged(error.name, work.name)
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
            work.outputs.write(FAILURE, Failure(reason))
    except (FileChangedError, NotReadyError):
        pass
    except OSError as error:
        raise StoppedError(f"the storage failed while {work.name} was read: {first_line(error)}") from error


def _is_storage_fault(error: BaseException) -> bool:
    """FFmpeg reports bad data with error numbers too, and a lack of permission is one file's own."""
    return isinstance(error, OSError) and not isinstance(error, av.FFmpegError | PermissionError)
