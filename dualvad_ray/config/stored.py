"""The settings that a manifest holds, which an older or a newer release may have written."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from dualvad_ray.config.dotted_keys import flatten, nest
from dualvad_ray.config.loading import defaults
from dualvad_ray.config.schema import Settings
from dualvad_ray.errors import SettingsError
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

# Work from before a setting existed counts as having had its default, except for these.
BEFORE_THEY_EXISTED = {"model.max_pixels": None}


def stored_settings(stored: Mapping[str, Any], where: object) -> Settings:
    """Read stored settings. One that is absent, or has a value that is not valid here, takes its default."""
    known = defaults()
    values = {key: value for key, value in (BEFORE_THEY_EXISTED | flatten(stored)).items() if key in known}
    while True:
        try:
            return Settings.model_validate(nest(values))
        except ValidationError as error:
            place = ".".join(part for part in error.errors()[0]["loc"] if isinstance(part, str))
            invalid = [
                key for key in values if f"{key}.".startswith(f"{place}.") or place.startswith(f"{key}.")
            ]
            log.warning("%s has a value of %s that is not valid here: the default stands in.", where, place)
            values = {key: value for key, value in values.items() if invalid and key not in invalid}


def changed_settings(stored: Mapping[str, Any], now: Settings) -> dict[str, str]:
    """Return each setting that differs from the stored one, with the words that say how."""
    before = flatten(Settings().model_dump(mode="json")) | BEFORE_THEY_EXISTED | flatten(stored)
    return {
        key: f"{key} was {before[key]!r} and is now {value!r}"
        for key, value in flatten(now.model_dump(mode="json")).items()
        if value != before[key]
    }


def warn_of_unknown_settings(stored: Mapping[str, Any], where: object) -> None:
    """Before adding to stored work: say which of its settings this release cannot honour."""
    if unknown := flatten(stored).keys() - defaults().keys():
        log.warning("%s has settings that this release does not know, and ignores: %s.", where, some(unknown))


def check_unchanged(
    stored: Mapping[str, Any], now: Settings, keys: tuple[str, ...], but: tuple[str, ...], where: object
) -> None:
    """Refuse, by name, settings that differ from those of stored work. `keys` and `but` are prefixes."""
    changed = [
        words
        for key, words in changed_settings(stored, now).items()
        if key.startswith(keys) and not key.startswith(but)
    ]
    if changed:
        raise other_settings_error(where, changed)


def other_settings_error(where: object, changes: Iterable[str]) -> SettingsError:
    return SettingsError(
        f"{where} was made with other settings: {'; '.join(changes)}. Restore them or use a new --out."
    )
