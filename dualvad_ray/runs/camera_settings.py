"""What `video.fps`, `cameras.masks` and `cameras.rotate` mean for the videos that a run knows."""

import logging

from dualvad_ray.cameras.names import CameraNames, ends_in
from dualvad_ray.cameras.reading import fits
from dualvad_ray.cameras.sites import camera_path
from dualvad_ray.config import Settings
from dualvad_ray.errors import SettingsError
from dualvad_ray.runs.registration import inputs_of, with_new_work
from dualvad_ray.runs.rule_warnings import check_rules
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.wording import some

log = logging.getLogger(__name__)


def read_differently(catalog: Catalog, settings: Settings) -> list[CatalogEntry]:
    """Return new entries for the known videos to which the settings give another rate, mask or turn.

    A new `cameras.pattern` that would only part a camera from its mask or its rate is refused.
    """
    if catalog.stored is None:
        return []
    before = catalog.stored.settings
    if (before.video.fps, before.cameras) == (settings.video.fps, settings.cameras):
        return []
    for setting, pattern in _patterns_in_use(before).items() & _patterns_in_use(settings).items():
        if _fits_any(pattern, catalog, before) and not _fits_any(pattern, catalog, settings):
            raise SettingsError(
                f"{catalog.folder} was made with {setting}, which no longer fits its videos. "
                "Restore that, or set the key to null to score them without it."
            )
    videos = catalog.current().values()
    if before.cameras.pattern != settings.cameras.pattern:
        paths = {(camera_path(v.uri, before.cameras), camera_path(v.uri, settings.cameras)) for v in videos}
        catalog.cameras.follow(paths)
        catalog.cameras.add(new for _, new in paths)

    def inputs(video: CatalogEntry, settings: Settings) -> tuple[str, ...]:
        return inputs_of(video.content or video.key, video.uri, video.stream, settings)

    changed = (video for video in videos if inputs(video, before) != inputs(video, settings))
    return [with_new_work(video, settings) for video in changed if video.location.exists()]


def refuse_misleading_keys(cameras: CameraNames, settings: Settings) -> None:
    """Refuse a key that is one camera's name but, since keys go by paths, fits another too or misses it."""
    patterns = _patterns_in_use(settings)
    names = {name.casefold(): name for name in cameras.by_path.values()}
    for setting, pattern in patterns.items():
        if not (name := names.get(pattern.casefold())) or not (path := cameras.last_path(name)):
            continue
        section = setting.removesuffix(pattern)
        if others := cameras.ending_in(pattern) - {name}:
            problem = f"it would apply to {some(others)} as well"
        elif not any(ends_in(path, key) for full, key in patterns.items() if full.startswith(section)):
            problem = "that camera's files have moved"
        else:
            continue
        raise SettingsError(
            f"{setting} is for the camera {name}, but {problem}. "
            f"Give its value to {section}{cameras.key_for(name)} instead, and add --reset {setting}"
        )


def check_patterns(catalog: Catalog, settings: Settings) -> None:
    """Refuse the keys of those settings that mislead, and warn of those that fit no camera or several."""
    refuse_misleading_keys(catalog.cameras, settings)
    check_rules(catalog, settings)
    for setting, pattern in _patterns_in_use(settings).items():
        if not _fits_any(pattern, catalog, settings):
            log.warning("%s has no effect: no camera or path of this run fits %s.", setting, pattern)
        elif len(cameras := catalog.cameras.ending_in(pattern)) > 1:
            log.warning(
                "%s applies to several cameras: %s. For one, write its site before its name.",
                setting,
                some(cameras),
            )


def _patterns_in_use(settings: Settings) -> dict[str, str]:
    """Return the patterns in those settings, by full name. One rate for all is `*`."""
    fps = settings.video.fps
    rates = fps if isinstance(fps, dict) else ["*"] if fps else []
    by_camera = {
        f"cameras.{name}.{pattern}": pattern
        for name in ("masks", "rotate")
        for pattern, value in getattr(settings.cameras, name).items()
        if value
    }
    return {f"video.fps.{pattern}": pattern for pattern in rates} | by_camera


def _fits_any(pattern: str, catalog: Catalog, settings: Settings) -> bool:
    videos = (video for known in (catalog.pending, catalog.published) for video in known.values())
    return any(fits(pattern, video.uri, settings, video.stream) for video in videos)
