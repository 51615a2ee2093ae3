"""What is watched and who is told, from the command line and the site's file together."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dualvad_ray.config import Settings
from dualvad_ray.errors import InputError, SettingsError, without_secrets
from dualvad_ray.storage import Location, Where
from dualvad_ray.watching.receivers import Receiver, receivers_for
from dualvad_ray.watching.streams.address import Stream, stream_from
from dualvad_ray.wording import some


class Site(NamedTuple):
    """A site's sources and receivers. It holds passwords, so it stays in the job's own process."""

    folders: Sequence[Location]
    streams: Sequence[Stream]
    receivers: Sequence[Receiver]
    url: str | None = None  # of the review app
    heartbeat: str | None = None


def site_of(settings: Settings, sources: Iterable[Where], notify: Sequence[str], url: str | None) -> Site:
    """`sources` and `notify` add to the settings' own. `url` is where this job serves the review app."""
    watch = settings.watch
    folders, streams = parse_sources(
        [*sources, *(_expanded(each, "watch.sources") for each in watch.sources)]
    )
    heartbeat = watch.heartbeat and _expanded(watch.heartbeat, "watch.heartbeat")
    if heartbeat and not re.match(r"(?i)https?://\S", heartbeat):
        raise SettingsError("watch.heartbeat must be an http:// or https:// address")
    return Site(folders, streams, receivers_of(settings, notify), watch.url or url, heartbeat)


def receivers_of(settings: Settings, notify: Sequence[str]) -> list[Receiver]:
    check_named_receivers(settings)
    named = {
        name: _expanded(each, f"watch.notify.{name}") for name, each in settings.watch.notify.items() if each
    }
    return receivers_for(notify, named)


def check_named_receivers(settings: Settings) -> None:
    known = {name for name, address in settings.watch.notify.items() if address}
    for rule in settings.rules:
        if unknown := set(rule.notify) - known:
            raise SettingsError(
                f"the rule {rule.name} notifies {some(unknown)}, "
                f"but watch.notify has {some(known) or 'no receiver'}"
            )


def _expanded(text: str, setting: str) -> str:
    """Put the environment's value in the place of each `${NAME}`."""

    def value_of(found: re.Match[str]) -> str:
        if not (value := os.environ.get(found[1], "").strip()):
            raise SettingsError(f"{setting} needs the environment variable {found[1]}, which is not set")
        return value

    return re.sub(r"\$\{(\w+)\}", value_of, text)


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
        raise InputError("give at least one folder or stream to watch, or watch.sources in a --config file")
    if repeated := [name for name, uses in Counter(s.camera.casefold() for s in streams).items() if uses > 1]:
        raise InputError(f"two streams are both called {repeated[0]}: name each, as in gate=rtsp://…")
    # A folder within another is watched with that.
    outermost = [f for f in folders if not any(f.path.startswith(f"{other.path}/") for other in folders)]
    return list(dict.fromkeys(outermost)), streams
