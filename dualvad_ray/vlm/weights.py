"""Which weights the settings name: checked and identified without loading them, then loaded."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from dualvad_ray.config import Settings, local_gpus
from dualvad_ray.config.schema import ModelSettings
from dualvad_ray.config.stored import stored_settings
from dualvad_ray.datasets.segment_table import SegmentTable
from dualvad_ray.errors import ModelError, SettingsError, require_extra
from dualvad_ray.models.identity import (
    ANSWERING,
    FAMILY_TYPES,
    IMAGE_ENCODER,
    VIDEO_ENCODER,
    digest,
    model_revision,
    type_of,
    weights_file,
)
from dualvad_ray.storage import Location
from dualvad_ray.store.manifest import warn_once
from dualvad_ray.store.run import Run
from dualvad_ray.vlm.adapters import PEFT_FILES, adapter_manifest, adapter_on_disk

if TYPE_CHECKING:
    from dualvad_ray.models.chat import ChatModel

log = logging.getLogger(__name__)

REMOTE = "endpoint"  # It stands for the weights behind an endpoint, of which only the name is known.


def with_absolute_paths(settings: Settings) -> Settings:
    """Make local paths absolute, since a worker has another working directory."""
    for section, names in (
        ("model", () if settings.model.base_url else ("name", "adapter")),
        ("screen", ("model", "video_model")),
        ("segments", ("transnet_weights", "stead_weights", "x3d_weights", "table")),
    ):
        for name in names:
            value = getattr(getattr(settings, section), name)
            if value and Path(value).expanduser().exists():
                settings = settings.replace(section, **{name: str(Location.of(value))})
    return settings


def identify(settings: Settings, pinned: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return what identifies the content behind each setting that names weights or scores.

    `pinned` has the hub commits that stored work was made with: they are kept, and the hub is not asked.
    """
    model, segments = settings.model, settings.segments
    if settings.video.reader == "decord":
        require_extra("decord")
    models = {"model.name": (model.name, _adapter_revision(settings) or model.revision, ANSWERING)}
    if model.base_url:
        require_extra("teacher")
        host = urlsplit(model.base_url).netloc
        warn_once(f"Frames are sent to {host}, so they leave this machine unless that server runs on it.")
        del models["model.name"]
    if settings.screens:
        models["screen.model"] = settings.screen.model, settings.screen.revision, IMAGE_ENCODER
        if video_model := settings.screen.video_model:
            models["screen.video_model"] = video_model, settings.screen.video_revision, VIDEO_ENCODER
    found = {
        key: (pinned and not Path(name).is_dir() and pinned.get(key)) or model_revision(name, revision, role)
        for key, (name, revision, role) in models.items()
    }
    if model.base_url:
        found["model.name"] = REMOTE
    elif not (pinned and pinned.get("model.name")) and type_of(*models["model.name"][:2]) not in FAMILY_TYPES:
        warn_once(
            f"{model.name} is of no family that the engine knows, so it runs through its own forward pass. "
            "That is several times slower, as each question about a clip takes a whole pass."
        )
    if model.adapter:
        with adapter_on_disk(model.adapter) as folder:
            if missing := [name for name in PEFT_FILES if not (folder / name).exists()]:
                raise ModelError(f"the adapter {model.adapter} has no {missing[0]}")
            found["model.adapter"] = digest(*(folder / name for name in PEFT_FILES))
    if not segments.enabled:
        return found
    files = ["transnet_weights"] if segments.detector == "transnetv2" else []
    if segments.scorer == "stead":
        require_extra("stead")
        files += ["stead_weights", "x3d_weights"]
    for name in files:
        if value := getattr(segments, name):
            found[f"segments.{name}"] = digest(weights_file(value))
    if settings.scores_by_table and segments.table:
        rows = sorted(SegmentTable(segments.table).rows.items())
        found["segments.table"] = hashlib.sha256(repr(rows).encode()).hexdigest()[:40]
    return found


def identify_again(settings: Settings, before: Settings, stored: dict[str, str]) -> dict[str, str]:
    """Identify the weights for stored work, whose hub model stays at the commit that it started with."""
    then, now = _named_models(before), _named_models(settings)
    return identify(settings, {key: stored[key] for key in now if key in stored and then[key] == now[key]})


