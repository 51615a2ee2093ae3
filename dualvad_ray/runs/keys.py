"""The key of a video's stored work, which stands for all that the stages read of it."""

import logging
from collections.abc import Sequence

from dualvad_ray.config import Settings
from dualvad_ray.errors import SettingsError
from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.content import short_hash
from dualvad_ray.io.footage import Reading
from dualvad_ray.io.names import stream_name
from dualvad_ray.io.readers import fits, reading_of
from dualvad_ray.runs.catalog import Catalog

log = logging.getLogger(__name__)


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


def read_differently(catalog: Catalog, settings: Settings) -> list[CatalogEntry]:
    """Return new entries for the known videos to which the settings give another rate or other masks.

    Settings that only leave one out are refused, since a forgotten --config would score a whole camera again.
    """
    if catalog.stored is None:
        return []
    before = catalog.stored.settings
    if (before.video.fps, before.cameras) == (settings.video.fps, settings.cameras):
        return []
    for name in ("pattern", "timezone"):
        if getattr(before.cameras, name) and not getattr(settings.cameras, name):
            log.warning(
                "%s was made with cameras.%s. Without it, its times may change.", catalog.folder, name
            )
    for setting, key in _keys_in_use(before).items():
        is_null = key in settings.cameras.masks and not settings.cameras.masks[key]
        still_applies = setting in _keys_in_use(settings) and (is_null or _fits_any(key, catalog, settings))
        if (
            not still_applies
            and _fits_any(key, catalog, before)
            and len(catalog.published) > len(catalog.failed())
        ):
            raise SettingsError(
                f"{catalog.folder} was made with {setting}, which is now left out or no longer fits its "
                "videos. Restore that, or set the key to null to score them without it."
            )
    changed = []
    for video in catalog.current().values():
        old, new = (
            inputs_of(video.content or video.key, video.uri, video.stream, s) for s in (before, settings)
        )
        if old != new and video.location.exists():
            changed.append(video._replace(key=key_for(new), joined="", place=0))
    return changed


def warn_of_unused_keys(catalog: Catalog, settings: Settings) -> None:
    for setting, key in _keys_in_use(settings).items():
        if not _fits_any(key, catalog, settings):
            log.warning("%s has no effect: no camera or path of this run fits %s.", setting, key)


def _keys_in_use(settings: Settings) -> dict[str, str]:
    """Return the keys of `video.fps` and `cameras.masks`, by their full names. One rate for all is `*`."""
    fps = settings.video.fps
    rates = fps if isinstance(fps, dict) else ["*"] if fps else []
    masks = {f"cameras.masks.{key}": key for key in settings.cameras.masks}
    return {f"video.fps.{key}": key for key in rates} | masks


def _fits_any(key: str, catalog: Catalog, settings: Settings) -> bool:
    videos = (video for known in (catalog.waiting, catalog.published) for video in known.values())
    return any(fits(key, video.uri, settings, video.stream) for video in videos)
