"""Small generated videos for tests and benchmarks."""

import numpy as np

from dualvad_ray.io.synthetic import write_video


def shots(file, lengths, fps=8, seed=0, size=(64, 48)):
    """Write shots of the given frame counts. Each has its own colours and a bar that moves."""
    random, (width, height) = np.random.default_rng(seed), size

    def frames():
        for shot, length in enumerate(lengths):
            colours = random.integers(0, 100, (4, 4, 3)) + 150 * (shot % 2)
            background = colours.repeat(height // 4, 0).repeat(width // 4, 1).astype(np.uint8)
            for number in range(length):
                pixels = background.copy()
                pixels[: height // 4, number % width :][:, :6] = 255 * (1 - shot % 2)
                yield pixels

    return write_video(file, frames(), fps, g="32")
