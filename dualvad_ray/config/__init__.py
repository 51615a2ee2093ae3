"""Settings: what they are (`schema`) and where their values come from (`loading`)."""

from dualvad_ray.config.loading import check_unchanged, flatten, load_settings, local_gpus
from dualvad_ray.config.schema import Settings

__all__ = ["Settings", "check_unchanged", "flatten", "load_settings", "local_gpus"]
