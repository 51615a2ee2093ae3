"""The visual features of one video, kept for as long as a clip may still need them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from dualvad_ray.models.families.base import Key


class FeatureCache:
    """Features by key. `load` and `save` let a later pass over the video reuse those of an earlier one."""

    def __init__(
        self,
        load: Callable[[Key], Tensor | None] = lambda key: None,
        save: Callable[[Key, Tensor], None] = lambda key, features: None,
    ) -> None:
        self._held: dict[Key, Tensor] = {}
        self._load, self._save = load, save
        self.encoded = 0

    def fetch(self, key: Key) -> bool:
        """Make the key available if it was ever stored, and say whether it was."""
        if key not in self._held and (features := self._load(key)) is not None:
            self._held[key] = features
        return key in self._held

    def __getitem__(self, key: Key) -> Tensor:
        return self._held[key]

    def add(self, key: Key, features: Tensor) -> None:
        self._held[key] = features
        self._save(key, features)
        self.encoded += 1

    def keep_only(self, first_frame: int, last_frame: int) -> None:
        """Let go of the features of all other frames."""
        self._held = {key: held for key, held in self._held.items() if first_frame <= key[0] <= last_frame}
