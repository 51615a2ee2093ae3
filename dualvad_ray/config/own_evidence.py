"""The interface of a user's own kind of evidence. Settings store its name, and never where its code lies."""

import hashlib
import inspect
import itertools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from dualvad_ray.errors import SettingsError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

KEY_PATTERN = r"^\w{1,60}-[0-9a-f]{10}$"


class OwnEvidence(ABC):
    """Gives points to the steps of a video, which a scan adds to those of its own evidence."""

    def load(self) -> None:  # noqa: B027
        """Load any weights. Each worker calls this once, before its first frames."""

    @abstractmethod
    def points(
        self, frames: "Iterator[np.ndarray]", times: "np.ndarray"
    ) -> "ArrayLike | Mapping[str, ArrayLike]":
        """Return the points of each step: for every incident alike, or as a dictionary by label.

        `frames` yields the RGB frames of up to 128 steps in a row, and `times` has their seconds.
        """


@dataclass(frozen=True)
class GivenEvidence:
    """The objects that `load_settings` was given, by their keys. They reach the workers with the settings."""

    by_key: dict[str, OwnEvidence] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, objects: Iterable[OwnEvidence]) -> "GivenEvidence":
        objects = list(objects)
        if wrong := [each for each in objects if not isinstance(each, OwnEvidence)]:
            raise SettingsError(f"evidence takes objects of a subclass of OwnEvidence, not {wrong[0]!r}")
        return cls({key_of(each): each for each in objects})


def key_of(evidence: OwnEvidence) -> str:
    """Name some evidence by its class and a hash of its code and values, so a change has it run again."""
    classes = type(evidence).__mro__[: type(evidence).__mro__.index(OwnEvidence)]
    members = [{n: v for n, v in vars(kind).items() if not n.startswith(("__", "_abc"))} for kind in classes]
    described = json.dumps([members, vars(evidence)], default=_described, skipkeys=True)
    name = re.sub(r"\W", "", type(evidence).__name__)[:60]
    return f"{name}-{hashlib.sha256(described.encode()).hexdigest()[:10]}"


def name_in(key: str) -> str:
    return key.rpartition("-")[0]


def _described(value: Any) -> Any:
    """Describe what JSON cannot hold in the same way in every process, and so without its address."""
    if isinstance(value, staticmethod | classmethod | property):
        return value.fget if isinstance(value, property) else value.__func__
    if isinstance(value, FunctionType):
        function = inspect.unwrap(value)
        named = {name: function.__globals__.get(name) for name in _names_in(function.__code__)}
        known = [*named.items(), *inspect.getclosurevars(function).nonlocals.items()]
        constants = [(name, own) for name, own in known if _is_constant(own)]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, constants]
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_consts, value.co_names]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if hasattr(value, "tolist"):  # An array's text would leave most of it out.
        return value.tolist()
    return re.sub(r" at 0x\w+", "", repr(value))


def _names_in(code: CodeType) -> list[str]:
    """A comprehension or a lambda is code of its own, inside that of its function."""
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *itertools.chain.from_iterable(inner)]


def _is_constant(value: object) -> bool:
    is_array = hasattr(value, "tolist") and not isinstance(value, type)
    return is_array or isinstance(value, int | float | str | tuple | list | dict | set | frozenset | PurePath)
