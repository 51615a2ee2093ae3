"""Single frames as people and remote models get them: marked, shrunk and compressed."""

import base64
import io
from collections.abc import Sequence

from PIL import Image, ImageDraw

REGION_COLOUR = (255, 214, 0)


def with_region(picture: Image.Image, region: Sequence[float] | None) -> Image.Image:
    """Return a picture with a frame drawn around an event's region, if it has one."""
    if not region:
        return picture
    marked, width = picture.copy(), max(round(max(picture.size) / 200), 2)
    corners = [share * (side - 1) for share, side in zip(region, 2 * picture.size, strict=True)]
    ImageDraw.Draw(marked).rectangle(corners, outline=REGION_COLOUR, width=width)
    return marked


def jpeg_bytes(picture: Image.Image, longest_side: int, quality: int = 70) -> bytes:
    """Return a picture as JPEG, shrunk to fit if it is larger."""
    image, buffer = picture.copy(), io.BytesIO()
    image.thumbnail((longest_side, longest_side))
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def jpeg_address(picture: Image.Image, longest_side: int, quality: int = 70) -> str:
    """Return a picture as a data: address."""
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg_bytes(picture, longest_side, quality)).decode()}"
