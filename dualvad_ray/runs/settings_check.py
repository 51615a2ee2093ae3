"""What a change of settings means for the work that a run has stored."""

import logging
from collections.abc import Iterator

from dualvad_ray.config import Settings
from dualvad_ray.config.remembered import has_another_list, remembered
from dualvad_ray.config.stored import CHOSEN_FOR_EACH_JOB, changed_settings, other_settings_error, stored_form
from dualvad_ray.config.versions import scoring_version
from dualvad_ray.pipeline.failures import FAILURE
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stage import Stage
from dualvad_ray.scan.prompt_cache import LOOKED_FOR
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.storage import Location
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.earlier_defaults import renewed_settings
from dualvad_ray.store.new_levels import with_new_levels
from dualvad_ray.store.outputs import WORK, FolderStore
from dualvad_ray.store.run_manifest import MANIFEST, is_run, readable_settings
from dualvad_ray.vlm.weights import changed_weights, identify, identify_again, with_absolute_paths

# No output depends on these, or they are paths, whose content is compared instead.
FREE_SETTINGS = (
    *("model.name", "model.adapter", "model.batch_clips", "model.device", "probe.temperature"),
    *("segments.table", "segments.transnet_weights", "segments.stead_weights", "segments.x3d_weights"),
    *("screen.model", "screen.video_model", *LOOKED_FOR),  # Each list's outputs are kept apart.
    *("model.base_url", "model.key_check", "model.max_requests"),  # A model may move to another server.
    "allocation.predict",  # It only adds a stage.
)
CHOICE_OF_MODEL = ("model.name", "model.revision", "model.adapter", "model.max_pixels")
# What turns outputs into published rows. A change costs no model time.
PUBLISHED_SETTINGS = (
    "probe.temperature",
    "timeline.",
    "events.threshold",
    "cameras.pattern",
    "cameras.timezone",
)
log = logging.getLogger(__name__)


NEW_SCORING = (
    "This release scores footage differently from the one that made the run. Its videos keep their rows and "
    "verdicts, whatever is changed, until `--rescore` on `scan` or `probe` scores them again, "
    "which needs their files. New footage gets the new scoring. "
    "An alarm level that you chose or calibrated does not carry over, so run `dualvad calibrate` again, "
    "or go back to the default with `--reset events.threshold`. What `dualvad learn` has learnt is not "
    "applied to it: run that again after `--rescore`. A head from `train-head` still counts, but fits "
    "better if it is trained again."
)


def stale_stages(
    catalog: Catalog, pipeline: Pipeline, identities: dict[str, str] | None = None
) -> list[Stage]:
    """Return the stages whose outputs the new settings make stale. Refuse if a model's answers would go.

    `identities` are those of the new settings' weights. Without them, weights are not compared.
    """
    if (run := catalog.stored) is None:
        return []
    changes = changed_settings(run.info["settings"], pipeline.settings)
    changes = {key: words for key, words in changes.items() if key not in FREE_SETTINGS}
    stored = run.info.get("identities", {})  # A restored run has none to compare with.
    changes |= changed_weights(run.settings, stored, pipeline.settings, identities if stored else None)
    for key in renewed_settings(run.info["settings"]):
        changes.pop(key, None)
    if _may_change_model(run.settings, pipeline.settings):
        changes = {key: words for key, words in changes.items() if not key.startswith(CHOICE_OF_MODEL)}
    kinds = dict.fromkeys((*method_for(run.settings).stages, *pipeline.kinds))
    both = (Pipeline(run.settings, kinds), pipeline)
    stale = [stage for each in both for stage in each.stale_stages(changes)]
    if any(stage.costly for stage in stale) and _has_answers(catalog, stale):
        reasons = [words for key, words in changes.items() if any(each.stale_stages([key]) for each in both)]
        raise other_settings_error(catalog.folder, reasons)
    return stale


def _may_change_model(before: Settings, now: Settings) -> bool:
    """A scan can, unless that mixes two local models' answers. Each judge's answers are kept apart."""
    if not (before.scans and now.scans):
        return False
    return bool(before.judge or now.judge) or not (
        before.allocation.clips_per_minute or before.allocation.predict
    )


