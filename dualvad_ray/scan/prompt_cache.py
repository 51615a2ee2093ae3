"""Key cached outputs by the hash of the prompts.

A new list of incidents then discards nothing, and going back to an earlier one costs no model time.
"""

from collections.abc import Sequence
from typing import Any

from dualvad_ray.config import Settings
from dualvad_ray.storage import short_hash
from dualvad_ray.store.outputs import Output, OutputStore

LOOKED_FOR = ("screen.incidents", "screen.calm", "screen.head", "screen.evidence")


def prompts_hash(settings: Settings) -> str:
    """Return what stands for the things that a scan looks for."""
    names = {setting.removeprefix("screen.") for setting in LOOKED_FOR}
    # Stored runs have this hash, so a setting that is empty, as a new one is in them, must not change it.
    given = {name for name in names if getattr(settings.screen, name)}
    return short_hash(settings.screen.model_dump_json(include=given))[:12]


class KeyedByPrompts(OutputStore):
    """Stores some kinds of output under names that end in the list's hash, and hides those of other lists."""

    def __init__(self, store: OutputStore, kinds: Sequence[Output[Any]], ending: str) -> None:
        self.store, self.kinds, self.ending = store, kinds, f"@{ending}"

    def names(self) -> set[str]:
        own = (name.removesuffix(self.ending) for name in self.store.names())
        return {name for name in own if "@" not in name}

    def has(self, output: Output[Any]) -> bool:
        return self.store.has(Output(self._stored(output.name), output.format))

    def delete(self, name: str) -> None:
        self.store.delete(self._stored(name))

    def load(self, name: str) -> bytes:
        return self.store.load(self._stored(name))

    def save(self, name: str, data: bytes) -> None:
        self.store.save(self._stored(name), data)

    def _stored(self, name: str) -> str:
        return name + self.ending if any(kind.matches(name) for kind in self.kinds) else name
