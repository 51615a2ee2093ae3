"""Decide which pending files go through the pipeline as one video.

The decision is stored and stands, so that files which come later redo nothing. Those borrow the last
seconds of the files before them, for their first clips.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from dualvad_ray.cameras.recordings import SLACK_SECONDS, TimedFile, recordings
from dualvad_ray.config import Settings
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.pipeline.failures import failure_of
from dualvad_ray.pipeline.stage import VideoWork
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.scoring.work import joined_entry
from dualvad_ray.storage import short_hash
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.joined import LOST_MEMBER, MEMBERS, Member, joined_index
from dualvad_ray.store.outputs import INDEX
from dualvad_ray.video.fingerprint import size_and_date
from dualvad_ray.video.footage import VideoIndex

# A joined video ends at either of these, which bound a worker's memory and the wait for results.
JOINED_SECONDS, JOINED_FILES = 3600, 1000


class Joiner:
    """Sets `joined` and `place` in the catalog's pending entries, and stores each joined video's index."""

    def __init__(
        self, catalog: Catalog, settings: Settings, work: Callable[[CatalogEntry], VideoWork]
    ) -> None:
        self.catalog, self.settings, self.work = catalog, settings, work

    def join(self, indexed: Mapping[str, TimedFile | None]) -> None:
        """`indexed` has the job's videos by id, each with its camera and time if those are known."""
        pending, begun = self.catalog.pending, defaultdict(list)
        for video in map(pending.__getitem__, indexed):
            if (joined := joined_entry(video, self.settings)) is not video:
                begun[joined.key].append(video)
        for videos in begun.values():
            self._resume(videos)
        # A table of segment scores goes by a file's name and frames, so with one, each file stays by itself.
        can_join = not self.settings.scores_by_table
        undecided = []
        for name, file in indexed.items():
            if not pending[name].joined or pending[name].place < 0:
                if file and can_join:
                    undecided.append(file)
                else:
                    self._leave_alone(pending[name])
        if undecided:
            self.timetable = self.catalog.timetable(filter(None, indexed.values()))
            for recording in recordings(undecided, self.settings.cameras):
                for files in in_bounded_groups(recording):
                    self._join(files)

    def _leave_alone(self, video: CatalogEntry) -> None:
        self.catalog.add_pending([video._replace(joined=video.key, place=0)])

    def _resume(self, videos: Sequence[CatalogEntry]) -> None:
        """Go on with files that an earlier job or round has joined, wherever they are by now."""
        work = self.work(joined_entry(videos[0], self.settings))
        if failure_of(work):  # Scored one by one, only the file that is to blame fails.
            for video in videos:
                self._leave_alone(video)
            return
        try:
            members, _ = work.outputs.read(MEMBERS), work.index
        except DamagedFileError:  # The same files are given the same key again, and find their outputs.
            self.catalog.add_pending(video._replace(joined="", place=0) for video in videos)
            return
        by_place, needs_files = (
            {video.place: video for video in videos},
            method_for(self.settings).needs_files,
        )
        for place, member in enumerate(members):
            now = by_place.get(place) or self.catalog.entry(member.video.video_id)
            if now and now.key == member.video.key:
                members[place] = member._replace(video=now)
            if (
                member.is_scored
                and place not in by_place
                and (needs_files or member.video.video_id not in self.catalog.published)
                and not size_and_date(members[place].video.location)
            ):
                work.outputs.write(LOST_MEMBER.of(place), member.video.name)
        work.outputs.write(MEMBERS, members)
        stored = work.outputs.names()
        lost = (video for video in videos if LOST_MEMBER.of(video.place).name in stored)
        self.catalog.add_pending(video._replace(place=-1) for video in lost)

    def _join(self, files: Sequence[TimedFile]) -> None:
        pending, reach = self.catalog.pending, self.settings.clips.window / 2
        videos, margin = [pending[file.name] for file in files], reach + SLACK_SECONDS
        around = self.timetable.recording_of(files[0], files[0].start - margin, files[-1].end + margin)
        before = self._lenders([file for file in around if file.start < files[0].start][::-1], -reach)[::-1]
        after = self._lenders([file for file in around if file.start > files[-1].start], reach)
        if len(before) + len(videos) + len(after) == 1:
            self._leave_alone(videos[0])
            return
        own = [(Member(v, 0, (index := self.work(v).index).frames, True), index) for v in videos]
        members, indexes = zip(*before, *own, *after, strict=True)
        # A file that was lost from one joined video must not be given that same one again.
        left = (video.joined for video in videos if video.place < 0)
        key = short_hash(*((member.video.key, *member[1:]) for member in members), *left)
        self.catalog.add_pending(
            v._replace(joined=key, place=place) for place, v in enumerate(videos, len(before))
        )
        outputs = self.work(joined_entry(pending[files[0].name], self.settings)).outputs
        outputs.write(MEMBERS, list(members))
        outputs.write(INDEX, joined_index(members, indexes))

    def _lenders(self, files: Sequence[TimedFile], seconds: float) -> list[tuple[Member, VideoIndex]]:
        """Take the first `seconds` from these neighbours, the nearest first; or the last, if negative."""
        lenders, needed = [], abs(seconds)
        for file in files:
            video = self.catalog.entry(file.name)
            if needed <= 0 or video is None or not size_and_date(video.location):
                break
            try:
                index = self.work(video).index
            except DamagedFileError:
                break
            if seconds > 0:
                first, stop = 0, int(index.times.searchsorted(needed, "right"))
            else:
                first, stop = (
                    max(int(index.times.searchsorted(index.end - needed, "right")) - 1, 0),
                    index.frames,
                )
            lenders.append((Member(video, first, stop, False), index))
            needed -= index.end
        return lenders


def in_bounded_groups(files: Sequence[TimedFile]) -> Iterator[list[TimedFile]]:
    group: list[TimedFile] = []
    for file in files:
        if group and (
            file.end - group[0].start > JOINED_SECONDS + SLACK_SECONDS or len(group) == JOINED_FILES
        ):
            yield group
            group = []
        group.append(file)
    yield group
