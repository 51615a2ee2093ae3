"""The settings that a manifest holds, which an older or a newer release may have written."""

import logging
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from dualvad_ray.config.dotted_keys import flatten, nest
from dualvad_ray.config.loading import defaults, validated
from dualvad_ray.config.schema import Settings
from dualvad_ray.errors import SettingsError
from dualvad_ray.wording import counted, some

log = logging.getLogger(__name__)
# These belong to the machine, or to another command. A job never takes them from its run.
CHOSEN_FOR_EACH_JOB = (
    *("model.device", "model.batch_clips", "model.fields", "video.threads", "pools."),
    *("job.attempts", "job.stall_seconds", "job.wait_seconds", "teacher.", "train.", "serve."),
    *("watch.sources", "watch.notify", "watch.heartbeat"),
)
_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlist = 200, 10


def stored_form(settings: Settings) -> dict[str, Any]:
    """Return settings as a manifest holds them. The fields of an endpoint's requests may hold a key."""
    settings = settings.without_secrets().replace("model", fields={}).replace("teacher", fields={})
    return settings.model_dump(mode="json")


def stored_values(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return, under dotted keys, those of some stored settings that this release knows."""
    known = defaults()
    return {key: value for key, value in flatten(stored).items() if key in known}


def stored_settings(stored: Mapping[str, Any], where: object) -> Settings:
    """Read stored settings. One that is absent, or has a value that is not valid here, takes its default."""
    values = stored_values(stored)
    while keys := _invalid_keys(values):
        log.warning("%s has a value of %s that is not valid here: the default stands in.", where, some(keys))
        values = {key: value for key, value in values.items() if key not in keys}
    return Settings.model_validate(nest(values))


def check_stored_settings(stored: Mapping[str, Any], where: object) -> None:
    """Refuse stored settings of which one is not valid here, unless it is chosen for each job anyway."""
    values = {
        key: value for key, value in stored_values(stored).items() if not key.startswith(CHOSEN_FOR_EACH_JOB)
    }
    try:
        validated(values)
    except SettingsError as error:
        named = ", ".join(f"{key}={_in_brief(key, values[key])}" for key in _invalid_keys(values))
        raise SettingsError(
            f"{where} has {named}, which is not valid here ({error}), so nothing was changed. Correct it "
            "there. If it is one that a run may change, --set or --reset on `scan` or `probe` does that too"
        ) from error


def _invalid_keys(values: Mapping[str, Any]) -> list[str]:
    """Return the keys behind the first error in some values, and no more of them than can be told."""
    if (place := _first_error(values)) is None:
        return []
    keys = [
        key for key in values if f"{key}.".startswith(f"{place[0]}.") or place[0].startswith(f"{key}.")
    ] or [*values]
    if len(keys) > 1:  # Values contradict each other. Those are to blame whose default would mend that.
        mending = [
            key for key in keys if _first_error({k: v for k, v in values.items() if k != key}) != place
        ]
        return mending[:1] or keys
    return keys


def _first_error(values: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return where the first error in some values lies, and what it says."""
    try:
        Settings.model_validate(nest(values))
    except ValidationError as error:
        problem = error.errors()[0]
        return ".".join(part for part in problem["loc"] if isinstance(part, str)), problem["msg"]
    return None


def _in_brief(key: str, value: Any) -> str:
    if (
        key == "screen.incidents"
        and isinstance(value, list)
        and all(isinstance(each, dict) for each in value)
    ):
        return f"[{some((str(incident.get('label')) for incident in value), 4)}]"
    if key.startswith("screen.calm") and isinstance(value, list):
        return counted(len(value), "sentence")
    if key == "events.levels" and isinstance(value, list):
        return counted(len(value), "level")
    return _BRIEF.repr(value)


def _change_in_words(key: str, before: Any, now: Any) -> str:
    if key != "rules" or not (isinstance(before, list) and all(isinstance(rule, dict) for rule in before)):
        was, has_become = _in_brief(key, before), _in_brief(key, now)
        return f"{key} has changed" if was == has_become else f"{key} was {was} and is now {has_become}"
    old, new = ({str(rule.get("name")): rule for rule in rules} for rules in (before, now))
    changes = {
        "added": new.keys() - old.keys(),
        "removed": old.keys() - new.keys(),
        "changed": {name for name in old.keys() & new.keys() if old[name] != new[name]},
    }
    words = ", ".join(f"{some(names)} {change}" for change, names in changes.items() if names)
    return f"rules: {words or 'another order'}"


def changed_settings(stored: Mapping[str, Any], now: Settings) -> dict[str, str]:
    """Return each setting that differs from the stored one, with the words that say how."""
    before = flatten(Settings().model_dump(mode="json")) | flatten(stored)
    return {
        key: _change_in_words(key, before[key], value)
        for key, value in flatten(stored_form(now)).items()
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
