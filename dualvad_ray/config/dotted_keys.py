"""Settings as nested mappings, and as one mapping with keys such as `clips.stride`."""

import os
from collections.abc import Mapping
from typing import Any

from dualvad_ray.config.schema import MAPPINGS


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested mappings into one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" not in MAPPINGS:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn one mapping with dotted keys into nested mappings."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        target = nested
        for section in sections:
            target = target.setdefault(section, {})
        target[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return nested
