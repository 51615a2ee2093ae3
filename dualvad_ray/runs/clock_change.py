"""Give files their times in the hour that comes twice when the clocks go back, from their dates and order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.names import UNKNOWN_FOLD
from dualvad_ray.cameras.recordings import SLACK_SECONDS
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import CatalogEntry, entries_of

DATED_SECONDS = (
    900  # A file's date shows its hour if it lies this near to its end by one of the two readings.
)
DAY_SECONDS = 86_400


class _File(NamedTuple):
    """A video whose path gives a time that came twice."""

    video: CatalogEntry
    readings: tuple[float, ...]
    span: float

    @property
    def start(self) -> float:
        """The file's start if it is from the first of the two hours."""
        return self.readings[0]

    @property
    def end(self) -> float:
        return self.start + self.span


def with_folds(catalog: Catalog, spans: Mapping[CatalogEntry, float]) -> list[CatalogEntry]:
    """Return those of some videos that lie in a repeated hour, each with its `fold`."""
    by_night: dict[tuple[str | None, float], list[_File]] = defaultdict(list)
    for file in _in_a_repeated_hour(catalog, spans.items()):
        camera = catalog.cameras.of(file.video.uri, file.video.stream)
        near = (
            night for night in by_night if night[0] == camera and abs(night[1] - file.start) < DAY_SECONDS
        )
        by_night[next(near, (camera, file.start))].append(file)
    decided = []
    for (camera, moment), files in by_night.items():
        rows = catalog.rows_around(moment - DAY_SECONDS, moment + DAY_SECONDS).filter(
            (pc.field("camera") == camera)
            & (pc.field("fold") != UNKNOWN_FOLD)
            & (pc.abs(pc.field("start") - moment) < DAY_SECONDS)
        )
        own = {file.video.video_id for file in files}
        published = zip(entries_of(rows), rows["span"].to_pylist(), strict=True)
        known = [f for f in _in_a_repeated_hour(catalog, published) if f.video.video_id not in own]
        folds = _folds(known + files)
        decided += [f.video._replace(fold=folds[f]) for f in files if f.video.fold == UNKNOWN_FOLD]
    return decided


def published_with_folds(catalog: Catalog) -> list[CatalogEntry]:
    """Do the same for the published videos that lack a time, or whose paths the job reads in a new way."""
    if catalog.stored is None or not catalog.cameras.settings.timezone:
        return []
    rows = catalog.all_rows().filter(pc.field("span").is_valid())
    before, now = catalog.stored.settings.cameras, catalog.cameras.settings
    if (before.timezone, before.pattern) == (now.timezone, now.pattern):
        rows = rows.filter(pc.field("camera").is_valid() & pc.field("start").is_null())
    spans = zip(entries_of(rows), rows["span"].to_pylist(), strict=True)
    return with_folds(catalog, {v: span for v, span in spans if catalog.pending.get(v.video_id, v) == v})


def _in_a_repeated_hour(catalog: Catalog, spans: Iterable[tuple[CatalogEntry, float]]) -> Iterator[_File]:
    for video, span in spans if catalog.cameras.settings.timezone else ():
        if readings := origin_of(video.uri, catalog.cameras.settings).readings:
            yield _File(video, readings, span)


def _folds(files: Sequence[_File]) -> dict[_File, int]:
    """Go through one camera's files in the order in which they were written.

    The second hour begins where their time goes back. In a copy that has lost its dates, the two hours' files
    are mixed instead, and each belongs to the hour whose last file it follows best.
    """
    files = sorted(files, key=lambda file: (file.video.modified, file.start))
    steps_back = [at for at in range(1, len(files)) if files[at].start < files[at - 1].start]
    by_order = (
        {file: int(at >= steps_back[0]) for at, file in enumerate(files)} if len(steps_back) == 1 else {}
    )
    folds, ends = {}, dict[int, float]()
    for file in sorted(files, key=lambda file: file.start):
        if (fold := file.video.fold) == UNKNOWN_FOLD:
            fold = _by_its_date(file, otherwise=by_order.get(file, _by_what_it_follows(file, ends)))
        folds[file], ends[fold] = fold, file.end
    return folds


def _by_its_date(file: _File, otherwise: int) -> int:
    for fold, start in enumerate(file.readings):
        if abs(file.video.modified / 1e9 - start - file.span) < DATED_SECONDS:
            return fold
    return otherwise


def _by_what_it_follows(file: _File, ends: Mapping[int, float]) -> int:
    """`ends` says where the footage of each hour has got to."""
    if free := [fold for fold, end in ends.items() if end <= file.start + min(SLACK_SECONDS, file.span / 2)]:
        return min(free, key=lambda fold: abs(file.start - ends[fold]))
    return next((fold for fold in (0, 1) if fold not in ends), 0)
