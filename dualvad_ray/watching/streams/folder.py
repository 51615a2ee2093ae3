"""The folder of a run into which its streams are recorded."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.errors import VideoError
from dualvad_ray.storage import Location, cache_folder, short_hash
from dualvad_ray.video.decoding import Video
from dualvad_ray.video.fingerprint import size_and_date

RECORDINGS = "recordings"  # in the run
# Frigate's layout, in UTC, with milliseconds. No other file is ever taken for one of ours.
OWN_NAME = re.compile(r"\d{4}-\d\d-\d\d/\d\d/[^/]+/\d\d\.\d\d\.\d{3}\.mkv")


class StreamFolder:
    """A file appears here when it is whole. Until then it is a draft on a local disk."""

    def __init__(self, run: Location) -> None:
        self.folder = run / RECORDINGS
        self.drafts = (
            cache_folder() / "drafts" / short_hash(run) if run.scheme else Path(self.folder.path, ".drafts")
        )

    def draft(self, camera: str, start: float) -> Path:
        """Name a new draft. Footage that arrives in a burst may seem to start when an earlier one did."""
        Location("", str(self.drafts), self.folder.guard).make_folder()
        paths = (self.drafts / f"{start + later / 1000:.3f} {camera}" for later in itertools.count())
        return next(path for path in paths if not path.exists())

    def keep(self, draft: Path, start: float) -> VideoFile:
        """Give a finished draft its place."""
        moment, camera = datetime.fromtimestamp(round(start, 3), UTC), draft.name.partition(" ")[2]
        name = f"{moment:%Y-%m-%d/%H}/{camera}/{moment:%M.%S}.{moment.microsecond // 1000:03}.mkv"
        if (file := self.folder / name).scheme:
            file.write(draft.read_bytes())
            draft.unlink()
        else:
            file.parent.make_folder()
            os.replace(draft, file.path)
        found = size_and_date(file)
        assert found is not None
        return VideoFile(name, str(file), *found)

    def keep_leftovers(self) -> None:
        """Keep the drafts that were being written when an earlier job died, if they hold any picture."""
        for draft in sorted(self.drafts.glob("[0-9]*.[0-9][0-9][0-9] *")):
            try:
                Video(Location.of(draft))
            except VideoError:
                draft.unlink()
            else:
                self.keep(draft, float(draft.name.partition(" ")[0]))

    def files(self) -> Iterator[VideoFile]:
        for day in self.folder.folders():
            for name, info in (self.folder / day).files().items():
                if OWN_NAME.fullmatch(name := f"{day}/{name}"):
                    yield VideoFile(name, str(self.folder / name), info.size, info.mtime_ns)

    def owns(self, uri: str) -> bool:
        return uri.startswith(f"{self.folder}/") and bool(OWN_NAME.fullmatch(uri, len(f"{self.folder}/")))

    def delete(self, uri: str) -> None:
        """Delete one of our files, and the folders that this leaves empty."""
        assert self.owns(uri)
        (file := Location.of(uri)).delete()
        with contextlib.suppress(OSError):
            while not file.scheme and (file := file.parent) != self.folder:
                os.rmdir(file.path)
