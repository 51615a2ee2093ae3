"""Settings: what they are (`schema`), where values come from (`loading`), and old ones (`stored`)."""

from dualvad_ray.config.dotted_keys import flatten
from dualvad_ray.config.loading import load_settings, local_gpus
from dualvad_ray.config.schema import Settings

__all__ = ["Settings", "flatten", "load_settings", "local_gpus"]
