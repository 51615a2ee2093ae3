"""Follow a camera's outlook, and tell when its lens is covered, its signal is lost or it is turned away."""

from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from dualvad_ray.scan.baseline import Baseline
from dualvad_ray.scan.outlook import Change, Outlook
from dualvad_ray.store.tables import SHOWS_NOTHING, TURNED_AWAY
from dualvad_ray.timeline.events import runs
from dualvad_ray.video.stillness import THUMBNAIL_SIZE

NO_FAULT, BLANK, TURNED = 0, 1, 2
FINDINGS = {
    BLANK: (SHOWS_NOTHING, "The picture lost its detail, as when the lens is covered or the signal is lost."),
    TURNED: (TURNED_AWAY, "The camera shows another scene than before, and stays on it."),
}
# A fault must last this long, or the longer time if the picture had no detail before either.
FAULT_SECONDS, FAULT_WITHOUT_A_PAST_SECONDS = 4.0, 30.0
EVENT_SECONDS = 60.0  # An event covers no more of a fault, which may go on for weeks.
# A scene must have been in view this long before its loss counts. Each change of scene multiplies the time,
# so films, dashcams and patrolling cameras soon raise nothing. A day on one scene starts that afresh.
FIRST_SCENE_SECONDS, PATIENCE_GROWTH, DAY_SECONDS = 3.5, 16, 86_400
MOST_SECONDS_BEFORE_BLANK = 60.0
MOVING_SECONDS = 20.0  # A camera that has come to rest on no scene in this time is a moving one.
RENEWING_SECONDS = 10.0  # The known outlook is replaced this often, so that it follows the weather.
DETAIL_SECONDS = 3600.0
DIMMING = 1.3  # It is also replaced when the brightness changes by this factor.
PAUSE = "pause"  # in a baseline: the seconds since the footage that it comes from
NIGHTFALL_SECONDS = 600.0  # Across a longer pause, a picture may have gone dark by itself.


class Faults(NamedTuple):
    """What is wrong with a camera at each step."""

    lost_for: np.ndarray  # the seconds since it last showed its scene, or 0
    kind: np.ndarray  # `BLANK` or `TURNED` once the fault has lasted, and otherwise `NO_FAULT`

    def events(self, times: np.ndarray, step_seconds: float) -> list[tuple[int, int, int]]:
        """Return the first step, the step after the last, and the kind of each fault that begins here."""
        found = []
        for start, stop in runs(self.lost_for > 0).tolist():
            stop = min(stop, int(times.searchsorted(times[start] + EVENT_SECONDS)))
            if self.lost_for[start] < 1.5 * step_seconds and (kind := self.kind[start:stop].max()):
                found.append((start, stop, int(kind)))
        return found

    def blank_steps(self) -> list[tuple[int, int]]:
        """Return the bounds of each run of steps in which the camera shows nothing."""
        return [(a, b) for a, b in runs(self.lost_for > 0).tolist() if (self.kind[a:b] == BLANK).any()]

    @property
    def may_hold_tampering_event(self) -> bool:
        """Whether an event may reach into these steps."""
        return bool(((self.lost_for > 0) & (self.lost_for <= EVENT_SECONDS)).any())


@dataclass
class _Times:
    """What a `SceneTracker` counts, in seconds but for the detail."""

    in_view: float = 0  # of the known scene
    needed: float = FIRST_SCENE_SECONDS  # before its loss counts
    since_renewal: float = 0
    usual_detail: float = 1  # over `DETAIL_SECONDS`
    lost: float = 0
    blank: float = 0
    steady: float = 0  # on another scene


