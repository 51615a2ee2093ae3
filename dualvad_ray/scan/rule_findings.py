"""A scan's findings as one rule sees them: only what it looks for, and only in its zone."""

from functools import cached_property
from typing import Any

import numpy as np

from dualvad_ray.config.fields import Mask
from dualvad_ray.config.rules import OBJECTS, Rule, object_named
from dualvad_ray.scan.findings import NO_REGION, UNWANTED_POINTS, Findings, score_of
from dualvad_ray.scan.naming import describe_peak
from dualvad_ray.scan.regions import part_of
from dualvad_ray.video.footage import covered_by

ZONE_SIZE = (160, 160)
WHOLE_PICTURE_SHARE = 0.95  # The whole picture counts for a zone that covers this much of it.


class RuleFindings:
    """A *kind* is a family of incidents, an incident without a family, or an object."""

    def __init__(self, findings: Findings, rule: Rule) -> None:
        incidents = findings.settings.screen.incidents
        is_wanted = np.array(
            [
                any(map(each.is_called, rule.look_for)) if rule.look_for else not each.is_for_a_rule
                for each in incidents
            ]
        )
        is_inside = _views_in(rule.zone, findings)[..., None]
        self.findings = (
            findings if is_wanted.all() and not rule.zone else findings.narrowed(is_inside & is_wanted)
        )
        families = np.array([each.family or each.label for each in incidents])
        self._families = [is_wanted & (families == name) for name in dict.fromkeys(families[is_wanted])]
        # An object is called what the rule calls it.
        self._objects = {name: phrase for phrase in reversed(rule.look_for) if (name := object_named(phrase))}
        places = [list(OBJECTS).index(name) for name in self._objects]
        self._object_points = np.where(is_inside, findings.objects[..., places], UNWANTED_POINTS)

    @cached_property
    def points(self) -> np.ndarray:
        """The (steps, kinds) points."""
        families = [self.findings.likeness[:, members].max(axis=1) for members in self._families]
        return np.column_stack([*families, *self._object_points.max(axis=1).T]).astype(float)

    def highest_points(self, of_objects: bool) -> np.ndarray:
        """Return each step's points for the object, or else for the incident, that fits it best."""
        own = np.split(self.points, [len(self._families)], axis=1)[of_objects]
        return own.max(axis=1, initial=UNWANTED_POINTS)

    @cached_property
    def scores(self) -> np.ndarray:
        return score_of(self.points)

    def describe(self, step: int, kind: int | None = None) -> dict[str, Any]:
        """Return the label, the reason and the region of a peak, by default of whatever fits it best."""
        if (place := self._object_at(step, kind)) < 0:
            return describe_peak(
                self.findings if kind is None else self.findings.narrowed(self._families[kind]), step
            )
        name, phrase = list(self._objects.items())[place]
        region = self.findings.box_at(step, int(self._object_points[step, :, place].argmax()))
        return {"label": phrase, "reason": f"What moves in the region looks like a {name}.", "region": region}

    def steps_to_its_picture(self, step: int, kind: int | None) -> int:
        """A region stands for several steps, but a passing object may lie in it only in the one seen."""
        if (place := self._object_at(step, kind)) < 0:
            return 0
        findings = self.findings
        region = findings.regions[step, self._object_points[step, :, place].argmax()]
        if region == NO_REGION or (rank := findings.screening["region_rank"][region]) < 0:
            return 0
        last = int(findings.frames.searchsorted(findings.screening["region_frames"][region, 1]))
        return last - int(rank > 0) - step

    def _object_at(self, step: int, kind: int | None) -> int:
        """Return a kind's place among the objects, which is negative for an incident."""
        return int(self.points[step].argmax() if kind is None else kind) - len(self._families)


def _views_in(zone: tuple[Mask, ...], findings: Findings) -> np.ndarray:
    """Say for each step and view whether it lies in a zone: with its middle, or with half of its area."""
    if not zone:
        return np.ones(findings.regions.shape, bool)
    covered = covered_by(zone, ZONE_SIZE)[..., 0]
    parts = (part_of(covered, box) for box in findings.screening["region_box"])
    inside = [part.mean() >= 0.5 or part[len(part) // 2, part.shape[1] // 2] for part in parts]
    return findings.in_views(np.array(inside, bool), covered.mean() >= WHOLE_PICTURE_SHARE)
