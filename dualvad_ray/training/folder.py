"""A training folder, as the driver sees it: checked and filled before any worker starts."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from dualvad_ray.config import Settings
from dualvad_ray.config.stored import check_unchanged, other_settings_error, stored_form, stored_settings
from dualvad_ray.errors import SettingsError
from dualvad_ray.qa.footage import last_frame_of, open_checked
from dualvad_ray.qa.records import LabelledSegment, Record
from dualvad_ray.storage import Location
from dualvad_ray.store.lock import Claim
from dualvad_ray.store.manifest import read_manifest
from dualvad_ray.store.outputs import INDEX
from dualvad_ray.training.examples import Example, Examples, gather, make_examples
from dualvad_ray.video.footage import VideoIndex
from dualvad_ray.vlm import adapters
from dualvad_ray.vlm.weights import changed_weights, identify, identify_again

FORMAT_VERSION = 1
MANIFEST = "train.json"
KEYS = (
    "model.",
    "train.",
    "video.reader",
    "cameras.masks",
    "cameras.rotate",
)  # The examples' digest covers the prompt and the clips.
FREE_KEYS = (
    "model.name",
    "model.batch_clips",
    "model.max_pixels",
    "model.max_requests",
    "train.checkpoint_steps",
    "train.gradient_checkpointing",
)


@dataclass(frozen=True)
class TrainingFolder:
    """Where training keeps its checkpoints, its cache and the adapter that comes of it."""

    root: Location
    claim: Claim = field(default_factory=Claim)

    @property
    def adapter(self) -> Location:
        return self.root / "adapter"

    @property
    def finished(self) -> bool:
        return (self.adapter / adapters.MANIFEST).exists()  # It is written last.

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"

    @property
    def cache(self) -> Location:
        return self.root / "_cache"

    def cached(self, uri: str, name: str) -> Location:
        return self.cache / hashlib.sha256(uri.encode()).hexdigest()[:20] / name

    def index(self, uri: str) -> VideoIndex:
        return INDEX.format.decode(self.cached(uri, INDEX.name).read())

    def open(self, lines: Sequence[Record | LabelledSegment], settings: Settings) -> tuple[Examples, str]:
        """Return the examples and the base model's revision. Refuse to resume with anything changed."""
        manifest, stored = self.root / MANIFEST, None
        if self.finished or any("/" in name for name in self.checkpoints.files()):
            needs = ("settings", "identities", "examples")
            stored = read_manifest(manifest, "a training folder", FORMAT_VERSION, needs)
            check_unchanged(stored["settings"], settings, KEYS, FREE_KEYS, self.root)
            identities = self._same_weights(stored, settings)
        else:  # Nothing has been learned, so a mistake can still be put right.
            identities = identify(settings)
            self._write_manifest(settings, identities=identities)
            self.cache.delete()
            self.checkpoints.delete()
        examples = self.examples_of(lines, settings)
        if stored is None:
            self._write_manifest(settings, identities=identities, examples=examples.digest())
        elif stored["examples"] != examples.digest():
            raise SettingsError(
                f"{self.root} was made with other records, or other prompt.*, probe.thresholds or clips.* "
                "for its ordinal examples. Restore them or use a new --out."
            )
        return examples, identities["model.name"]

    def _same_weights(self, stored: dict[str, Any], settings: Settings) -> dict[str, str]:
        """Identify the settings' weights, and refuse any that the checkpoints were not made with."""
        before, identities = stored_settings(stored["settings"], self.root), stored["identities"]
        changes = changed_weights(before, identities, settings, None) or changed_weights(
            before, identities, settings, identify_again(settings, before, identities)
        )
        if changes:
            raise other_settings_error(self.root, changes.values())
        return dict(identities)

    def _write_manifest(self, settings: Settings, **details: Any) -> None:
        dumped = stored_form(settings)
        (self.root / MANIFEST).write_json({"format_version": FORMAT_VERSION, **details, "settings": dumped})

    def examples_of(self, lines: Sequence[Record | LabelledSegment], settings: Settings) -> Examples:
        """Index the videos into the cache, and turn their lines into examples."""
        by_split: dict[str, list[Example]] = defaultdict(list)
        by_video, last_frames = defaultdict(list), last_frame_of(lines)
        for line in lines:
            by_video[line.uri].append(line)

        def of_video(uri: str) -> list[Example]:
            try:
                cached = self.index(uri)
            except Exception:  # If it is absent or cut off, the video is indexed again.
                cached = None
            index = open_checked(uri, last_frames[uri], settings, cached).index
            self.cached(uri, INDEX.name).write(INDEX.format.encode(index))
            return list(make_examples(by_video[uri], index, settings))

        with ThreadPoolExecutor() as threads:
            for uri, examples in zip(by_video, threads.map(of_video, by_video), strict=True):
                by_split[str(by_video[uri][0].split)] += examples
        return gather(by_split)
