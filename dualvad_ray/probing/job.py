"""The driver's side of a run: open it, work out what is left, and finish it. No model is loaded here."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from dualvad_ray.config import Settings, check_unchanged
from dualvad_ray.errors import SettingsError
from dualvad_ray.io import work as store
from dualvad_ray.io.run import MANIFEST, Run
from dualvad_ray.io.sources import VideoFile, register
from dualvad_ray.io.storage import Location
from dualvad_ray.io.work import VideoWork
from dualvad_ray.probing.segmentation import scan_stretches
from dualvad_ray.probing.stage import Unit, units_of
from dualvad_ray.probing.stages import WHOLE_VIDEO, clips_expected, probe_units, read_plan
from dualvad_ray.probing.weights import identify, with_absolute_paths

T = TypeVar("T")

# What changes the model's output or how it is cut into parts, as prefixes of setting names.
MODEL_KEYS = (
    "model.",
    "prompt.",
    "probe.",
    "clips.",
    "video.reader",
    "segments.",
    "allocation.",
    "job.unit_clips",
)
# A path may change: what it holds is compared instead.
FREE_KEYS = (
    *("model.name", "model.adapter", "model.batch_clips", "model.device", "probe.temperature"),
    *("segments.table", "segments.transnet_weights", "segments.stead_weights", "segments.x3d_weights"),
)
EXPENSIVE = ("clips/", "scores-", "lesson-")  # the parts that hold a model's answers


class Job:
    """One driver's view of a run. The caller must hold the folder's claim."""

    def __init__(
        self,
        folder: Location,
        settings: Settings,
        found: Sequence[VideoFile],
        retry_failed: bool,
        free: tuple[str, ...] = (),
    ) -> None:
        """`free` names more settings that may differ from the stored ones."""
        self.folder, self.settings, self.started = folder, with_absolute_paths(settings), time.monotonic()
        self.parts = store.committed(folder)
        self.before = Run(folder) if (folder / MANIFEST).exists() else None
        self.identities = self._check_settings(FREE_KEYS + free)
        self.videos = register(store.read_videos(folder), found)
        self.write_manifest(finished=False)
        store.write_videos(folder, self.videos)

        keys = {video.key for video in self.videos}
        for key, parts in self.parts.items():
            if key not in keys:  # The file was replaced.
                store.discard(folder, key, parts)
            elif retry_failed and "failed.json" in parts:
                (folder / store.WORK / key / "failed.json").delete()
        self.refresh()

    @property
    def worker_settings(self) -> Settings:
        """The settings, held to the model's commit so that every worker loads the same weights."""
        return self.settings.replace("model", revision=self.identities["model.name"])

    @property
    def usable(self) -> list[VideoFile]:
        """The videos that have not failed."""
        return [video for video in self.videos if "failed.json" not in self.parts[video.key]]

    def refresh(self) -> None:
        self.parts = store.committed(self.folder)

    def unindexed(self) -> list[Unit]:
        return [Unit(v) for v in self.videos if not self.parts[v.key] & {"length.json", "failed.json"}]

    def pending(self) -> tuple[list[Unit], int]:
        """Return the units that enter the pipeline, and about how many clips they stand for."""
        left = list(self.each(self._pending, self.usable))
        return [unit for units, _ in left for unit in units], sum(clips for _, clips in left)

    def each(self, read: Callable[[VideoWork], T], videos: Iterable[VideoFile]) -> Iterator[T]:
        """Read something for each video; many at a time from an object store, where each read is slow."""
        works = (VideoWork(self.folder, video) for video in videos)
        if not self.folder.scheme:
            yield from map(read, works)
            return
        with ThreadPoolExecutor(16) as threads:
            yield from threads.map(read, works)

    def write_manifest(self, finished: bool, **details: object) -> None:
        earlier = self.before.info.get("timings", {}) if self.before else {}
        details = {"timings": earlier} | details
        revision = self.identities["model.name"]
        store.write_manifest(
            self.folder,
            self.settings,
            finished,
            model_revision=revision,
            identities=self.identities,
            **details,
        )

    def _pending(self, work: VideoWork) -> tuple[list[Unit], int]:
        parts, length = self.parts[work.video.key], (work / "length.json").read_json()
        clips = clips_expected(length["frames"], length["duration"], self.settings)
        size = self.settings.job.unit_clips
        if not self.settings.segments.enabled:
            units = units_of(work.video, probe_units(clips, self.settings))
            units = [unit for unit in units if f"clips/{unit.number:05}" not in parts]
            return units, sum(min(size, clips - unit.number * size) for unit in units)
        if "plan.json" in parts:
            plan = read_plan(work)
            numbers = [
                n
                for n in range(probe_units(len(plan.centres), self.settings))
                if f"clips/{n:05}" not in parts
            ]
            clips = sum(len(plan.centres[n * size : (n + 1) * size]) for n in numbers)
            clips += bool(plan.whole_video) and WHOLE_VIDEO not in parts
        # A segmented video enters at the first stage again; stages pass over what is committed.
        stretches = scan_stretches(length["frames"], self.settings) if clips else []
        return units_of(work.video, len(stretches)), clips

    def _check_settings(self, free: tuple[str, ...]) -> dict[str, str]:
        """Refuse what stored model output was not made with, and return the weights' identities."""
        if self.before is not None:
            try:
                check_unchanged(self.before.info["settings"], self.settings, MODEL_KEYS, free, self.folder)
                return same_weights(
                    self.before.settings, self.before.info["identities"], self.settings, self.folder
                )
            except SettingsError:
                if any(part.startswith(EXPENSIVE) for parts in self.parts.values() for part in parts):
                    raise
        # No model has answered yet, so a mistyped setting can still be put right.
        identities = identify(self.settings)
        for key, parts in self.parts.items():
            store.discard(self.folder, key, parts)
        return identities


def same_weights(before: Settings, stored: dict[str, str], now: Settings, where: Location) -> dict[str, str]:
    """Identify the weights that the settings name, and refuse any that stored work was not made with."""
    names = (before.model.name, now.model.name)
    if names[0] != names[1] and not all(name.startswith("/") for name in names):
        check_unchanged(before.model_dump(), now, ("model.name",), (), where)
    identities = identify(now, pinned=stored["model.name"] if not names[0].startswith("/") else None)
    for key in sorted(identities.keys() | stored.keys()):
        if identities.get(key) != stored.get(key):
            raise SettingsError(
                f"{where} was made with other content for {key}. Restore it or use a new --out."
            )
    return identities
