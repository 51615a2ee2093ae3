"""What the rates in `video.fps` and the masks in `cameras.masks` mean for the videos that a run knows."""

import logging

from dualvad_ray.cameras.reading import fits
from dualvad_ray.config import Settings
from dualvad_ray.errors import SettingsError
from dualvad_ray.runs.registration import inputs_of, key_for
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import CatalogEntry

log = logging.getLogger(__name__)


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
    for setting, pattern in _patterns_in_use(before).items():
        is_null = pattern in settings.cameras.masks and not settings.cameras.masks[pattern]
        still_applies = setting in _patterns_in_use(settings) and (
            is_null or _fits_any(pattern, catalog, settings)
        )
        if (
            not still_applies
            and _fits_any(pattern, catalog, before)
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


def warn_of_unused_patterns(catalog: Catalog, settings: Settings) -> None:
    for setting, pattern in _patterns_in_use(settings).items():
        if not _fits_any(pattern, catalog, settings):
            log.warning("%s has no effect: no camera or path of this run fits %s.", setting, pattern)


def _patterns_in_use(settings: Settings) -> dict[str, str]:
    """Return the patterns in `video.fps` and `cameras.masks`, by full name. One rate for all is `*`."""
    fps = settings.video.fps
    rates = fps if isinstance(fps, dict) else ["*"] if fps else []
    masks = {f"cameras.masks.{pattern}": pattern for pattern in settings.cameras.masks}
    return {f"video.fps.{pattern}": pattern for pattern in rates} | masks


def _fits_any(pattern: str, catalog: Catalog, settings: Settings) -> bool:
    videos = (video for known in (catalog.pending, catalog.published) for video in known.values())
    return any(fits(pattern, video.uri, settings, video.stream) for video in videos)
