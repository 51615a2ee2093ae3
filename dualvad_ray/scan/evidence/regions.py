"""Evidence from the regions in which something happens: how each looks, and how it moves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualvad_ray.scan.decode import DecodedUnit
from dualvad_ray.scan.encoders import embed_all
from dualvad_ray.scan.evidence.base import Evidence
from dualvad_ray.scan.findings import Findings, Spot, Term
from dualvad_ray.scan.weights import WEIGHTS
from dualvad_ray.store.outputs import Arrays

USUAL_MARGIN = 2.0  # A view with this margin gets no points.
# An incident is likelier in the region with most motion than in any other view, which loses this much margin.
OTHER_VIEW_MARGIN = 0.5
# These are shares of the picture. Less motion than the least counts no less, so what is distant loses little.
LEAST_MOVING, USUAL_MOVING = 0.007, 0.02
# Between these two sizes of a region, so much of the image encoder's weight passes to the video encoder.
LARGE_SIZE, SMALL_SIZE, PASSED_SHARE = 0.4, 0.15, 0.5


class RegionPictures(NamedTuple):
    """What the image encoder is to see of one unit's regions, and what is stored beside its embeddings."""

    pixels: list[np.ndarray]
    arrays: Arrays
    steps: int  # in the whole unit


class Regions(Evidence):
    """Embeds one frame of each region. That takes the scene out of the score, and enlarges what is small."""

    def extract(self, unit: DecodedUnit) -> RegionPictures:
        crops = unit.crops.regions
        arrays = {
            "region_frames": unit.frames[
                np.array([(c.steps[0], c.steps[-1]) for c in crops], int).reshape(-1, 2)
            ],
            "region_rank": np.array([crop.rank for crop in crops], np.int8),
            "region_box": np.array([crop.region.box for crop in crops], np.float32).reshape(-1, 4),
            "region_moving": np.array([crop.region.moving for crop in crops], np.float32),
            "region_slowing": np.array([crop.region.slowing for crop in crops], np.float32),
        }
        return RegionPictures([crop.picture for crop in crops], arrays, len(unit.frames))

    def measure(self, extracted: RegionPictures, progress: Callable[[int], None]) -> Arrays:
        """Regions take most of the time, so the unit's steps are reported along with them."""
        vectors = embed_all(self.encoders.image_tower, extracted.pixels, progress, extracted.steps)
        return extracted.arrays | {"region_vectors": vectors.astype(np.float16)}

    def match(self, arrays: Arrays) -> Arrays:
        matches = self.encoders.image_matcher.match(arrays["region_vectors"])
        return {"region_margin": matches.margin, "region_sentence": matches.sentence}

    def terms(self, findings: Findings) -> dict[str, Term]:
        screening = findings.screening
        is_other = findings.in_views(screening["region_rank"] != 0, True)
        margin = view_margins(findings) - USUAL_MARGIN - OTHER_VIEW_MARGIN * is_other[..., None]
        moving = screening["region_moving"]
        amount = np.log(moving.clip(min=LEAST_MOVING) / USUAL_MOVING) * (moving > 0)

        def explain_look(spot: Spot, points: float) -> str:
            region, incident = findings.region_of(spot), self.settings.screen.incidents[spot.incident]
            rows = (
                screening["sentence"][findings.shown[spot.step]]
                if region is None
                else screening["region_sentence"][region]
            )
            sentence = incident.sentences[rows[spot.incident]] if incident.sentences else incident.label
            fit = "is like" if points > 0 else "looks more like a calm scene than like"
            return f"The {'picture' if region is None else 'region'} {fit} “{sentence}”"

        def explain_amount(spot: Spot, points: float) -> str:
            return f"{'Much' if points > 0 else 'Little'} moves in it"

        def explain_slowing(spot: Spot, points: float) -> str:
            return f"Its motion {'dies down' if points > 0 else 'picks up'}"

        return {
            "region": Term(
                WEIGHTS["region"] * (1 - passed_to_action(findings)) * margin,
                explain_look,
                is_always_told=True,
            ),
            "amount": Term(WEIGHTS["amount"] * findings.in_views(amount, 0), explain_amount),
            "slowing": Term(
                WEIGHTS["slowing"] * findings.in_views(screening["region_slowing"], 0), explain_slowing
            ),
        }


def view_margins(findings: Findings) -> np.ndarray:
    """Return the image encoder's (steps, views, incidents) margins. The whole picture is a view too."""
    return findings.in_views(findings.screening["region_margin"], findings.at_steps("margin")[:, None])


def passed_to_action(findings: Findings) -> np.ndarray:
    """Return a share for each step and view. A small thing shows better in action than in one frame."""
    return np.interp(findings.view_sizes, (SMALL_SIZE, LARGE_SIZE), (PASSED_SHARE, 0)).astype(np.float32)[
        ..., None
    ]