class SceneTracker:
    """Compares each step with the outlook that the camera is known to have. It goes on from a baseline."""

    def __init__(self, before: Baseline) -> None:
        self.known, self.other = _stored_outlook(before, "outlook"), _stored_outlook(before, "other_outlook")
        self.times = _Times(*before.get("outlook_times", ()))
        self._may_be_night = before.get(PAUSE, [0])[0] > NIGHTFALL_SECONDS and not self.times.lost
        self._compared: tuple[Outlook, Outlook, Change] | None = None

    def follow(self, outlooks: list[Outlook], seconds: float) -> Faults:
        """Take the outlook of each step, and its length. Steps that look alike share one object."""
        lost_for, kind = np.zeros(len(outlooks)), np.zeros(len(outlooks), np.int8)
        for at, outlook in enumerate(outlooks):
            kind[at] = self._step(outlook, seconds)
            lost_for[at] = self.times.lost
            if kind[at] == TURNED:
                self._take_new_scene(outlook)
        return Faults(lost_for, kind)

    def baseline(self) -> Baseline:
        named = {"outlook": self.known, "other_outlook": self.other}
        stored = {
            name: [outlook.colour, *(3 * outlook.grey).round().astype(int).ravel().tolist()]
            for name, outlook in named.items()
            if outlook
        }
        return stored | {"outlook_times": list(astuple(self.times))}

    def _step(self, outlook: Outlook, seconds: float) -> int:
        self.known = known = self.known or outlook
        times, change = self.times, self._change(known, outlook)
        if self._may_be_night and change is Change.BLANK and not outlook.is_empty:
            change = Change.LIGHT
        self._may_be_night = False
        if change in (Change.NONE, Change.LIGHT):
            self._go_on(outlook, seconds, is_other_light=not outlook.has_the_light_of(known, DIMMING))
            return NO_FAULT
        is_blank, was_blank = change is Change.BLANK, times.blank >= FAULT_SECONDS
        needed = min(times.needed, MOST_SECONDS_BEFORE_BLANK) if is_blank else times.needed
        if (times.in_view < needed and not outlook.is_empty) or (was_blank and not is_blank):
            self._take_new_scene(outlook)
            return NO_FAULT
        times.lost += seconds
        if is_blank:
            times.blank += seconds
            has_a_past = times.in_view >= needed and known.has_detail
            return BLANK * (times.blank >= (FAULT_SECONDS if has_a_past else FAULT_WITHOUT_A_PAST_SECONDS))
        if self.other and outlook.stands_like(self.other):
            times.steady += seconds
        else:
            self.other, times.steady = outlook, seconds
        if times.steady >= FAULT_SECONDS:
            return TURNED
        if times.lost >= MOVING_SECONDS:
            self._take_new_scene(outlook)
        return NO_FAULT

    def _change(self, known: Outlook, outlook: Outlook) -> Change:
        if not self._compared or self._compared[:2] != (known, outlook):
            self._compared = known, outlook, outlook.change_from(known, self.times.usual_detail)
        return self._compared[2]

    def _go_on(self, outlook: Outlook, seconds: float, is_other_light: bool) -> None:
        in_view, age = self.times.in_view + seconds, self.times.since_renewal + seconds
        if is_other_light or age >= RENEWING_SECONDS:
            self.known, age = outlook, 0
        needed = FIRST_SCENE_SECONDS if in_view >= DAY_SECONDS else self.times.needed
        detail = self.times.usual_detail
        detail += (outlook.detail - detail) * min(seconds / min(in_view, DETAIL_SECONDS), 1)
        self.times, self.other = _Times(in_view, needed, age, detail), None

    def _take_new_scene(self, outlook: Outlook) -> None:
        """After a blank picture, another scene is no sign of a restless camera: night may have fallen."""
        growth = 1 if self.times.blank >= FAULT_SECONDS else PATIENCE_GROWTH
        self.known, self.other = outlook, None
        self.times = _Times(needed=min(growth * self.times.needed, DAY_SECONDS))


def _stored_outlook(baseline: Baseline, name: str) -> Outlook | None:
    if not (stored := baseline.get(name)):
        return None
    return Outlook(np.reshape(stored[1:], THUMBNAIL_SIZE[::-1]) / 3, stored[0])
