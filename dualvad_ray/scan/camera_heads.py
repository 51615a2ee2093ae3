"""The heads that a run has learnt from its verdicts, one for each camera, in `RUN/heads.json`.

They are applied when rows are published. So a new one needs no model and no video, and any job takes it up.
"""

import logging
from typing import Literal

from pydantic import BaseModel, ValidationError

from dualvad_ray.config import Settings
from dualvad_ray.config.versions import scoring_version
from dualvad_ray.scan.head import CameraHead
from dualvad_ray.scan.prompt_cache import prompts_hash
from dualvad_ray.storage import Location

log = logging.getLogger(__name__)

HEADS = "heads.json"
Heads = dict[str, CameraHead]  # by camera. Videos without one share the head that has no name.


class _Stored(BaseModel):
    """The content of the file."""

    format_version: Literal[1] = 1
    looked_for: str  # What is a false alarm for one list may be just what another looks for.
    scoring_version: int = 1  # A head corrects the points of one scoring.
    heads: Heads


def write_heads(run: Location, settings: Settings, heads: Heads) -> None:
    (run / HEADS).write(
        _Stored(looked_for=prompts_hash(settings), scoring_version=scoring_version(settings), heads=heads)
        .model_dump_json()
        .encode()
    )


def read_heads(run: Location, settings: Settings) -> Heads:
    """Return the heads that hold for these settings."""
    if not (settings.scans and (file := run / HEADS).exists()):
        return {}
    try:
        stored = _Stored.model_validate_json(file.read())
    except ValidationError:
        log.warning("%s is damaged, so it is not used: run `dualvad learn` again.", file)
        return {}
    if stored.scoring_version != scoring_version(settings):  # The job says so, once.
        return {}
    if stored.looked_for != prompts_hash(settings):
        log.warning("What was learnt from verdicts holds for another list: run `dualvad learn` again.")
        return {}
    return stored.heads
