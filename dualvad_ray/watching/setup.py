"""The settings of a running `watch`, which follow the edits to its config files and new alarm levels."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import TextIO

from dualvad_ray.config import Settings
from dualvad_ray.config.loading import (
    in_full,
    named_in_files,
    no_longer_named,
    read_again,
    read_config,
    with_more_reset,
)
from dualvad_ray.config.stored import changed_settings, stored_form
from dualvad_ray.errors import InputError, SettingsError
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.runs.camera_settings import read_differently, refuse_misleading_keys
from dualvad_ray.runs.settings_check import identities_for, settings_for, stale_stages
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.new_levels import NEW_LEVELS, NewLevels
from dualvad_ray.video.fingerprint import size_and_date
from dualvad_ray.watching.receivers import printing_to
from dualvad_ray.watching.site import Site, check_named_receivers, site_of

LOOK_SECONDS = 1.0  # A file must stay the same from one look to the next, as an editor may be writing it.
NAMED_IN_FILES = "config_keys.json"
FOR_THE_JOB_ALONE = ("rules", "events.", "timeline.")  # No worker uses these.


class Restart(IntEnum):
    """How much of a `watch` an edit starts anew. Only the last interrupts the recording."""

    NOTHING, LOOP, WORKERS, SESSION = range(4)


class Setup:
    """Holds the site and the pipeline that were last found good."""

    def __init__(
        self,
        out: Location,
        asked: Settings,
        make_pipeline: Callable[[Settings], Pipeline],
        sources: Iterable[Where],
        notify: Sequence[str],
        lines: TextIO,
        url: str | None = None,
    ) -> None:
        self._named_before: dict[str, list[str]] = {}
        with contextlib.suppress(FileNotFoundError, InputError):
            self._named_before = (out / NAMED_IN_FILES).read_json()
        asked = with_more_reset(asked, no_longer_named(asked, self._named_before))
        self.out, self._asked, self._make_pipeline = out, asked, make_pipeline
        self._given, self._lines = (list(sources), notify, url), lines
        self._taken = self._seen = self._stamps()
        self._next_look, self._new_levels = 0.0, NewLevels(out)
        self.unused_edit: str | None = None  # why the files, as they are now, are not in force
        self.pipeline = self._pipeline_for(asked)
        self.site = self._site_of(asked, self.pipeline)

    def take_edit(self) -> Restart:
        """Take the files as they are now, if they have changed. A bad edit raises once, and that is all."""
        if time.monotonic() < self._next_look:
            return Restart.NOTHING
        before, self._seen, self._next_look = self._seen, self._stamps(), time.monotonic() + LOOK_SECONDS
        if self._seen != before or self._seen == self._taken:
            return Restart.NOTHING
        self._taken = self._seen
        if empty := [file for file in named_in_files(self._asked) if not read_config(file)]:
            raise SettingsError(f"{empty[0]} is empty")
        asked, new_levels = read_again(self._asked), NewLevels(self.out)
        pipeline, old = self._pipeline_for(asked), self.pipeline.settings
        catalog = Catalog(self.out, pipeline.settings)
        read_differently(catalog, pipeline.settings)  # These three refuse what the run cannot take.
        refuse_misleading_keys(catalog.cameras, pipeline.settings)
        stale_stages(catalog, pipeline, identities_for(catalog, pipeline.settings))
        changed = changed_settings(stored_form(old), new := pipeline.settings)
        addresses = [
            (each.watch.sources, each.watch.notify, each.watch.heartbeat) for each in (self._asked, asked)
        ]
        if addresses[0] != addresses[1] or new.watch != old.watch or _paths_of(new) != _paths_of(old):
            self.site, restart = self._site_of(asked, pipeline), Restart.SESSION
        elif any(not key.startswith(FOR_THE_JOB_ALONE) for key in changed):
            restart = Restart.WORKERS
        else:
            restart = Restart.LOOP if changed else Restart.NOTHING
        self._asked, self.pipeline, self._new_levels = asked, pipeline, new_levels
        self.unused_edit = None
        return restart

    def note_as_taken(self) -> None:
        """Call it once the run has these settings. The next job then knows what has been taken out."""
        self._new_levels.forget()
        (self.out / NAMED_IN_FILES).write_json(self._named_before | named_in_files(self._asked))

    def _stamps(self) -> list[tuple[int, int] | None]:
        files = map(Location.of, named_in_files(self._asked))
        return [size_and_date(file) for file in (*files, self.out / NEW_LEVELS)]

    def _site_of(self, asked: Settings, pipeline: Pipeline) -> Site:
        """The run may remember the app's address."""
        site = site_of(asked.replace("watch", url=pipeline.settings.watch.url), *self._given)
        return site._replace(receivers=[printing_to(self._lines), *site.receivers])

    def _pipeline_for(self, asked: Settings) -> Pipeline:
        settings = settings_for(self.out, asked)
        if not (settings.scans and settings.raises_alarms):
            raise SettingsError(
                "watch needs the scan preset, and an events.threshold above 0 to raise alerts at"
            )
        check_named_receivers(settings)
        for_workers = in_full(settings.without_secrets())  # What was asked for holds the addresses too.
        for_workers._evidence = settings._evidence
        return self._make_pipeline(for_workers)


def _paths_of(settings: Settings) -> tuple[str | None, str | None]:
    """Return the settings by which files get their cameras and times."""
    return settings.cameras.pattern, settings.cameras.timezone
