"""Parts: the small files in which a stage stores the output of one unit of work."""

import dataclasses
import io
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dualvad_ray.errors import DamagedFileError
from dualvad_ray.storage import Location
from dualvad_ray.video.footage import VideoIndex

log = logging.getLogger(__name__)

T = TypeVar("T")

WORK = "_work"


@dataclasses.dataclass(frozen=True)
class Format(Generic[T]):
    """How a value becomes the bytes of a part, and back."""

    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]


@dataclasses.dataclass(frozen=True)
class Part(Generic[T]):
    """A kind of part. Where a video has several, `{}` in the name stands for the unit."""

    name: str
    format: Format[T]

    def of(self, unit: int | str) -> "Part[T]":
        return Part(self.name.format(unit), self.format)

    def matches(self, name: str) -> bool:
        return name.startswith(self.name.partition("{")[0])


class PartStore(ABC):
    """The parts of one video. Each is written atomically, so a unit whose part exists is done."""

    @abstractmethod
    def names(self) -> set[str]:
        """Return the names of the parts that exist now."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a part, if it exists."""

    @abstractmethod
    def load(self, name: str) -> bytes:
        """Return a part's bytes, or raise FileNotFoundError."""

    @abstractmethod
    def save(self, name: str, data: bytes) -> None:
        """Store a part's bytes, whole or not at all."""

    def has(self, part: Part[Any]) -> bool:
        return part.name in self.names()

    def write(self, part: Part[T], value: T) -> None:
        self.save(part.name, part.format.encode(value))

    def read(self, part: Part[T]) -> T:
        """Return a part's value. One that is missing or cannot be decoded raises `DamagedFileError`."""
        try:
            data = self.load(part.name)
        except FileNotFoundError:
            raise DamagedFileError(part.name) from None
        try:
            return part.format.decode(data)
        except MemoryError:
            raise
        except Exception as error:  # The zip, zlib, JSON and Parquet readers each have their own errors.
            raise DamagedFileError(part.name) from error

    def discard_damaged(self, known: str, video: str) -> None:
        """Remove the part that is known to be damaged, and any other: what cut off one often cut off more."""
        for name in sorted(self.names() | {known}):
            try:
                self.read(Part(name, _BY_SUFFIX.get(name.rpartition(".")[2], Format(bytes, bytes))))
                if name != known:
                    continue
            except DamagedFileError:
                pass
            log.warning("The stored part %s of %s is damaged, so that unit is redone.", name, video)
            self.delete(name)


class FolderStore(PartStore):
    """A video's parts in a run's `_work` folder."""

    def __init__(self, run: Location, key: str) -> None:
        self.folder = run / WORK / key

    def names(self) -> set[str]:
        return {name for name in self.folder.files(recursive=False) if not name.startswith(".")}

    def has(self, part: Part[Any]) -> bool:
        return (self.folder / part.name).exists()

    def delete(self, name: str) -> None:
        (self.folder / name).delete()

    def load(self, name: str) -> bytes:
        return (self.folder / name).read()

    def save(self, name: str, data: bytes) -> None:
        (self.folder / name).write(data)


class MemoryStore(PartStore):
    """Parts that live as long as this object. It may start from stored files, which it never changes."""

    def __init__(self, files: Mapping[str, Location] | None = None) -> None:
        self._parts: dict[str, bytes | Location] = dict(files or {})

    def names(self) -> set[str]:
        return set(self._parts)

    def delete(self, name: str) -> None:
        self._parts.pop(name, None)

    def load(self, name: str) -> bytes:
        if name not in self._parts:
            raise FileNotFoundError(name)
        part = self._parts[name]
        return part if isinstance(part, bytes) else part.read()

    def save(self, name: str, data: bytes) -> None:
        self._parts[name] = data


def as_json(kind: Callable[..., T]) -> Format[T]:
    """The format of a dataclass of plain values."""
    return Format(
        lambda value: json.dumps(value, default=dataclasses.asdict).encode(),
        lambda data: kind(**json.loads(data)),
    )


def as_arrays(kind: Callable[..., T], stored_names: Mapping[str, str] | None = None) -> Format[T]:
    """The npz format of a dataclass of arrays. `stored_names` renames fields in the file."""
    in_file = dict(stored_names or {})
    in_class = {stored: name for name, stored in in_file.items()}

    def encode(record: Any) -> bytes:
        fields = {in_file.get(f.name, f.name): getattr(record, f.name) for f in dataclasses.fields(record)}
        np.savez_compressed(buffer := io.BytesIO(), **fields)
        return buffer.getvalue()

    def decode(data: bytes) -> T:
        with np.load(io.BytesIO(data)) as arrays:
            return kind(**{in_class.get(n, n): v if v.ndim else v.item() for n, v in arrays.items()})

    return Format(encode, decode)


def parquet_bytes(table: pa.Table) -> bytes:
    pq.write_table(table, stream := pa.BufferOutputStream())
    return bytes(stream.getvalue())


def parquet_table(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


_BY_SUFFIX: dict[str, Format[Any]] = {
    "json": as_json(dict),
    "npz": as_arrays(dict),
    "parquet": Format(parquet_bytes, parquet_table),
}


# With it, a video opens without being read through.
INDEX = Part("index.npz", as_arrays(VideoIndex, {"end": "duration"}))
