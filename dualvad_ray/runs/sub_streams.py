"""Leave out the files of a camera's sub-stream wherever its main stream shows the same moment."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dualvad_ray.cameras.layouts import is_sub_stream, origin_of
from dualvad_ray.cameras.sites import path_of
from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.store.catalog import Catalog

# The two streams are cut at their own key frames, so their files start up to half a file's length apart.
SHORTEST_FILE_SECONDS, LONGEST_FILE_SECONDS = 11.0, 61.0


def without_sub_streams(catalog: Catalog, files: Sequence[VideoFile]) -> list[VideoFile]:
    """The main stream's files may be among these, or in the run. A file that the run knows always stays."""
    if not (subs := [file.uri for file in files if is_sub_stream(file.uri)]):
        return list(files)
    known = {video.uri for video in catalog.related_to(subs).values()}
    if not (new := _starts(catalog, [uri for uri in subs if uri not in known])):
        return list(files)
    moments = [start for own in new.values() for start in own.values()]
    first, last = min(moments) - LONGEST_FILE_SECONDS, max(moments) + LONGEST_FILE_SECONDS
    rows = catalog.rows_around(first, last)
    starts = rows["start"].to_numpy()
    others = {
        *(file.uri for file in files),
        *(video.uri for video in catalog.pending.values()),
        *rows["uri"].filter((starts >= first) & (starts <= last) & ~rows["failed"].to_numpy()).to_pylist(),
    }
    doubles = set[str]()
    for camera, own in _starts(catalog, [uri for uri in others if not is_sub_stream(uri)]).items():
        main = np.sort(list(own.values()))
        usual = np.median(np.diff(main)) if len(main) > 1 else 0
        reach = (
            usual + 1 if SHORTEST_FILE_SECONDS < usual < LONGEST_FILE_SECONDS else SHORTEST_FILE_SECONDS
        ) / 2
        for uri, start in new.get(camera, {}).items():
            if main.searchsorted(start - reach) < main.searchsorted(start + reach):
                doubles.add(uri)
    return [file for file in files if file.uri not in doubles]


def _starts(catalog: Catalog, uris: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return the start of each address that gives one, by the path of its camera."""
    starts: dict[str, dict[str, float]] = defaultdict(dict)
    for uri in uris:
        origin = origin_of(uri, catalog.cameras.settings)
        if (camera := path_of(origin)) and (start := origin.start or min(origin.readings, default=None)):
            starts[camera][uri] = start
    return starts
