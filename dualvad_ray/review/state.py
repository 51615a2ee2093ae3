"""What the app knows of its run, which a job or another tab may change at any time."""

import threading
import time
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.config import Settings
from dualvad_ray.searching.search import PhraseEmbedder, Searcher
from dualvad_ray.storage import short_hash
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.run_manifest import published_shards
from dualvad_ray.verdicts.log import FALSE_ALARM, REAL, VerdictLog
from dualvad_ray.verdicts.marked_events import with_marked_events
from dualvad_ray.verdicts.verdicts import Verdicts
from dualvad_ray.vlm.weights import for_this_machine, identify_again, pinned_to, with_absolute_paths

READING_SHARE = 0.1  # A large run that keeps changing is read again only so much of the time.


def _with_shown_label(moments: pa.Table) -> pa.Table:
    return moments.append_column("shown_label", pc.coalesce(moments["corrected_label"], moments["label"]))


class Published:
    """One published state of the run, with the verdicts as they are now."""

    def __init__(self, run: Run, log: VerdictLog, phrases: PhraseEmbedder) -> None:
        self.run, self.files, self._phrases = run, RunFiles(run), phrases
        self.shards = run.info.get("shards")  # `run` may move on by itself, and the rest would not.
        self.verdicts, self._lock = Verdicts(self.files, log), threading.Lock()
        self._judged: tuple[list[str], pa.Table] | None = None

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.run, self._phrases)

    @property
    def events(self) -> pa.Table:
        """All events with their verdicts. `shown_label` is the corrected label, or else the model's."""
        with self._lock:
            changes = list(self.verdicts.log.changes)
            if self._judged is None or self._judged[0] != changes:
                self._judged = changes, self.listed(self.run.events)
            return self._judged[1]

    def listed(self, found: pa.Table) -> pa.Table:
        """Return some of the run's events as the list has them, with what else is marked real."""
        return _with_shown_label(with_marked_events(self.verdicts, found))

    def with_verdicts(self, moments: pa.Table) -> pa.Table:
        return _with_shown_label(self.verdicts.on(moments))

    def summary(self) -> dict[str, Any]:
        """Return what the page shows around its list. It loads that again when `version` changes."""
        events, run = self.events, self.run
        counts = {row["values"]: row["counts"] for row in events["verdict"].value_counts().to_pylist()}
        labels = sorted(events["shown_label"].drop_null().unique().to_pylist(), key=str.casefold)
        return {
            "version": short_hash(run.info.get("shards"), *self.verdicts.log.changes),
            "verdicts_version": short_hash(*self.verdicts.log.changes),
            "events": len(events),
            "unreviewed": counts.get(None, 0),
            "real": counts.get(REAL, 0),
            "false_alarms": counts.get(FALSE_ALARM, 0),
            "cameras": self.files.cameras,
            "labels": labels,
            "known_labels": sorted({*labels, *run.settings.labels}),
            "has_times": run.videos["start_time"].null_count < len(run.videos),
            "unfinished": "" if run.info["finished"] else str(run.coverage),
        }


class Review:
    """Follows a run, and holds the models once someone has needed them."""

    def __init__(self, run: Run, settings: Settings) -> None:
        """`settings` are the run's, with whatever the user has changed for asking and for access."""
        self.settings, self.log, self._phrases = settings, VerdictLog(run.folder), PhraseEmbedder(run)
        self.published = Published(run, self.log, self._phrases)
        self._reading, self._loading, self._next_look = threading.Lock(), threading.Lock(), 0.0
        self._prober: Any = None

    def catch_up(self, at_once: bool = False) -> Published:
        """Move on to the newest state. Other requests go on with the old one until that is read."""
        with self._reading:
            if (started := time.monotonic()) >= self._next_look or at_once:
                self.log.refresh()
                run = self.published.run
                if published_shards(run.folder) != self.published.shards:
                    newer = Published(Run(run.folder), self.log, self._phrases)
                    newer.summary()
                    self.published = newer
                self._next_look = started + (time.monotonic() - started) / READING_SHARE
        return self.published

    def prober(self) -> Any:
        """Return the vision-language model, which takes some seconds to load the first time."""
        with self._loading:
            if self._prober is None:
                from dualvad_ray.vlm.prober import ClipProber

                run, settings = self.published.run, for_this_machine(with_absolute_paths(self.settings))
                identities = identify_again(settings, run.settings, run.info.get("identities", {}))
                self._prober = ClipProber(pinned_to(settings, identities))
            return self._prober
