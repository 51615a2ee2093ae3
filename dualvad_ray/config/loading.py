"""Merge defaults, presets, YAML files and single overrides into one `Settings`."""

import difflib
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
from dualvad_ray.config.schema import MAPPINGS, Settings
from dualvad_ray.config.yaml_files import parse_yaml, unset_if_null
from dualvad_ray.errors import SettingsError, validation_message

log = logging.getLogger(__name__)

PRESETS = ("cpu", "gpu", "paper", "fast", "recorder", "scan")
INCLUDED = {"scan": ("recorder",)}  # the presets that a preset starts from
BUILT_IN_LIST = files(__package__) / "incidents.yaml"
FEW_CALM_SCENES = 10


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
) -> Settings:
    """Apply each config (a preset's name or a YAML file) and then each override to the defaults.

    Overrides are `{"clips.stride": 32}` or `["clips.stride=32"]`. Where nothing names a device,
    `count_gpus` chooses between the `gpu` and `cpu` presets; None leaves the choice out. The phrases in
    `look_for` replace `screen.incidents`.
    """
    values = _applied({}, configs, overrides)
    if phrases := [look_for] if isinstance(look_for, str) else list(dict.fromkeys(look_for)):
        values["screen.incidents"] = phrases
    if values.get("segments.scorer") == "screen":
        values = read_config(str(BUILT_IN_LIST)) | values
    settings = _validate(values)
    if settings.screens and len(settings.screen.calm) < FEW_CALM_SCENES:
        log.warning(
            "screen.calm replaces the built-in calm scenes, and with so few, ordinary footage raises alarms. "
            "To add to them, edit the copy that `dualvad incidents` prints."
        )
    if count_gpus is None or {"cpu", "gpu"} & set(configs):
        return settings
    if "model.device" in values:
        preset = "gpu" if settings.model.device == "cuda" else "cpu"
    else:
        preset = "gpu" if count_gpus() else "cpu"
        log.info("Using the %s preset: %s GPU was found.", preset, "a" if preset == "gpu" else "no")
    return _validate(read_config(preset) | values)


def amended(settings: Settings, configs: Iterable[str], overrides: Iterable[str]) -> Settings:
    """Apply configs and then overrides to other settings than the defaults, such as a run's."""
    return _validate(_applied(flatten(settings.model_dump()), configs, overrides))


def _applied(
    values: dict[str, Any],
    configs: Iterable[str | os.PathLike[str]],
    overrides: Mapping[str, Any] | Iterable[str],
) -> dict[str, Any]:
    for config in (os.fspath(each) for each in configs):
        for each in (*INCLUDED.get(config, ()), config):
            _update(values, read_config(each), f" in {each}")
    pairs = overrides if isinstance(overrides, Mapping) else dict(map(_parse_override, overrides))
    _update(values, flatten(pairs), "")
    return values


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
            known[key] = (earlier if isinstance(earlier, dict) else {"*": earlier}) | dict(value)
        elif key in valid:
            known[key] = valid[key] if key in MAPPINGS and value is None else value
        elif value is not None or key not in Settings.model_fields:  # An empty section is harmless.
            same_ending = [name for name in valid if name.endswith(f".{key}")]
            nearest = same_ending or difflib.get_close_matches(key, valid, n=1, cutoff=0)
            raise SettingsError(f"unknown setting {written!r}{where}; the nearest valid name is {nearest[0]}")


def _validate(values: Mapping[str, Any]) -> Settings:
    """Build the settings, or name the first one that is not valid."""
    try:
        return Settings.model_validate(nest(values))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(
            part for part in problem["loc"] if isinstance(part, str) and part not in ("", "by path")
        )
        if key.startswith("screen.") and (places := [at for at in problem["loc"] if isinstance(at, int)]):
            key += f" (entry {places[0] + 1})"
        # An address may hold a password.
        got = (
            ""
            if isinstance(problem["input"], dict)
            or key in ("teacher.base_url", "screen.incidents", "screen.calm")
            else f" (got {problem['input']!r})"
        )
        raise SettingsError(f"{key or 'settings'}: {validation_message(problem)}{got}") from error
