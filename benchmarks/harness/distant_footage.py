"""Make a street camera's view of a development video: small, inside a larger scene, dark and compressed."""

import itertools
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.harness.development_set import share_of
from dualvad_ray.video.synthetic import write_video

SIZE, FPS = (960, 540), 15
HEIGHT_SHARE = 0.3  # of the scene, which the video takes
BRIGHTNESS, SATURATION, NOISE, CRF = 0.45, 0.4, 3, "30"


def _frames(file):
    """Yield a video's frames at `FPS`."""
    shown = 0
    with av.open(str(file)) as container:
        for frame in container.decode(video=0):
            while frame.time >= shown / FPS:
                shown += 1
                yield frame.to_ndarray(format="rgb24")


def write_distant(video: Path, scenes: list[Path], out: Path):
    """Set a video into one of some scenes, which goes on moving around it. Its name seeds the choices."""
    random = np.random.default_rng(share_of(video.name, "distant", 2**32))
    place, scene = random.random(2), scenes[random.integers(len(scenes))]

    def frames():
        for small, large in zip(_frames(video), itertools.cycle(_frames(scene))):
            scale = HEIGHT_SHARE * SIZE[1] / len(small)
            small, large = (
                cv2.resize(small, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA),
                cv2.resize(large, SIZE),
            )
            top, left = (place * np.subtract(large.shape[:2], small.shape[:2])).astype(int)
            large[top : top + small.shape[0], left : left + small.shape[1]] = small
            grey = cv2.cvtColor(cv2.cvtColor(large, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
            dark = cv2.addWeighted(large, BRIGHTNESS * SATURATION, grey, BRIGHTNESS * (1 - SATURATION), 0)
            noise = NOISE * random.standard_normal((*SIZE[::-1], 1), np.float32)
            yield (dark + noise).clip(0, 255).astype(np.uint8)

    return write_video(out, frames(), FPS, crf=CRF, preset="veryfast")
