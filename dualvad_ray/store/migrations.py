"""What is particular to a run of format version 1. Its outputs are those of today, but for two things.

Its likelihoods lie in `clips/`, a file a unit, and a video's key comes from its name, size and date.
"""

import re
from collections import defaultdict

from dualvad_ray.storage import Location, short_hash
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.outputs import WORK

TABLE_FILE = "part-0.parquet"
CLIPS_FILE = re.compile(r"([0-9a-f]{20})-(coarse-)?(\d+)\.parquet")


def entries(run: Location) -> list[CatalogEntry]:
    """Return the videos that the run knew at version 1, whose content it never read."""
    file = run / WORK / "videos.json"
    return [
        CatalogEntry(name, uri, size, modified, "", short_hash(name, size, modified), name)
        for name, uri, size, modified in (file.read_json() if file.exists() else ())
    ]


def clip_outputs(run: Location) -> dict[str, dict[str, Location]]:
    """Return, by key, the files of `clips/` under the names that they have as outputs today."""
    outputs: dict[str, dict[str, Location]] = defaultdict(dict)
    for name in (run / "clips").files():
        if found := CLIPS_FILE.fullmatch(name):
            key, coarse, unit = found.groups()
            outputs[key][f"{coarse or 'clips-'}{unit}.parquet"] = run / "clips" / name
    return dict(outputs)
