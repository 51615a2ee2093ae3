"""Pictures of nothing in particular, by which a model's ranges are measured without any footage."""

import numpy as np

SAMPLE_SHAPES = 400


def sample_picture(side: int, seed: int) -> np.ndarray:
    """Draw ever smaller boxes and discs over each other, which gives the statistics of a photograph."""
    random, picture = np.random.default_rng(seed), np.zeros((side, side, 3), np.uint8)
    rows, columns = np.ogrid[:side, :side]
    for size in side / np.arange(1, SAMPLE_SHAPES) ** 0.7:
        (row, column), (height, width) = random.uniform(0, side, 2), size * random.uniform(0.3, 1, 2)
        down, across = ((rows - row) / height) ** 2, ((columns - column) / width) ** 2
        inside = (down < 1) & (across < 1) if random.random() < 0.5 else down < 1 - across
        picture[inside] = (random.uniform(0, 255) + random.normal(0, 30, 3)).clip(0, 255)
    return picture
