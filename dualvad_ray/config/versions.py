"""The version of each method's scoring, which every video of a run records.

A version rises when a release gives the same footage other scores, or cannot read the stages' old outputs.
No code is kept for an older one: its videos keep their published rows until they are scored again.
"""

from dualvad_ray.config.schema import Settings

SCAN_VERSION = 1
PROBE_VERSION = 1


def scoring_version(settings: Settings) -> int:
    return SCAN_VERSION if settings.scans else PROBE_VERSION
