"""Evidence from actions: how well two seconds of a region fit an incident, to a video encoder."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualvad_ray.scan.crops import NO_CLIP
from dualvad_ray.scan.decode import DecodedUnit
from dualvad_ray.scan.encoders import embed_all
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.evidence.regions import passed_to_action, view_margins
from dualvad_ray.scan.findings import Findings, Spot, Term
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.store.outputs import Arrays

# A view without a clip gets the margin that the video encoder gives on average for its picture's margin.
SLOPE, INTERCEPT = 0.4, -1.3


class RegionClips(NamedTuple):
    """What the video encoder is to see of one unit."""

    clips: list[np.ndarray]
    of_regions: np.ndarray  # the place of each region's clip, or `NO_CLIP`


class Actions(Evidence):
    """Embeds the clips of regions, and compares them with the same sentences as the pictures."""

    def extract(self, unit: DecodedUnit) -> RegionClips:
        return RegionClips(unit.crops.clips, np.array([crop.clip for crop in unit.crops.regions], np.int16))

    def measure(self, extracted: RegionClips, progress: Callable[[int], None]) -> Arrays:
        vectors = (
            embed_all(self.encoders.video_tower, extracted.clips, progress)
            if extracted.clips
            else np.empty(0)
        )
        return {"region_clip": extracted.of_regions, "clip_vectors": vectors.astype(np.float16)}

    def match(self, arrays: Arrays) -> Arrays:
        """Return a row of margins for each region, which are NaN if it has no clip."""
        clips = arrays["region_clip"]
        margin = np.full((len(clips), len(self.settings.screen.incidents)), np.nan, np.float32)
        if (has_clip := clips != NO_CLIP).any():
            margin[has_clip] = self.encoders.video_matcher.match(arrays["clip_vectors"]).margin[
                clips[has_clip]
            ]
        return {"action_margin": margin}

    def terms(self, findings: Findings) -> dict[str, Term]:
        seen = findings.in_views(findings.screening["action_margin"], np.nan)
        margin = np.where(np.isnan(seen), SLOPE * view_margins(findings) + INTERCEPT, seen)

        def explain(spot: Spot, points: float) -> str:
            if np.isnan(seen[spot]):
                return "Its action is judged by that one frame"
            return f"Its action is {'like' if points > 0 else 'unlike'} {findings.label_of(spot)}"

        return {"action": Term(WEIGHTS["action"] * (1 + passed_to_action(findings)) * margin, explain)}
