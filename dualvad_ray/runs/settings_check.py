"""What a change of settings means for the work that a run has stored."""

from collections.abc import Iterator

from dualvad_ray.config import Settings
from dualvad_ray.config.stored import changed_settings, other_settings_error
from dualvad_ray.pipeline.failures import FAILURE
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.pipeline.stage import Stage
from dualvad_ray.scan.prompt_cache import LOOKED_FOR
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.storage import Location
from dualvad_ray.store import migrations
from dualvad_ray.store.catalog import Catalog
from dualvad_ray.store.outputs import WORK, FolderStore
from dualvad_ray.vlm.weights import changed_weights, identify, identify_again

# No output depends on these, or they are paths, whose content is compared instead.
FREE_SETTINGS = (
    *("model.name", "model.adapter", "model.batch_clips", "model.device", "probe.temperature"),
    *("segments.table", "segments.transnet_weights", "segments.stead_weights", "segments.x3d_weights"),
    *("screen.model", *LOOKED_FOR),  # Each list's outputs are kept apart.
    "allocation.predict",  # It only adds a stage.
)
# What turns outputs into published rows. A change costs no model time.
PUBLISHED_SETTINGS = (
    "probe.temperature",
    "timeline.",
    "events.threshold",
    "cameras.pattern",
    "cameras.timezone",
)


def continuing(catalog: Catalog, pipeline: Pipeline) -> Pipeline:
    """Keep the limit on resolution that a run started with, unless another is asked for."""
    if catalog.stored is None or "max_pixels" in pipeline.settings.model.model_fields_set:
        return pipeline
    return pipeline.with_settings(
        pipeline.settings.replace("model", max_pixels=catalog.stored.settings.model.max_pixels)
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
    changes |= changed_weights(run.settings, run.info.get("identities", {}), pipeline.settings, identities)
    kinds = dict.fromkeys((*method_for(run.settings).stages, *pipeline.kinds))
    both = (Pipeline(run.settings, kinds), pipeline)
    stale = [stage for each in both for stage in each.stale_stages(changes)]
    if any(stage.costly for stage in stale) and _has_answers(catalog, stale):
        reasons = [words for key, words in changes.items() if any(each.stale_stages([key]) for each in both)]
        raise other_settings_error(catalog.folder, reasons)
    return stale


def identities_for(catalog: Catalog, settings: Settings) -> dict[str, str]:
    """Identify the settings' weights. A hub model stays at the commit that the run started with."""
    run = catalog.stored
    return (
        identify_again(settings, run.settings, run.info.get("identities", {})) if run else identify(settings)
    )


def changes_to_published_rows(catalog: Catalog, settings: Settings) -> list[str]:
    """Return, in words, the changed settings that call for new rows from the same stored work."""
    return _changes(catalog, settings, PUBLISHED_SETTINGS)


def looks_for_other_things(catalog: Catalog, settings: Settings) -> bool:
    return settings.screens and bool(_changes(catalog, settings, LOOKED_FOR))


def predicts_anew(catalog: Catalog, settings: Settings) -> bool:
    """Say whether the published videos lack the predicted scores that these settings call for."""
    prefix = "allocation." if settings.allocation.predict else "allocation.predict"
    return bool(_changes(catalog, settings, (prefix,)))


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


def _changes(catalog: Catalog, settings: Settings, prefixes: tuple[str, ...]) -> list[str]:
    changes = changed_settings(catalog.stored.info["settings"], settings) if catalog.stored else {}
    return [words for key, words in changes.items() if key.startswith(prefixes)]


def _has_answers(catalog: Catalog, stale: list[Stage]) -> bool:
    """Say whether the run holds costly output of any of these stages."""
    if len(catalog.published) > len(catalog.failed()):
        return True
    stored = migrations.clip_outputs(catalog.folder).values() if catalog.is_version_1 else ()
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
