"""Keep an event's id when its video is published again: after it grew, or under other settings."""

import json
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np

from dualvad_ray.storage import Location
from dualvad_ray.store.growth import has_grown, opening_of
from dualvad_ray.store.tables import TAMPERING_LABELS, Event, event_id
from dualvad_ray.timeline.events import PEAK_REACH_SECONDS

KEPT = ("id", "start", "end", "peak_score", "open", "label", "rule")  # all that passing on an id needs


class EarlierEvents(NamedTuple):
    """The events that were published for a video, and which footage they were found in."""

    key: str  # empty if that is not known
    span: float
    read: Callable[[], list[Event]]

    def still_apply_to(self, key: str, span: float, run: Location) -> bool:
        """Say whether a video's work, under this key, is of the same footage or has only grown."""
        if self.key in ("", key):
            return True
        return has_grown(self.span, opening_of(run, self.key), span, opening_of(run, key))

    def to_json(self) -> str:
        events = [{name: event[name] for name in KEPT} for event in self.read()]
        return json.dumps([self.key, self.span, events])

    @classmethod
    def from_json(cls, stored: str) -> "EarlierEvents":
        key, span, events = json.loads(stored)
        return cls(key, span, lambda: events)


def inherit_ids(events: Sequence[Event], earlier: Sequence[Event], labels: Container[str | None]) -> None:
    """Pass each earlier event's id to the event that it overlaps most, or to one of its label among several.

    `events` are one recording's. The highest of the earlier ones chooses first. An open event that overlaps
    none was the foot of a higher peak, so it passes its id to the event that soon follows. An event whose
    label is no longer among `labels` was a finding of another list, and passes on nothing.
    """
    starts, ends = (np.array([event[side] for event in events]) for side in ("start", "end"))
    is_tampering = np.array([event.get("label") in TAMPERING_LABELS for event in events], bool)
    all_rules, heirs = {event.get("rule") for event in events}, dict[int, str]()
    for old in sorted(earlier, key=lambda event: -event["peak_score"]):
        reach = old["end"] + (PEAK_REACH_SECONDS if old["open"] else 0)
        is_alike = (is_tampering == (old.get("label") in TAMPERING_LABELS)) & (ends > old["start"])
        near = np.flatnonzero(is_alike & (starts < reach)).tolist()
        # For an event that starts later, this is minus the gap.
        overlap = {at: min(ends[at], old["end"]) - max(starts[at], old["start"]) for at in near}
        fit = {
            at: (overlap[at] > 0 and events[at].get("label") == old.get("label"), overlap[at]) for at in near
        }
        # Of a rule that still has events here, an event does not pass to another.
        rules = {old.get("rule")} & all_rules or all_rules
        free = [at for at in near if at not in heirs and events[at].get("rule") in rules]
        if old.get("label") in labels and free:
            heirs[max(free, key=fit.__getitem__)] = old["id"]
    used = {old["id"] for old in earlier}
    for at, event in enumerate(events):
        while at not in heirs and event["id"] in used:  # The event that first had this id has since moved.
            event["id"] = event_id(event["id"], "", event["start"])
        event["id"] = heirs.get(at, event["id"])
