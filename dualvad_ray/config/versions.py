"""The version of each method's scoring, which every video of a run records.

A version rises when a release gives the same footage other scores, or cannot read the stages' old outputs.
No code is kept for an older one: its videos keep their published rows until they are scored again.
"""

from dualvad_ray.config.schema import Settings

SCAN_VERSION = 2
PROBE_VERSION = 1


def scoring_version(settings: Settings) -> int:
    """A probe whose segments the screen scores depends on both methods."""
    if settings.scans:
        return SCAN_VERSION
    return PROBE_VERSION + (SCAN_VERSION - 1 if settings.screens else 0)
