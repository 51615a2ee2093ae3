"""Publish the work that a run has stored. Nothing here needs a model."""

import contextlib
import logging
from collections.abc import Iterable, Iterator

from dualvad_ray.runs.amount import Amount
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.outcomes import Outcomes
from dualvad_ray.runs.settings_check import changes_to_published_rows, looks_for_other_things, predicts_anew
from dualvad_ray.runs.writer import Outcome
from dualvad_ray.scoring.methods import pipeline_for
from dualvad_ray.scoring.results import Result
from dualvad_ray.storage import Location
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.lock import claim
from dualvad_ray.store.run import MANIFEST

log = logging.getLogger(__name__)


def publish_stored_work(run: OpenRun) -> None:
    """Put in the rows that need no model: of finished videos, and of all after a new smoothing."""
    if looks_for_other_things(run.catalog, run.settings):
        run.require_work_folder()
        log.info("The things to look for have changed, so the stored embeddings are matched again.")
        run.publisher.renew(run.catalog.published)
    elif predicts_anew(run.catalog, run.settings) and run.catalog.rows:
        run.require_work_folder()
        run.publisher.renew(run.catalog.published)
    if (changes := changes_to_published_rows(run.catalog, run.settings)) and run.catalog.rows:
        run.require_work_folder()
        log.info("Rebuilding the tables from the stored likelihoods, since %s.", "; ".join(changes))
        if _keeps_old_rows(run):
            run.publisher.renew(run.catalog.published)
        else:
            for shard in list(run.catalog.rows):
                run.publisher.withdraw(shard)
    run.take_up_heads()
    if run.catalog.stored and run.catalog.stored.settings.events != run.settings.events:
        run.publisher.renew_overall_files()
    _add(run, run.publisher.take_rebuilds())
    add_finished(run, run.catalog.pending.values())


def _keeps_old_rows(run: OpenRun) -> bool:
    """Say whether some rows cannot be rebuilt yet, as after a new list, and can stand until they are."""
    stored, pending = run.catalog.stored, run.catalog.pending
    # With and without a threshold, events lie in different tables.
    if stored is None or stored.settings.ranks_peaks != run.settings.ranks_peaks:
        return False
    needs_a_model = run.settings.screens or run.settings.allocation.predict
    return needs_a_model and not pending.keys().isdisjoint(run.catalog.published)


def add_finished(run: OpenRun, videos: Iterable[CatalogEntry], added: Amount | None = None) -> None:
    """Put in the rows of those of the videos that still wait, and are done or have failed."""
    pending = [video for video in dict.fromkeys(videos) if run.catalog.pending.get(video.video_id) == video]
    _add(run, pending, added)


def commit_and_rebuild(run: OpenRun) -> None:
    """Commit the run, and make again any rows that were found damaged or out of date on the way."""
    run.commit()
    while videos := run.publisher.take_rebuilds():
        _add(run, videos)
        run.commit()


def _add(run: OpenRun, videos: list[CatalogEntry], added: Amount | None = None) -> None:
    def groups() -> Iterator[list[Outcome]]:
        for group in Outcomes(run).of(videos):
            for video, result, *_ in group:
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
            yield group

    run.publisher.add(groups())


@contextlib.contextmanager
def republishing(folder: Location) -> Iterator[OpenRun]:
    """Open a run with its stored settings and without its weights, and publish what the block changes."""
    with claim(folder, MANIFEST) as held:
        catalog = Catalog(folder)
        assert catalog.stored is not None
        yield (run := OpenRun(folder, pipeline_for(catalog.stored.settings), held, catalog))
        publish_stored_work(run)
        commit_and_rebuild(run)
