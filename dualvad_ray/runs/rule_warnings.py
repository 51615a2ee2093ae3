"""Warn of a site's rules that do not fit the cameras of a run."""

import logging

from dualvad_ray.cameras.reading import fits
from dualvad_ray.config import Settings
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.wording import some

log = logging.getLogger(__name__)


def check_rules(catalog: Catalog, settings: Settings) -> None:
    """Warn of each camera in a rule that the run does not have, and of each camera that no rule covers."""
    if not (settings.rules and settings.scans):
        return
    cameras, covered = catalog.cameras, set[str]()
    for rule in settings.rules:
        for key in rule.cameras:
            named = cameras.ending_in(key) | {name for name in cameras.by_path.values() if name == key}
            videos = () if named else catalog.current().values()
            fitting = {
                cameras.of(v.uri, v.stream) or "" for v in videos if fits(key, v.uri, settings, v.stream)
            }
            if not (named or fitting):
                known = some(set(cameras.by_path.values()), 20) or "no footage from any camera"
                log.warning(
                    "The rule %s fits no camera called %s. So far the run has %s.", rule.name, key, known
                )
            covered |= named | fitting
    if all(rule.cameras for rule in settings.rules) and (left := set(cameras.by_path.values()) - covered):
        log.warning("No rule covers these cameras, so nothing is looked for on them: %s.", some(left, 20))
    if not settings.cameras.timezone and any(rule.hours for rule in settings.rules):
        log.warning("Without cameras.timezone, the rules' hours are in UTC, or in the time that paths give.")
