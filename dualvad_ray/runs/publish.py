"""Publish the work that a run has stored. Nothing here needs a model."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from functools import partial

from dualvad_ray.config.stored import stored_settings
from dualvad_ray.errors import DamagedFileError, SettingsError
from dualvad_ray.pipeline.failures import FAILURE, failure_of
from dualvad_ray.runs.amount import Amount
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.outcomes import Outcomes
from dualvad_ray.runs.rows import rows_of
from dualvad_ray.runs.settings_check import (
    changes_published_rows,
    looks_for_other_things,
    only_the_rules_look_for_other_things,
    predicts_anew,
)
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.scoring.results import Result
from dualvad_ray.scoring.work import joined_entry
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.lock import claim
from dualvad_ray.store.new_levels import NewLevels, with_new_levels
from dualvad_ray.store.outputs import require_work_folder
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_manifest import MANIFEST
from dualvad_ray.store.writer import VideoRows
from dualvad_ray.video.clips import spread

log = logging.getLogger(__name__)
CHECKED_VIDEOS = 50


def publish_stored_work(run: OpenRun, leaves_outdated: bool = False) -> None:
    """Put in the rows that need no model: of finished videos, and of all after a new smoothing.

    With `leaves_outdated`, the caller sees to the rows that a new head, rule or level has made out of date.
    """
    catalog, settings = run.catalog, run.settings
    if run.has_lost_settings:
        _check_stand_in_settings(run)
    is_left = leaves_outdated and only_the_rules_look_for_other_things(catalog, settings)
    has_new_list = looks_for_other_things(catalog, settings) and not is_left
    if catalog.published and (has_new_list or predicts_anew(catalog, settings)):
        require_work_folder(run.folder)
        run.writer.renew(catalog.published)
    if catalog.published and (
        run.has_lost_settings or changes_published_rows(catalog, settings, leaves_outdated)
    ):
        require_work_folder(run.folder)
        log.info("Rebuilding the tables from the stored work.")
        if _keeps_old_rows(run):
            run.writer.renew(catalog.published)
        else:
            for shard in catalog.shards:
                run.writer.withdraw(shard)
    if (outdated := run.load_heads()) and not leaves_outdated:
        require_work_folder(run.folder)
        run.writer.renew(outdated)
    if catalog.stored and catalog.stored.settings.events != settings.events:
        run.writer.renew_overall_files()
    _add(run, run.writer.take_rebuilds())
    add_finished(run, catalog.pending.values())


def _check_stand_in_settings(run: OpenRun) -> None:
    """Before a run that has lost its settings takes the job's, see whether its work was made with those."""
    catalog, outcomes = run.catalog, Outcomes(run)
    done = [
        v
        for v in catalog.published.values()
        if v.video_id not in catalog.pending and not run.has_older_scoring(v)
    ]
    for video in (done[at] for at in spread(CHECKED_VIDEOS, len(done))):
        if not outcomes.fits_published_rows(video):
            raise SettingsError(
                f"{run.folder} was made with other settings than these, which do not fit its work on "
                f"{video.name}, so nothing was changed. Give the --config, --set and --look-for that it had"
            )


def _keeps_old_rows(run: OpenRun) -> bool:
    """Say whether some rows cannot be rebuilt yet, as after a new list, and can stand until they are."""
    stored, pending = run.catalog.stored, run.catalog.pending
    # With and without a threshold, events lie in different tables.
    if stored is None or run.has_lost_settings or stored.settings.ranks_peaks != run.settings.ranks_peaks:
        return False
    needs_a_model = run.settings.screens or run.settings.allocation.predict
    return needs_a_model and not pending.keys().isdisjoint(run.catalog.published)


def add_finished(run: OpenRun, videos: Iterable[CatalogEntry], added: Amount | None = None) -> None:
    """Put in the rows of those of the videos that still wait, and are done or have failed."""
    pending = [video for video in dict.fromkeys(videos) if run.catalog.pending.get(video.video_id) == video]
    joined = {each.key: each for each in (joined_entry(video, run.settings) for video in pending)}
    list(
        run.each(
            partial(_keep_scores_if_verification_failed, run), joined.values() if run.settings.scans else ()
        )
    )
    _add(run, pending, added)


def _keep_scores_if_verification_failed(run: OpenRun, video: CatalogEntry) -> None:
    """A scanned video that fails only while the model is asked about it keeps its scores and events."""
    work = run.work(video)
    with contextlib.suppress(DamagedFileError):
        if (failure := failure_of(work)) and run.method.drop_questions(work):
            work.outputs.delete(FAILURE.name)
            log.warning(
                "The screen's scores stand for %s, since asking the model failed: %s", video.name, failure
            )


def commit_and_rebuild(run: OpenRun) -> None:
    """Commit the run, and make again any rows that were found damaged or out of date on the way."""
    run.commit()
    while videos := run.writer.take_rebuilds():
        _add(run, videos)
        run.commit()


def _add(run: OpenRun, videos: list[CatalogEntry], added: Amount | None = None) -> None:
    def rows() -> Iterator[VideoRows]:
        for group in Outcomes(run).of(videos):
            for video, result in group:
                before = run.catalog.published.get(video.video_id)
                if before and before.key != video.key:
                    run.renew_neighbours([video.video_id])
                # A failure is no replacement for a model's answers.
                if isinstance(result, Result) and (
                    before != video or run.catalog.row(video.video_id)["failed"]
                ):
                    run.release_published(video.video_id)
                    if added is not None:
                        added.add_video(result.duration)
            yield from rows_of(run, group)

    run.writer.add(rows())


@contextlib.contextmanager
def republishing(folder: Location) -> Iterator[OpenRun]:
    """Open a run with its stored settings and without its weights, and publish what the block changes."""
    with claim(folder, MANIFEST) as held:
        (stored := Run(folder)).require_valid_settings()
        new_levels = NewLevels(folder)
        values = with_new_levels(folder, stored.info["settings"])
        run = OpenRun(folder, pipeline_for(stored_settings(values, folder)), held, as_stored=True)
        run.details["settings"] = values
        yield run
        publish_stored_work(run)
        commit_and_rebuild(run)
        new_levels.forget()
