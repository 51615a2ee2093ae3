"""Which events other settings would add to a scan's stored footage, and which they would remove."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.config import Settings
from dualvad_ray.errors import InputError
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.runs.camera_settings import read_differently
from dualvad_ray.runs.narrowing import Narrowing
from dualvad_ray.runs.replay import Replay
from dualvad_ray.runs.rule_warnings import check_rules
from dualvad_ray.runs.settings_check import report_changes, stale_stages
from dualvad_ray.scan.camera_heads import Heads
from dualvad_ray.scoring.events import with_events
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.storage import Location
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.run import Run
from dualvad_ray.store.tables import SCHEMAS, Event


@dataclass(frozen=True)
class Preview:
    """Events in order of time, each with any verdict that lies on its footage."""

    added: list[Event]
    removed: list[Event]
    kept: list[Event]


def preview(folder: Location, settings: Settings, narrowing: Narrowing = Narrowing()) -> Preview:
    """Compare a run's events with those that `settings` would give. A job may hold the run meanwhile."""
    if not ((run := Run(folder)).settings.scans and settings.raises_alarms):
        raise InputError("--preview needs a run that `scan` or `watch` has made, and an alarm level above 0")
    catalog = Catalog(folder, settings)
    if stale_stages(catalog, pipeline_for(settings)) or read_differently(catalog, settings):
        raise InputError(
            "--preview works from what is stored, and these settings need the videos to be scanned again, "
            "as another mask does. A rule's zone does not"
        )
    report_changes(catalog, settings, "would change")
    check_rules(catalog, settings)
    return compared(Selection.of(run, narrowing.cameras, narrowing.since, narrowing.until), settings)


def compared(selection: Selection, settings: Settings, heads: Heads | None = None) -> Preview:
    """Compare some footage's events with those of other settings or heads, which need no new embeddings."""
    run, found, replayed = selection.run, list[Event](), set[str]()
    videos = {
        *selection.videos["video"].to_pylist(),
        *selection.verdicts.videos_under(selection.events_as_found()),
    }
    (whole := copy.copy(selection)).videos = run.videos.filter(
        pc.field("video").isin(pa.array(videos, pa.string()))
    )
    for recording in Replay(whole, settings, heads).recordings():
        replayed.update(file.video for file in recording)
        found += (event for file in with_events(recording) for event in file.event_rows(file.video))
    after = selection.among(selection.verdicts.on(pa.Table.from_pylist(found, SCHEMAS["events"]))).to_pylist()
    before = [
        e for e in selection.verdicts.on(selection.events_as_found()).to_pylist() if e["video"] in replayed
    ]
    families = {
        each.label: each.family for each in (*run.settings.screen.incidents, *settings.screen.incidents)
    }
    added, kept = _without_and_with_a_twin(after, before, families)
    return Preview(added, _without_and_with_a_twin(before, after, families)[0], kept)


def _without_and_with_a_twin(
    events: Sequence[Event], others: Iterable[Event], families: dict[str, str | None]
) -> tuple[list[Event], list[Event]]:
    """Twins overlap on one camera, and are of one family. Under two different rules they are two events."""
    by_track = defaultdict(list)
    for other in others:
        by_track[_place_of(other)[0], families.get(other["label"]) or other["label"]].append(other)
    split: tuple[list[Event], list[Event]] = [], []
    for event in sorted(events, key=lambda event: (_place_of(event)[1], _place_of(event)[0])):
        track, start, end = _place_of(event)
        alike = by_track[track, families.get(event["label"]) or event["label"]]
        spans = (_place_of(o)[1:] for o in alike if len({o["rule"], event["rule"]} - {None}) < 2)
        split[any(first < end and start < last for first, last in spans)].append(event)
    return split


def _place_of(event: Event) -> tuple[str, float, float]:
    if event["camera"] and event["start_time"]:
        return event["camera"], event["start_time"].timestamp(), event["end_time"].timestamp()
    return event["video"], event["start"], event["end"]
