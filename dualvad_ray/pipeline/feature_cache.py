"""Cache a segmented video's visual features between the coarse probe and the later ones."""

import io
from typing import TYPE_CHECKING

from dualvad_ray.storage import Location

if TYPE_CHECKING:
    from torch import Tensor

    from dualvad_ray.models.families.base import Key

FEATURES = "_features"
# Past these numbers of frames, features are encoded again. A frame of SmolVLM2-500M takes 250 kB.
FRAMES_IN_MEMORY, FRAMES_ON_DISK = 512, 2048
RECOUNT_AFTER = 32  # Other workers fill and empty the folder too, so it is counted again this often.


class FeatureStore:
    """A store that keeps nothing, for pipelines that pass over a video once."""

    def load(self, key: "Key") -> "Tensor | None":
        return None

    def save(self, key: "Key", features: "Tensor") -> None:
        pass

    def clear(self) -> None:
        """Drop the video's features, once it needs them no more."""


class MemoryFeatureStore(FeatureStore):
    """Keeps features in this process."""

    def __init__(self) -> None:
        self._kept: dict[Key, Tensor] = {}

    def load(self, key: "Key") -> "Tensor | None":
        return self._kept.get(key)

    def save(self, key: "Key", features: "Tensor") -> None:
        if len(self._kept) < FRAMES_IN_MEMORY:
            self._kept[key] = features


class FolderFeatureStore(FeatureStore):
    """Keeps features in the run, for workers of other pools. All of a run's videos share one bound."""

    def __init__(self, run: Location, video_key: str) -> None:
        self._folder = run / FEATURES / video_key
        self._offered = self._room = 0

    def load(self, key: "Key") -> "Tensor | None":
        import torch

        try:
            return torch.load(io.BytesIO(self._file(key).read()), weights_only=True)
        except Exception:  # If it is absent or damaged, the frame is simply encoded again.
            return None

    def save(self, key: "Key", features: "Tensor") -> None:
        import torch

        if self._offered % RECOUNT_AFTER == 0:
            try:
                self._room = FRAMES_ON_DISK - len(self._folder.parent.files())
            except OSError:  # Another worker cleared a folder while it was being listed.
                self._room = RECOUNT_AFTER
        self._offered += 1
        if self._room > 0:
            self._room -= 1
            torch.save(features.clone(), buffer := io.BytesIO())
            self._file(key).write(buffer.getvalue())

    def clear(self) -> None:
        self._folder.delete()

    def _file(self, key: "Key") -> Location:
        return self._folder / f"{'-'.join(map(str, key))}.pt"
