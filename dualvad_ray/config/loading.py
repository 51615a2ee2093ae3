"""Merge defaults, presets, YAML files and single overrides into one `Settings`."""

import dataclasses
import difflib
import itertools
import logging
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dualvad_ray.config.dotted_keys import flatten, nest
from dualvad_ray.config.model_key import key_check
from dualvad_ray.config.own_evidence import GivenEvidence, OwnEvidence
from dualvad_ray.config.rules import object_named
from dualvad_ray.config.schema import MAPPINGS, MAX_INCIDENTS, Incident, Request, Settings
from dualvad_ray.config.yaml_files import parse_yaml, unset_if_null
from dualvad_ray.errors import SettingsError, validation_message

log = logging.getLogger(__name__)

PRESETS = ("cpu", "gpu", "paper", "fast", "recorder", "scan")
INCLUDED = {"scan": ("recorder",)}  # the presets that a preset starts from
BUILT_IN_LIST = files(__package__) / "incidents.yaml"
FEW_CALM_SCENES = 10
HARDWARE_PRESETS = ("cpu", "gpu")
# On a CPU, the small model's answers take longer than all the screen's work, and find no more incidents.
SCAN_ON_A_GPU = {"allocation.clips_per_minute": 4}
ALL_SETTINGS = "all"
Layer = tuple[str, dict[str, Any]]  # a preset or a file, or "" for single values, and what it names


