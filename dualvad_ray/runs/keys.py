"""The key of a video's stored work, which stands for all that the stages read of it."""

from collections.abc import Sequence

from dualvad_ray.config import Settings
from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.content import short_hash
from dualvad_ray.io.footage import Reading
from dualvad_ray.io.names import stream_name
from dualvad_ray.io.readers import reading_of


def inputs_of(
    content: str, uri: str, stream: int, settings: Settings, names: Sequence[str] = ()
) -> tuple[str, ...]:
    """Return a file's content, how it is read, and its `names` in any table of segment scores."""
    reading = reading_of(uri, settings, stream)
    return (content, *([] if reading == Reading() else [repr(tuple(reading))]), *names)


def key_for(inputs: Sequence[str]) -> str:
    return short_hash(*inputs) if len(inputs) > 1 else inputs[0]


def other_stream(video: CatalogEntry, stream: int, settings: Settings) -> CatalogEntry:
    """Return the entry of another video stream in the same file."""
    return video._replace(
        name=stream_name(video.name, stream),
        first_name=stream_name(video.first_name, stream),
        key=key_for(inputs_of(video.content or video.key, video.uri, stream, settings)),
        stream=stream,
        joined="",
        place=0,
    )
