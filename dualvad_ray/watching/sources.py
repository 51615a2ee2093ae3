"""What is watched: folders, and streams with the names of their cameras."""

import os
from collections import Counter
from collections.abc import Iterable

from dualvad_ray.errors import InputError, without_secrets
from dualvad_ray.storage import Location, Where
from dualvad_ray.watching.streams.address import Stream, stream_from


def parse_sources(sources: Iterable[Where]) -> tuple[list[Location], list[Stream]]:
    """Tell folders from streams, which are written `rtsp://…` or `NAME=rtsp://…`."""
    folders, streams = list[Location](), list[Stream]()
    for source in sources:
        text = str(source) if isinstance(source, Location) else os.fspath(source)
        if stream := stream_from(text):
            streams.append(stream)
        elif "://" in text or not Location.of(text).is_folder():
            raise InputError(
                f"{without_secrets(text)} is neither a folder on this machine nor a stream's address, "
                "which starts with rtsp://, rtmp:// or http://"
            )
        else:
            folders.append(Location.of(text))
    if not (folders or streams):
        raise InputError("give at least one folder or stream to watch")
    if repeated := [name for name, uses in Counter(s.camera.casefold() for s in streams).items() if uses > 1]:
        raise InputError(f"two streams are both called {repeated[0]}: name each, as in gate=rtsp://…")
    # A folder within another is watched with that.
    outermost = [f for f in folders if not any(f.path.startswith(f"{other.path}/") for other in folders)]
    return list(dict.fromkeys(outermost)), streams