def local_gpus() -> int:
    """Count this machine's NVIDIA GPUs without importing torch."""
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    present = sum(line.startswith("GPU ") for line in listing.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (
        present
        if visible is None
        else min(present, sum(n.strip() not in ("", "-1") for n in visible.split(",")))
    )


def load_settings(
    *configs: str | os.PathLike[str],
    overrides: Mapping[str, Any] | Iterable[str] = (),
    count_gpus: Callable[[], float] | None = local_gpus,
    look_for: str | Iterable[str] = (),
    reset: str | Iterable[str] = (),
    evidence: OwnEvidence | Iterable[OwnEvidence] = (),
) -> Settings:
    """Apply each config (a preset's name or a YAML file) and then each override to the defaults.

    Overrides are `{"clips.stride": 32}` or `["clips.stride=32"]`. Where nothing names a device,
    `count_gpus` chooses between the `gpu` and `cpu` presets; None leaves the choice out. The phrases in
    `look_for` replace `screen.incidents`, and `evidence` is added to a scan's own.

    A job on an existing run changes only the settings that are named here. `reset` names those, or the
    sections, that go back to their defaults there. "all" stands for every one.
    """
    layers = _layers(configs, overrides)
    if phrases := [look_for] if isinstance(look_for, str) else list(dict.fromkeys(look_for)):
        layers.append(("", {"screen.incidents": phrases}))
    given = GivenEvidence.of(evidence if isinstance(evidence, Iterable) else [evidence])
    if given.by_key:
        layers.append(("", {"screen.evidence": list(given.by_key)}))
    values = with_built_in_list(applied({}, layers))
    settings = validated(values)
    if settings.screens and len(settings.screen.calm) < FEW_CALM_SCENES:
        log.warning(
            "screen.calm replaces the built-in calm scenes, and with so few, ordinary footage raises alarms. "
            "To add to them, edit the copy that `dualvad incidents` prints."
        )
    if count_gpus is not None and not set(HARDWARE_PRESETS) & set(configs):
        if "model.device" in values:
            preset = "gpu" if settings.model.device == "cuda" else "cpu"
        else:
            preset = "gpu" if count_gpus() else "cpu"
            log.info("Using the %s preset: %s GPU was found.", preset, "a" if preset == "gpu" else "no")
        settings = validated(read_config(preset) | values)
    if settings.scans and settings.model.device == "cuda":
        named = applied({}, (layer for layer in layers if layer[0] not in PRESETS))
        on_a_gpu = {key: value for key, value in SCAN_ON_A_GPU.items() if key not in named}
        settings = validated(flatten(settings.model_dump()) | on_a_gpu)
    to_reset = tuple(map(_name_to_reset, [reset] if isinstance(reset, str) else reset))
    settings._request = Request(tuple(layers), to_reset, flatten(settings.model_dump()))
    settings._evidence = given
    return settings


def amended(
    settings: Settings, configs: Iterable[str], overrides: Mapping[str, Any] | Iterable[str]
) -> Settings:
    """Apply configs and then overrides to other settings than the defaults, such as a run's."""
    return validated(applied(flatten(settings.model_dump()), _layers(configs, overrides)))


def applied(values: dict[str, Any], layers: Iterable[Layer]) -> dict[str, Any]:
    """Put each layer's values in, in order."""
    for source, layer in layers:
        _update(values, layer, f" in {source}" if source else "")
    return values


def with_built_in_list(values: dict[str, Any]) -> dict[str, Any]:
    """Where the screen is used and has not been told what to look for, give it the built-in list."""
    return read_config(str(BUILT_IN_LIST)) | values if values.get("segments.scorer") == "screen" else values


def built_in_incidents() -> list[Incident]:
    return list(map(Incident.model_validate, read_config(str(BUILT_IN_LIST))["screen.incidents"]))


def preset_layers(*presets: str) -> list[Layer]:
    return _layers(presets, ())[:-1]


def _layers(
    configs: Iterable[str | os.PathLike[str]], overrides: Mapping[str, Any] | Iterable[str]
) -> list[Layer]:
    layers = []
    for config in (os.fspath(each) for each in configs):
        layers += [(config, read_config(each)) for each in (*INCLUDED.get(config, ()), config)]
    pairs = overrides if isinstance(overrides, Mapping) else dict(map(_parse_override, overrides))
    layers.append(("", last := flatten(pairs)))
    if (base_url := applied({}, layers).get("model.base_url")) is not None:
        last["model.key_check"] = key_check(base_url)
    return layers


def _name_to_reset(written: str) -> str:
    """Return a setting, a section or one key of a mapping in its own spelling, or refuse what is none."""
    key = written.strip().lower()
    if mapping := next((name for name in MAPPINGS if key.startswith(f"{name}.")), None):
        return mapping + written.strip()[len(mapping) :]
    if key != ALL_SETTINGS:
        _update({}, {written: None}, " in --reset")
    return key


def read_config(config: str) -> dict[str, Any]:
    """Read a preset or a YAML file into one mapping with dotted keys."""
    preset = files(__package__) / "presets" / f"{config}.yaml"
    source = preset if config in PRESETS else Path(os.path.expanduser(config))
    try:
        content = parse_yaml(source.read_bytes(), config)
    except OSError as error:
        raise SettingsError(
            f"config {config} is neither a preset ({', '.join(PRESETS)}) nor a readable file: "
            f"{error.strerror}"
        ) from error
    if not content:
        log.warning("%s holds no settings.", config)
    return content


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, value = override.partition("=")
    if not equals:
        raise SettingsError(f"--set takes key=value, not {override!r}")
    if isinstance(defaults().get(key.strip().lower()), tuple):
        return key, [item.strip(" '\"") for item in value.strip("[] ").split(",")]
    return key, unset_if_null(value)


def defaults() -> dict[str, Any]:
    """Return every setting's default by its dotted name."""
    return flatten(Settings().model_dump())


def _update(known: dict[str, Any], values: Mapping[str, Any], where: str) -> None:
    """Put in the values under their settings' own spelling, and refuse a key that is no setting."""
    valid = defaults()
    for written, value in values.items():
        key = written.strip().lower()
        if setting := next((name for name in MAPPINGS if key.startswith(f"{name}.")), None):
            key, value = setting, {written.strip()[len(setting) + 1 :]: value}
        if key in MAPPINGS and isinstance(value, Mapping):  # Each key adds to those given before.
            earlier = known.get(key) or {}
            earlier = earlier if isinstance(earlier, dict) else {"*": earlier}
            # Of the rates that fit a video the last counts, so a key that is named again moves to the end.
            known[key] = {name: own for name, own in earlier.items() if name not in value} | dict(value)
        elif key in valid:
            known[key] = valid[key] if key in MAPPINGS and value is None else value
        elif value is not None or key not in Settings.model_fields:  # An empty section is harmless.
            same_ending = [name for name in valid if name.endswith(f".{key}")]
            if key.startswith("rules."):
                raise SettingsError(
                    f"rules{where} is a list: start each rule with a dash, as in `- name: fire`"
                )
            nearest = same_ending or difflib.get_close_matches(key, valid, n=1, cutoff=0)
            raise SettingsError(f"unknown setting {written!r}{where}; the nearest valid name is {nearest[0]}")


def validated(values: Mapping[str, Any]) -> Settings:
    """Build the settings, or name the first one that is not valid."""
    try:
        return _with_the_rules_phrases(Settings.model_validate(nest(values)))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(
            part for part in problem["loc"] if isinstance(part, str) and part not in ("", "by path")
        )
        if key.startswith(("screen.", "rules")) and (
            places := [at for at in problem["loc"] if isinstance(at, int)]
        ):
            key += f" (entry {places[0] + 1})"
        # An address may hold a password.
        got = (
            ""
            if isinstance(problem["input"], dict)
            or key in ("model.base_url", "teacher.base_url", "screen.incidents", "screen.calm")
            or key.startswith(("watch.sources", "watch.notify", "watch.heartbeat", "rules.notify"))
            else f" (got {problem['input']!r})"
        )
        raise SettingsError(f"{key or 'settings'}: {validation_message(problem)}{got}") from error


def _with_the_rules_phrases(settings: Settings) -> Settings:
    """Add to the list what a rule looks for and the list lacks: a built-in incident, or else a phrase."""
    if not settings.scans:
        return settings
    incidents = [each for each in settings.screen.incidents if not each.is_for_a_rule]
    for phrase in sorted({phrase for rule in settings.rules for phrase in rule.look_for}):
        if not (object_named(phrase) or any(each.is_called(phrase) for each in incidents)):
            found = [each for each in built_in_incidents() if each.is_called(phrase)] or [
                Incident(label=phrase)
            ]
            incidents += [
                new.model_copy(update={"is_for_a_rule": True})
                for new in found
                if not any(each.is_called(new.label) for each in incidents)
            ]
    if len(incidents) > MAX_INCIDENTS:
        raise SettingsError(f"the list and the rules together look for more than {MAX_INCIDENTS} things")
    return settings.replace("screen", incidents=tuple(incidents))


def read_again(settings: Settings) -> Settings:
    """Load settings anew from the same presets, files and overrides. What a file no longer names is reset."""
    layers = settings._request.layers or ()
    sources = [source for source, _ in itertools.groupby(source for source, _ in layers) if source]
    return load_settings(
        *sources,
        overrides=applied({}, (layer for layer in layers if not layer[0])),
        count_gpus=lambda: settings.model.device == "cuda",
        reset=no_longer_named(settings, named_in_files(settings)),
        evidence=settings._evidence.by_key.values(),
    )


def no_longer_named(settings: Settings, named_before: Mapping[str, Iterable[str]]) -> list[str]:
    """Return the keys that have been taken out of the settings' config files."""
    keys = {file: read_config(file).keys() for file in named_in_files(settings)}
    # An empty file is likelier to have been cut off than to be meant.
    before = {key for file in keys if keys[file] for key in named_before.get(file, ())}
    return sorted(before.difference(*keys.values()))


def named_in_files(settings: Settings) -> dict[str, list[str]]:
    """Return the keys that each config file had when the settings were loaded, by its full path."""
    return {
        os.path.abspath(os.path.expanduser(source)): list(values)
        for source, values in settings._request.layers or ()
        if source and source not in PRESETS
    }


def with_more_reset(settings: Settings, names: Iterable[str]) -> Settings:
    """Return settings that also put these back to their defaults in an existing run."""
    other, request = settings.model_copy(), settings._request
    other._request = dataclasses.replace(request, reset=(*request.reset, *map(_name_to_reset, names)))
    return other


def in_full(settings: Settings) -> Settings:
    """Return settings that replace all of an existing run's, and not only those that were named."""
    return Settings.model_validate(dict(settings))