def identities_for(catalog: Catalog, settings: Settings) -> dict[str, str]:
    """Identify the settings' weights. A hub model stays at the commit that the run started with."""
    run = catalog.stored
    return (
        identify_again(settings, run.settings, run.info.get("identities", {})) if run else identify(settings)
    )


def report_changes(catalog: Catalog, settings: Settings, verb: str = "changes") -> None:
    """Say which of the run's settings a job changes, and what a new version of the scoring means for it."""
    if (run := catalog.stored) is None:
        return
    changes = changed_settings(run.info["settings"], settings)
    changes.pop("model.key_check", None)
    if words := [words for key, words in changes.items() if not key.startswith(CHOSEN_FOR_EACH_JOB)]:
        log.info("This %s the run's settings: %s.", verb, "; ".join(words))
    if run.info["scoring_version"] != scoring_version(settings) and catalog.published:
        log.warning(NEW_SCORING)


def changes_published_rows(catalog: Catalog, settings: Settings, but_for_the_level: bool = False) -> bool:
    """Say whether the settings call for new rows from the same stored work."""
    judge = catalog.stored.settings.judge if catalog.stored else None
    has_levels = (
        catalog.stored is not None and catalog.stored.settings.raises_alarms and settings.raises_alarms
    )
    keys = tuple(
        key
        for key in PUBLISHED_SETTINGS
        if not (key == "events.threshold" and has_levels and but_for_the_level)
    )
    return _changes(catalog, settings, keys) or judge not in (None, settings.judge)


def looks_for_other_things(catalog: Catalog, settings: Settings) -> bool:
    return settings.screens and _changes(catalog, settings, LOOKED_FOR)


def only_the_rules_look_for_other_things(catalog: Catalog, settings: Settings) -> bool:
    others = tuple(key for key in LOOKED_FOR if key != "screen.incidents")
    stored = catalog.stored.info["settings"] if catalog.stored else {}
    return not (_changes(catalog, settings, others) or has_another_list(stored, settings))


def predicts_anew(catalog: Catalog, settings: Settings) -> bool:
    """Say whether the published videos lack the predicted scores that these settings call for."""
    prefix = "allocation." if settings.allocation.predict else "allocation.predict"
    return _changes(catalog, settings, (prefix,))


def is_discarded(output_name: str, stale: list[Stage]) -> bool:
    """Say whether an output goes with stale stages. A failure does, since old settings may have caused it."""
    return bool(stale) and (
        output_name == FAILURE.name or any(stage.writes.matches(output_name) for stage in stale)
    )


def discard_outputs(folder: Location, stale: list[Stage]) -> None:
    for store in _stores(folder):
        for name in store.names():
            if is_discarded(name, stale):
                store.delete(name)


def _changes(catalog: Catalog, settings: Settings, prefixes: tuple[str, ...]) -> bool:
    changes = changed_settings(catalog.stored.info["settings"], settings) if catalog.stored else {}
    return any(key.startswith(prefixes) for key in changes)


def _has_answers(catalog: Catalog, stale: list[Stage]) -> bool:
    """Say whether the run holds costly output of any of these stages."""
    if len(catalog.published) > len(catalog.failed()):
        return True
    stored = catalog.stored.tables.outputs_elsewhere().values() if catalog.stored else ()
    costly = [stage.writes for stage in stale if stage.costly]
    return any(
        output.matches(name)
        for each_video in (stored, (store.names() for store in _stores(catalog.folder)))
        for names in each_video
        for name in names
        for output in costly
    )


def _stores(folder: Location) -> Iterator[FolderStore]:
    return (FolderStore(folder, key) for key in (folder / WORK).folders())


def settings_for(folder: Location, asked: Settings) -> Settings:
    """Return the settings of a job on a folder: those of the run there, if any, with what is `asked` for."""
    if not is_run(folder):
        return with_absolute_paths(asked)
    stored, is_whole = readable_settings(folder)
    if not is_whole:
        log.warning(
            "%s has lost some or all of its settings, so this job's are used instead. They must be those "
            "that it was made with. No recording is deleted until watch.keep_days or watch.keep_gigabytes is "
            "set again.",
            folder,
        )
        stored = stored_form(asked.replace("watch", keep_days=None, keep_gigabytes=None)) | stored
    return with_absolute_paths(remembered(with_new_levels(folder, stored), asked, folder / MANIFEST))
