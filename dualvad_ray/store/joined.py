"""Files that follow each other, read as one video, so that clips and segments cross the cuts between them."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.outputs import JSON, Format, Output
from dualvad_ray.video.footage import Footage, Size, VideoIndex

BLACK_SIZE = (64, 64)


class Member(NamedTuple):
    """One file of a joined video, and which of its frames that holds."""

    video: CatalogEntry
    first: int
    stop: int
    is_scored: bool  # or else it only lends frames to the clips at either end


MEMBERS = Output(
    "members.json",
    Format(
        JSON.encode,
        lambda data: [Member(CatalogEntry(*video), *rest) for video, *rest in json.loads(data)],
    ),
)
_NOTE = Format[str](str.encode, bytes.decode)
# By its place among the members: a file with frames that cannot be decoded, and one that cannot be used.
DAMAGED_MEMBER, LOST_MEMBER = Output("damaged-{:05}.txt", _NOTE), Output("lost-{:05}.txt", _NOTE)


def first_frames(members: Sequence[Member]) -> np.ndarray:
    """Return each member's first frame in the joined video, and then the number of its frames."""
    return np.cumsum([0, *(member.stop - member.first for member in members)])


def joined_index(members: Sequence[Member], indexes: Sequence[VideoIndex]) -> VideoIndex:
    """Lay the members' frames end to end."""
    times, gaps, end = [], [], 0.0
    for member, index in zip(members, indexes, strict=True):
        start, stop = index.time_of(member.first), index.time_of(member.stop)
        times.append(index.times[member.first : member.stop] + (end - start))
        gaps.append(index.gaps[(index.gaps[:, 0] > start) & (index.gaps[:, 0] < stop)] + (end - start))
        end += stop - start
    bounds, scored = first_frames(members), np.flatnonzero([member.is_scored for member in members])
    keyframes, sizes = [], []
    for member, index, first in zip(members, indexes, bounds, strict=False):
        own = index.keyframes[(index.keyframes >= member.first) & (index.keyframes < member.stop)]
        keyframes.append(own - member.first + first)
        sizes.append(index.sizes[member.first : member.stop])
    return VideoIndex(
        keyframes=np.concatenate(keyframes),
        sizes=np.concatenate(sizes if all(map(len, sizes)) else [sizes[0][:0]]),
        times=np.concatenate(times),
        end=end,
        pixel_aspect=indexes[scored[0]].pixel_aspect,
        gaps=np.concatenate(gaps),
        frames_before=int(bounds[scored[0]]),
        frames_after=int(bounds[-1] - bounds[scored[-1] + 1]),
    )


class JoinedVideo(Footage):
    """The frames of several files. One that is lost on the way costs the others none of their work."""

    def __init__(
        self,
        members: Sequence[Member],
        index: VideoIndex,
        read_member: Callable[[int, list[int], Size | None], Iterator[np.ndarray]],
    ) -> None:
        """`read_member` yields frames of the member at a place, and ends early if that is lost."""
        self.members, self.index, self._read_member = members, index, read_member

    def decode(self, frames: Sequence[int], size: Size | None) -> Iterator[np.ndarray]:
        bounds, last, missing = first_frames(self.members), None, 0
        places = (np.searchsorted(bounds, frames, side="right") - 1).tolist()
        for place, group in itertools.groupby(zip(places, frames, strict=True), key=lambda pair: pair[0]):
            numbers = [int(frame - bounds[place]) + self.members[place].first for _, frame in group]
            pictures = self._read_member(place, numbers, size)
            for _ in numbers:  # The nearest frame that could be read stands in for one that cannot.
                last, missing = next(pictures, last), missing + 1
                if last is not None:
                    yield from itertools.repeat(last, missing)
                    missing = 0
        yield from itertools.repeat(np.zeros((*(size or BLACK_SIZE)[::-1], 3), np.uint8), missing)


def trimmed(video: Footage, frames: range) -> Footage:
    """Return some of a video's frames as a video of their own."""
    members = [Member(CatalogEntry.for_joined("", ""), frames.start, frames.stop, True)]
    index = joined_index(members, [video.index])
    return JoinedVideo(members, index, lambda place, numbers, size: video.read(numbers, size))
