"""Evidence about the camera itself: whether it still shows its scene. This adds no points to any incident."""

import numpy as np

from dualvad_ray.scan.decode import DecodedUnit
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Term
from dualvad_ray.scan.outlook import BLANK_SHARE, Outlook
from dualvad_ray.scan.tampering import DIMMING, SceneTracker
from dualvad_ray.store.outputs import Arrays
from dualvad_ray.video.stillness import thumbnail_of


class CameraOutlook(Evidence):
    """Stores a thumbnail wherever the picture as a whole has changed, and follows those."""

    def extract(self, unit: DecodedUnit) -> Arrays:
        kept: dict[int, Outlook] = {}
        for step, pixels in zip(unit.new.tolist(), unit.pictures, strict=True):
            outlook = Outlook(unit.thumbnails[step], float(np.median(np.ptp(thumbnail_of(pixels), axis=2))))
            if not kept or _differs(outlook, kept[next(reversed(kept))]):
                kept[step] = outlook
        return {
            "outlook_frames": unit.frames[list(kept)],
            "outlook_grey": np.stack([(3 * each.grey).round() for each in kept.values()]).astype(np.uint16),
            "outlook_colour": np.array([each.colour for each in kept.values()], np.float32),
        }

    def terms(self, findings: Findings) -> dict[str, Term]:
        screening, tracker = findings.screening, SceneTracker(findings.baseline_before)
        outlooks = list(map(Outlook, screening["outlook_grey"] / 3, screening["outlook_colour"].tolist()))
        shown = np.searchsorted(screening["outlook_frames"], findings.frames, side="right") - 1
        findings.faults = tracker.follow([outlooks[at] for at in shown], findings.step_seconds)
        findings.baseline_after |= tracker.baseline()
        return {}


def _differs(outlook: Outlook, last: Outlook) -> bool:
    least, most = sorted((outlook.detail, last.detail))
    if not outlook.has_the_light_of(last, DIMMING) or outlook.is_empty != last.is_empty:
        return True
    return least < 2 * BLANK_SHARE * most or (most > 0 and not outlook.stands_like(last))
