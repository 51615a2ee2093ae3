"""The sound of an excerpt, where its files have any."""

import contextlib
from collections.abc import Iterator, Sequence

import av
import numpy as np

from dualvad_ray.store.joined import Member
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.video.decoding import Video

RATE = 48_000  # samples a second, of one channel
SLACK = RATE // 20  # Sound that is this far from its timestamp is moved there.


def sound_of(files: RunFiles, members: Sequence[Member]) -> Iterator[np.ndarray] | None:
    """Return pieces of sound that last just as long as the members' frames, or None if no file has any."""

    def opened(member: Member) -> Video | None:
        video = files.open(member.video)
        # At another rate than the file's own, the sound would not fit.
        return video if isinstance(video, Video) and not video.reading.fps and _has_sound(video) else None

    def pieces() -> Iterator[np.ndarray]:
        for member in members:
            index = files.open(member.video).index
            start, end = index.time_of(member.first), index.time_of(member.stop)
            video, written, length = opened(member), 0, round((end - start) * RATE)
            for seconds, samples in _decoded(video, start) if video else ():
                if (early := written - round((seconds - start) * RATE)) < -SLACK:
                    yield from _silence(gap := min(-early, length - written))
                    written += gap
                kept = samples[early if early > SLACK or (early > 0 and not written) else 0 :][
                    : length - written
                ]
                written += len(kept)
                yield kept
                if written >= length:
                    break
            yield from _silence(length - written)

    return pieces() if any(map(opened, members)) else None


def _silence(samples: int) -> Iterator[np.ndarray]:
    return (np.zeros(min(RATE, samples - at), np.float32) for at in range(0, samples, RATE))


def _has_sound(video: Video) -> bool:
    with video.container.open() as stream:
        return any(audio.codec_context for audio in stream.container.streams.audio[:1])


def _decoded(video: Video, start: float) -> Iterator[tuple[float, np.ndarray]]:
    """Yield pieces with their seconds from the first frame, from before `start`. Damage ends them early."""
    with video.container.open() as stream, contextlib.suppress(av.FFmpegError, ValueError):
        first = int(video.index.tags[0]) if video.index.seekable else stream.start_time or 0
        origin, container, resampler = (
            float(first * stream.time_base),
            stream.container,
            av.AudioResampler("flt", "mono", RATE),
        )
        if video.index.seekable and start > 1:
            container.seek(first + int((start - 1) / stream.time_base), stream=stream)
        for frame in container.decode(container.streams.audio[0]):
            for piece in resampler.resample(frame):
                if piece.time is not None:
                    yield piece.time - origin, piece.to_ndarray()[0]
