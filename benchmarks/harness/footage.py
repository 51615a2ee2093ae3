"""Small generated videos for tests and benchmarks."""

import av
import numpy as np

from dualvad_ray.video.synthetic import write_video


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


def repeated(source, file, times):
    """Write the source several times over, without encoding it again."""
    with av.open(str(file), "w") as output:
        for turn in range(times):
            with av.open(str(source)) as container:
                stream = container.streams.video[0]
                copy = output.streams.video[0] if turn else output.add_stream_from_template(stream)
                for packet in (packet for packet in container.demux(stream) if packet.size):
                    packet.pts += turn * stream.duration
                    packet.dts += turn * stream.duration
                    packet.stream = copy
                    output.mux(packet)
    return file
