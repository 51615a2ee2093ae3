"""Generated footage, labelled as such in every frame."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

DEMO_FPS, DEMO_SECONDS, DEMO_CRASH = 16, 16, 9


def write_video(file: Path, frames: Iterable[np.ndarray], fps: int, **x264: str) -> Path:
    """Encode RGB frames of one even size as H.264."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", fps, {"preset": "veryfast", "crf": "20", **x264})
        stream.codec_context.thread_count = 1  # On small frames, more threads only cost time.
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.height, stream.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return file


def street() -> Image.Image:
    """Draw the empty street that is the background of the synthetic videos."""
    image = Image.new("RGB", (480, 360), "#a9cbe8")
    draw = ImageDraw.Draw(image)
    for at, (top, colour) in enumerate([(70, "#b9a48c"), (40, "#8d99a6"), (90, "#c7b9a0"), (55, "#9b8577")]):
        draw.rectangle((120 * at + 6, top, 120 * at + 114, 205), colour)
        for x in range(120 * at + 18, 120 * at + 100, 32):
            for y in range(top + 14, 180, 34):
                draw.rectangle((x, y, x + 18, y + 20), "#46586b")
    draw.rectangle((0, 205, 480, 360), "#b5b2aa")
    draw.rectangle((0, 225, 480, 335), "#4a4d52")
    for x in range(10, 480, 70):
        draw.rectangle((x, 278, x + 36, 282), "#e8e6dc")
    draw.text((8, 340), "SYNTHETIC", "black", font_size=15)
    return image


def draw_car(image: Image.Image, x: float, y: float, colour: str) -> None:
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((x + 20, y - 42, x + 82, y - 14), 10, "#cfe3f2", colour, 4)
    draw.rounded_rectangle((x, y - 24, x + 104, y), 7, colour)
    for wheel in (x + 12, x + 70):
        draw.ellipse((wheel, y - 11, wheel + 22, y + 11), "#151515")


def demo_frames() -> Iterator[np.ndarray]:
    """Traffic passes; then two cars collide and burn."""
    random, background = np.random.default_rng(0), street()
    for number in range(DEMO_FPS * DEMO_SECONDS):
        image, time = background.copy(), number / DEMO_FPS
        to_crash = min(time - DEMO_CRASH, 0)
        draw_car(image, -110 + 90 * time, 262, "#e8e8e8")
        draw_car(image, 140 + 110 * to_crash, 320, "#2d5fb3")
        draw_car(image, 236 - 110 * to_crash, 320, "#2f8f55")
        if time > DEMO_CRASH:
            _draw_fire(image, min((time - DEMO_CRASH) / 1.5, 1), random)
        yield np.array(image)


def _draw_fire(image: Image.Image, size: float, random: np.random.Generator) -> None:
    layer = Image.new("RGBA", image.size)
    draw = ImageDraw.Draw(layer)
    for colour, reach, radius in (
        ("#1c1c1cd0", 270, 46),
        ("#d92b04", 150, 26),
        ("#ff8c0a", 110, 19),
        ("#ffe14d", 60, 12),
    ):
        for _ in range(45):
            rise = random.random()
            x, y = 240 + size * random.normal(0, 42) * (1.1 - 0.6 * rise), 305 - size * reach * rise
            across = size * radius * (1.1 - 0.5 * rise)
            draw.ellipse((x - across, y - 1.6 * across, x + across, y + across), colour)
    layer = layer.filter(ImageFilter.GaussianBlur(3))
    image.paste(layer, mask=layer)
