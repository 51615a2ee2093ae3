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


def has_first_scoring(stored: Mapping[str, Any]) -> bool:
    """Say whether a run's settings are from before version 2 of the screen's scoring."""
    screen = stored.get("screen")
    return isinstance(screen, dict) and "video_model" not in screen


def renewed_settings(stored: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the settings that a job may choose anew, since no work that it can use rests on them."""
    if not has_first_scoring(stored):
        return ()
    is_a_scan = flatten(stored).get("probe.scorer") == "questions"
    return ("screen.video_model", "screen.video_revision", *(FIRST_SCAN if is_a_scan else ()))


def with_present_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a job on a run starts from. What the user chose stays."""
    values = flatten(stored)
    if not has_first_scoring(stored) or values.get("segments.scorer") != "screen":
        return dict(stored)
    hardware = "gpu" if values.get("model.device") == "cuda" else "cpu"
    present = flatten(load_settings("scan", hardware).model_dump(mode="json"))
    replaced = [
        key
        for key, hashed in FIRST_LISTS.items()
        if short_hash(json.dumps(values.get(key), sort_keys=True)) == hashed
    ]
    replaced += [
        key for key in FIRST_SCAN.keys() & renewed_settings(stored) if values.get(key) == FIRST_SCAN[key]
    ]
    return nest(values | {key: present[key] for key in replaced})
