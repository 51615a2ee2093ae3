"""The settings of a job on an existing run: the run's own, with the changes that the job names."""

from collections.abc import Mapping
from typing import Any

from dualvad_ray.config import Settings
from dualvad_ray.config.dotted_keys import flatten
from dualvad_ray.config.loading import (
    ALL_SETTINGS,
    HARDWARE_PRESETS,
    PRESETS,
    SCAN_ON_A_GPU,
    applied,
    defaults,
    preset_layers,
    read_config,
    validated,
    with_built_in_list,
)
from dualvad_ray.config.schema import MAPPINGS, Request
from dualvad_ray.config.stored import (
    CHOSEN_FOR_EACH_JOB,
    changed_settings,
    check_stored_settings,
    stored_form,
    stored_values,
)
from dualvad_ray.errors import SettingsError

LISTS = ("screen.incidents", "screen.calm")


def remembered(stored: Mapping[str, Any], asked: Settings, where: object) -> Settings:
    """Return the `stored` settings of a run, changed only where those that are `asked` for name a value."""
    request = asked._request
    if request.layers is None or ALL_SETTINGS in request.reset:
        return asked
    now = flatten(asked.model_dump())
    own = {
        key: value for key, value in stored_values(stored).items() if not key.startswith(CHOSEN_FOR_EACH_JOB)
    }
    values = {key: value for key, value in own.items() if value or key not in LISTS}
    _reset(values, request, hardware="gpu" if asked.model.device == "cuda" else "cpu")
    named = [layer for layer in request.layers if _applies(layer[0], own)]
    if any(source in HARDWARE_PRESETS for source, _ in named):  # The other preset's values go.
        values |= {key: now[key] for preset in HARDWARE_PRESETS for key in read_config(preset)}
    # A caller may also have changed the settings after loading them.
    named.append(("", {key: value for key, value in now.items() if value != request.loaded[key]}))
    values = applied(values, named) | {key: now[key] for key in now if key.startswith(CHOSEN_FOR_EACH_JOB)}
    if (
        own.get("model.base_url")
        and not values.get("model.base_url")
        and "model.name" not in applied({}, named)
    ):
        values["model.name"] = now["model.name"]  # The served model's name goes with its endpoint.
    try:
        settings = validated(with_built_in_list(values))
    except SettingsError:
        check_stored_settings(stored, where)
        raise
    settings._evidence = asked._evidence
    for name in ("masks", "rotate"):  # A key that has been set to null goes.
        kept = {key: value for key, value in getattr(settings.cameras, name).items() if value}
        settings = settings.replace("cameras", **{name: kept})
    # A head holds for one list only.
    if has_another_list(stored, settings) and "screen.head" not in applied({}, named):
        settings = settings.replace("screen", head=())
    if has_another_list(stored, settings) and "events.levels" not in applied({}, named):
        settings = settings.replace("events", levels=())
    return settings


def has_another_list(stored: Mapping[str, Any], settings: Settings) -> bool:
    """Say whether the list differs from a run's, other than in what rules have added to it."""
    changed = changed_settings(stored, settings)
    before, now = (stored_values(each).get(LISTS[0], ()) for each in (stored, stored_form(settings)))
    own = [[each for each in incidents if "is_for_a_rule" not in each] for incidents in (before, now)]
    return LISTS[1] in changed or (LISTS[0] in changed and own[0] != own[1])


def _applies(source: str, own: Mapping[str, Any]) -> bool:
    """Say whether a preset or a file changes a run. One that the run already started from does not."""
    if source in HARDWARE_PRESETS:  # It chooses another model only in the place of the other preset's.
        others = (read_config(preset)["model.name"] for preset in HARDWARE_PRESETS if preset != source)
        return own.get("model.name") in others
    return not (source == "scan" and _is_a_scan(own))


def _reset(values: dict[str, Any], request: Request, hardware: str) -> None:
    """Give the settings that are to be reset the values that a new run of this kind would have."""
    presets = [source for source, _ in request.layers or () if source in PRESETS]
    fresh = defaults() | applied({}, preset_layers(hardware, *["scan"] * _is_a_scan(values), *presets))
    fresh |= SCAN_ON_A_GPU if _is_a_scan(values) and hardware == "gpu" else {}
    for name in request.reset:
        for mapping in MAPPINGS:
            if isinstance(keys := values.get(mapping), dict):
                values[mapping] = {key: value for key, value in keys.items() if f"{mapping}.{key}" != name}
        for key in [key for key in values if f"{key}.".startswith(f"{name}.")]:
            if key in LISTS:
                del values[key]
            else:
                values[key] = fresh[key]


def _is_a_scan(values: Mapping[str, Any]) -> bool:
    return values.get("probe.scorer") == "questions"