def pinned_to(settings: Settings, identities: Mapping[str, str]) -> Settings:
    """Hold the models to the commits that were identified, so that every worker loads the same weights."""
    settings = settings.replace("model", revision=identities.get("model.name"))
    return settings.replace(
        "screen", revision=identities.get("screen.model"), video_revision=identities.get("screen.video_model")
    )


def for_this_machine(settings: Settings) -> Settings:
    """Let the settings of a run that was made on a GPU serve on a machine that has none."""
    if settings.model.device == "cpu" or local_gpus():
        return settings
    return settings.replace("model", device="cpu", dtype="float32")


def changed_weights(
    before: Settings, stored: dict[str, str], now: Settings, identities: dict[str, str] | None
) -> dict[str, str]:
    """Return each setting that names other weights than stored work was made with, and words that say so.

    A folder may move. Without `identities`, only the names of hub models are compared.
    """
    changed = {}
    for key, (name, _) in _named_models(now).items():
        earlier = _named_models(before)[key][0]
        if name != earlier and not (name.startswith("/") and earlier.startswith("/")):
            changed[key] = f"{key} was {earlier!r} and is now {name!r}"
    if identities is None:
        return changed
    differing = [
        key for key in sorted(identities.keys() | stored.keys()) if identities.get(key) != stored.get(key)
    ]
    other_content = {
        key: f"there is other content for {key}" if key in stored else f"it had no {key}" for key in differing
    }
    return other_content | changed


def require_local_model(settings: Settings, purpose: str) -> None:
    if settings.model.base_url:
        raise SettingsError(f"{purpose} needs the model's own weights, so it does not go with model.base_url")


def load_model(settings: ModelSettings) -> "ChatModel":
    """Load the base model, with the adapter merged into it if there is one."""
    from dualvad_ray.models.loading import load_family

    base = adapter_manifest(settings.adapter)["base_model"] if settings.adapter else None
    revision = settings.revision or (base["revision"] if base and base["name"] == settings.name else None)
    family = load_family(settings.name, revision, settings.device, settings.dtype)
    family.max_pixels = settings.max_pixels
    if base and settings.adapter:
        from dualvad_ray.models.adapter import base_digest, merge_adapter

        if base_digest(family) != base["weights"]:
            raise _wrong_base(settings, base["name"])
        with adapter_on_disk(settings.adapter) as folder:
            merge_adapter(family, folder)
    return family


def _named_models(settings: Settings) -> dict[str, tuple[str, str | None]]:
    """Return the name and the revision behind each setting that names a model."""
    model, screen = settings.model, settings.screen
    return {
        "model.name": (model.name, REMOTE if model.base_url else model.revision),
        "screen.model": (screen.model, screen.revision),
        "screen.video_model": (screen.video_model or "", screen.video_revision),
    }


def _adapter_revision(settings: Settings) -> str | None:
    """Return the commit that the adapter was trained on. Another hub model is refused before any download."""
    model = settings.model
    if model.adapter is None:
        return None
    manifest = adapter_manifest(model.adapter)
    base, trained = manifest["base_model"], stored_settings(manifest["settings"], model.adapter)
    if base["name"] != model.name and not Path(base["name"]).is_absolute() and not Path(model.name).is_dir():
        raise _wrong_base(model, base["name"])
    if trained.train.ordinal_weight and (trained.prompt, trained.clips.frames) != (
        settings.prompt,
        settings.clips.frames,
    ):
        log.warning("The adapter learned another prompt or number of frames a clip: see its dualvad.json.")
    return model.revision or (base["revision"] if base["name"] == model.name else None)


def _wrong_base(settings: ModelSettings, base: str) -> ModelError:
    return ModelError(
        f"the adapter {settings.adapter} was trained on {base}, "
        f"and model.name ({settings.name}) has other weights"
    )


def models_of(run: Run) -> Settings:
    """Return the settings by which a run's own models are loaded here, wherever the run was made."""
    return for_this_machine(pinned_to(run.settings, run.info.get("identities", {})))
