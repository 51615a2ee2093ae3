"""What all pages share: templates that escape everything, pictures inline, and times."""

import base64
import io
from datetime import datetime
from typing import Any

import jinja2
from PIL import Image

from dualvad_ray.config import Settings
from dualvad_ray.errors import counted
from dualvad_ray.io.cameras import zone_of


def clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"


def local_time(moment: datetime, settings: Settings, date: bool = True) -> str:
    """Write a time of day as the cameras' own clocks show it."""
    return moment.astimezone(zone_of(settings.cameras)).strftime(
        "%a %Y-%m-%d %H:%M:%S" if date else "%H:%M:%S"
    )


def iso_time(moment: datetime, settings: Settings) -> str:
    """Write a time of day for other programs: in the cameras' time zone, with its offset."""
    return moment.astimezone(zone_of(settings.cameras)).isoformat(timespec="milliseconds")


def jpeg_address(picture: Image.Image, longest_side: int, quality: int = 70) -> str:
    """Return a picture as a data: address, shrunk to fit if it is larger."""
    image, buffer = picture.copy(), io.BytesIO()
    image.thumbnail((longest_side, longest_side))
    image.save(buffer, "JPEG", quality=quality)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def render(template: str, **values: Any) -> str:
    """Fill in an HTML template. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dualvad_ray.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"clock": clock, "counted": counted, "local_time": local_time}
    return environment.get_template(template).render(**values)
