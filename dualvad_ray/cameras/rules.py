"""Which rules hold for a video, at which level, and at which of its moments."""

from datetime import datetime
from functools import partial

import numpy as np

from dualvad_ray.cameras.layouts import zone_of
from dualvad_ray.cameras.reading import fits
from dualvad_ray.config import Settings
from dualvad_ray.config.hours import hours_from
from dualvad_ray.config.rules import EVERYTHING, Rule


def rules_for(settings: Settings, camera: str | None, uri: str, stream: int = 0) -> tuple[Rule, ...]:
    """Return the rules for a video, each with the threshold that holds for its camera."""
    rules = settings.rules if settings.scans and settings.rules else (EVERYTHING,)
    is_meant = partial(names_video, settings=settings, camera=camera, uri=uri, stream=stream)
    return tuple(
        rule.model_copy(update={"threshold": _level_of(rule, camera, settings)})
        for rule in rules
        if not rule.cameras or any(map(is_meant, rule.cameras))
    )


def names_video(key: str, settings: Settings, camera: str | None, uri: str, stream: int = 0) -> bool:
    """Say whether a key is a video's camera as the run calls it, or fits it as a mask's key would."""
    return key.casefold() == (camera or "").casefold() or fits(key, uri, settings, stream)


def _level_of(rule: Rule, camera: str | None, settings: Settings) -> float | None:
    if not settings.raises_alarms:
        return settings.events.threshold
    for level in reversed(settings.events.levels):
        is_current = level.made_for in (None, rule.fingerprint(settings.events.threshold))
        if (level.camera, level.rule or "") == (camera, rule.name) and is_current:
            return level.threshold
    return rule.threshold or settings.events.threshold


def in_force(rule: Rule, unix_start: float | None, seconds: np.ndarray, settings: Settings) -> np.ndarray:
    """Say for each second of a video whether a rule holds. Without a time of day, it always does."""
    if not (rule.hours and unix_start):
        return np.ones(len(seconds), bool)
    minutes, places = np.unique((unix_start + seconds) // 60, return_inverse=True)
    moments = (datetime.fromtimestamp(60 * minute, zone_of(settings.cameras)) for minute in minutes)
    periods = list(map(hours_from, rule.hours))
    return np.array([any(p.hold_at(m.weekday(), 60 * m.hour + m.minute) for p in periods) for m in moments])[
        places
    ]
