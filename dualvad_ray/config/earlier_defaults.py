"""A run remembers the defaults that it started with. Under a new scoring, they give way to that one's own."""

import json
from collections.abc import Mapping
from typing import Any

from dualvad_ray.config.dotted_keys import flatten, nest
from dualvad_ray.config.loading import load_settings
from dualvad_ray.storage import short_hash

# The defaults of a scan with version 1 of the scoring, where they have changed since.
FIRST_SCAN = {
    "screen.interpolate_above": 0.97,
    "allocation.clips_per_minute": 4,
    "clips.frames": 1,
    "clips.window": 10,
}
FIRST_LISTS = {  # as hashes
    "screen.incidents": "3affae1dfea78c874b28",
    "screen.calm": "69903363436be071e88d",
}


def with_present_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Take the settings of a run with version 1 of the screen's scoring. What the user chose stays."""
    values = flatten(stored)
    if values.get("segments.scorer") != "screen":
        return dict(stored)
    hardware = "gpu" if values.get("model.device") == "cuda" else "cpu"
    present = flatten(load_settings("scan", hardware).model_dump(mode="json"))
    replaced = [
        key
        for key, hashed in FIRST_LISTS.items()
        if short_hash(json.dumps(values.get(key), sort_keys=True)) == hashed
    ]
    if values.get("probe.scorer") == "questions":
        replaced += [key for key, value in FIRST_SCAN.items() if values.get(key) == value]
    # A head corrects the points of one scoring.
    return nest(values | {key: present[key] for key in (*replaced, "screen.head")})
