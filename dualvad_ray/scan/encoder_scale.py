"""Put another image encoder's margins on the scale of SigLIP's, for which the weights and biases were fitted.

Encoders differ in what a cosine is worth, which each has learnt as the scale of its logits. They also differ
in how well each incident fits footage that shows nothing. That is measured on drawn pictures, with no labels.
"""

import cv2
import numpy as np

from dualvad_ray.models.sample_pictures import sample_picture
from dualvad_ray.scan.matching import Matcher, SentenceEncoder
from dualvad_ray.scan.resemblance import Resemblance

PICTURES, SIDE, COARSE_SIDES = 12, 224, (40, 64, 100)
SATURATION, JPEG_QUALITY = 0.3, 35
# Footage shows about this share of the difference that two encoders show on the drawn pictures.
CARRIED_OVER = 0.7
# SigLIP is known by how its embedding of one sentence begins, since its folder may have any name.
SIGLIP_SENTENCE, SIGLIP_EMBEDDING = "a street", (-0.0278, 0.0103, 0.0126, -0.0134, -0.0171)
SIGLIP_LOGIT_SCALE = 117.3
# What SigLIP gives for the drawn pictures with the built-in list. A test keeps these up to date.
SIGLIP_MARGINS = {
    "abuse": -3.4,
    "arrest": -2.7,
    "assault": -3.1,
    "burglary": -1.6,
    "explosion": -0.5,
    "fall": -1.3,
    "falling object": -1.4,
    "fight": -2.4,
    "fire": -1.3,
    "flood": -2.7,
    "riot": -1.6,
    "robbery": -2.0,
    "shooting": -2.9,
    "shoplifting": -2.1,
    "theft": -1.6,
    "traffic accident": -1.9,
    "vandalism": -1.0,
}


def put_on_siglips_scale(encoder: SentenceEncoder, matcher: Matcher, resemblance: Resemblance) -> None:
    """Set the matcher's scale and offsets. A phrase aims at the margin of the built-in incident like it."""
    start = encoder.embed([SIGLIP_SENTENCE])[0, : len(SIGLIP_EMBEDDING)]
    if len(start) == len(SIGLIP_EMBEDDING) and np.allclose(start, SIGLIP_EMBEDDING, atol=1e-3):
        return
    margins = margins_of_nothing(encoder, matcher)
    usual = np.mean(list(SIGLIP_MARGINS.values()))
    siglips = usual + resemblance.borrow(lambda built_in: SIGLIP_MARGINS[built_in.label] - usual)
    matcher.scale = encoder.logit_scale() / SIGLIP_LOGIT_SCALE
    matcher.offsets = (CARRIED_OVER * (siglips - matcher.scale * margins)).astype(np.float32)


def margins_of_nothing(encoder: SentenceEncoder, matcher: Matcher) -> np.ndarray:
    """Return each incident's mean margin for the drawn pictures."""
    return matcher.match(encoder.embed_pictures("drawn pictures", _drawn_pictures)).margin.mean(axis=0)


def _drawn_pictures() -> list[np.ndarray]:
    """Draw pictures that are as dull, coarse and compressed as a camera's regions."""
    pictures = []
    for seed in range(PICTURES):
        colours, side = sample_picture(SIDE, seed), COARSE_SIDES[seed % len(COARSE_SIDES)]
        grey = colours.mean(axis=2, keepdims=True)
        dull = (grey + SATURATION * (colours - grey)).astype(np.uint8)
        small = cv2.resize(dull, (side, side), interpolation=cv2.INTER_AREA)
        _, jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        decoded = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
        pictures.append(cv2.resize(decoded, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC))
    return pictures
