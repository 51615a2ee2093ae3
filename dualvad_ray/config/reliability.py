"""Say when scores rest on a model that is known to be too small for them."""

import logging

from dualvad_ray.config.schema import Settings

log = logging.getLogger(__name__)

SMALL_MODELS = ("smolvlm2-256m", "smolvlm2-500m")
UNRELIABLE = (
    "The small model's severity scores are unreliable: within a video, they find an incident no better "
    "than chance. Use `dualvad scan`, or the scan preset, to find incidents."
)


def rests_on_small_model(settings: Settings) -> bool:
    """Say whether the scores are an untuned small model's ratings of severity, and nothing else."""
    is_small = any(name in settings.model.name.lower() for name in SMALL_MODELS)
    return is_small and not settings.model.adapter and not settings.scans


def warn_of_small_model(settings: Settings) -> None:
    if rests_on_small_model(settings):
        log.warning(UNRELIABLE)
