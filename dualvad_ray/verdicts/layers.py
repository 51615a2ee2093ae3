"""Lay the changes on one line of time, so that what is said of one event leaves another in its span alone.

Events overlap when two rules fire at once, or when a second incident begins during an alarm.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.verdicts.log import FALSE_ALARM, REAL, Change, Remarks
from dualvad_ray.verdicts.overlay import Overlay

FIELDS = tuple(Remarks.model_fields)
# All cameras and videos lie on one line, each on this many milliseconds of its own: 1970 to 2109.
TRACK_LENGTH = 1 << 42


class Place(NamedTuple):
    """Where a change lies: on a camera's track in Unix time, or on a video's in its own seconds."""

    track: str
    start: float
    end: float


def subjects_of(events: pa.Table) -> pa.ChunkedArray:
    """Return what tells each event from others at the same time: its rule and its label."""
    return pc.binary_join_element_wise(events["rule"].fill_null(""), events["label"].fill_null(""), ": ")


class Layers:
    """Each layer has an overlay for each field."""

    def __init__(self, changes: Sequence[tuple[Change, Place]]) -> None:
        numbers = {track: at for at, track in enumerate(dict.fromkeys(place.track for _, place in changes))}
        self.tracks, self.latest = list(numbers), _new_layer()  # All changes count for this layer.
        subjects_on = defaultdict[int, set[str]](set)
        for change, place in changes:
            subjects_on[numbers[place.track]].update(filter(None, [change.about, *(change.beside or ())]))
        # A subject has a layer of its own on each track where it has met another.
        self.own = {(track, subject): _new_layer() for track, own in subjects_on.items() for subject in own}
        for change, place in changes:
            track = numbers[place.track]
            start, end = (TRACK_LENGTH * track + max(round(1000 * seconds), 0) for seconds in place[1:])
            others = (self.own[track, each] for each in subjects_on[track].difference(change.beside or ()))
            for layer in (self.latest, *others):
                for field, overlay in layer.items():
                    if (value := getattr(change, field)) is not None:
                        overlay.lay(start, max(end, start + 1), value)

    @cached_property
    def footage(self) -> Overlay:
        """The verdicts on the footage itself, which is real wherever anything in it is."""
        if not self.own:
            return self.latest["verdict"]
        overlays, merged = [layer["verdict"] for layer in (self.latest, *self.own.values())], Overlay()
        pieces = {
            piece for each in overlays for piece in zip(each.starts, each.ends, each.values, strict=True)
        }
        for verdict in (FALSE_ALARM, REAL):  # The longest go last, so that they stay whole.
            for piece in sorted((p for p in pieces if p[2] == verdict), key=lambda p: (p[1] - p[0], p[0])):
                merged.lay(*piece)
        return merged


def _new_layer() -> dict[str, Overlay]:
    return {field: Overlay() for field in (*FIELDS, "label")}
