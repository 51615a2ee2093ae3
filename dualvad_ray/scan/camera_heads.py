"""The heads that a run has learnt from its verdicts, one for each camera, in `RUN/heads.json`.

They are applied when rows are published. So a new one needs no model and no video, and any job takes it up.
"""

import logging
from typing import Literal

from pydantic import BaseModel, ValidationError

from dualvad_ray.cameras.names import CameraNames
from dualvad_ray.cameras.rules import names_video
from dualvad_ray.config import Settings
from dualvad_ray.config.versions import scoring_version
from dualvad_ray.scan.head import CameraHead
from dualvad_ray.scan.prompt_cache import prompts_hash
from dualvad_ray.storage import Location
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

HEADS = "heads.json"
Heads = dict[str, CameraHead]  # by camera. Videos without one share the head that has no name.


class _Stored(BaseModel):
    """The content of the file."""

    format_version: Literal[1] = 1
    looked_for: str  # What is a false alarm for one list may be just what another looks for.
    scoring_version: int = 1  # A head corrects the points of one scoring.
    phrases: list[str] = []  # that the rules added to that list
    heads: Heads


def write_heads(run: Location, settings: Settings, heads: Heads) -> None:
    (run / HEADS).write(
        _Stored(
            looked_for=_hash_of_the_list(settings),
            phrases=_phrases(settings),
            scoring_version=scoring_version(settings),
            heads=heads,
        )
        .model_dump_json()
        .encode()
    )


def read_heads(run: Location, settings: Settings, cameras: CameraNames) -> Heads:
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
    if stored.looked_for != _hash_of_the_list(settings):
        log.warning("What was learnt from verdicts holds for another list: run `dualvad learn` again.")
        return {}
    new = [
        each for each in settings.screen.incidents if each.is_for_a_rule and each.label not in stored.phrases
    ]
    rules = [
        rule for rule in settings.rules if any(each.is_called(name) for each in new for name in rule.look_for)
    ]
    keys = [key for rule in rules for key in rule.cameras]
    named = {
        name
        for path, name in cameras.by_path.items()
        for key in keys
        if names_video(key, settings, name, path)
    }
    if lapsed := stored.heads.keys() & (named if all(rule.cameras for rule in rules) else stored.heads):
        log.warning("A rule looks for something new on %s: run `dualvad learn` again.", some(lapsed))
    return {camera: head for camera, head in stored.heads.items() if camera not in lapsed}


def _phrases(settings: Settings) -> list[str]:
    return [each.label for each in settings.screen.incidents if each.is_for_a_rule]


def _hash_of_the_list(settings: Settings) -> str:
    own = tuple(each for each in settings.screen.incidents if not each.is_for_a_rule)
    return prompts_hash(settings.replace("screen", incidents=own))
