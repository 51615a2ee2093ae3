"""Stage outputs: one small file for each unit of work that a stage has done."""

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

from dualvad_ray.errors import DamagedFileError, InputError
from dualvad_ray.storage import Location
from dualvad_ray.video.footage import VideoIndex

log = logging.getLogger(__name__)

T = TypeVar("T")

WORK = "_work"


@dataclasses.dataclass(frozen=True)
class Format(Generic[T]):
    """How a value becomes the bytes of an output, and back."""

    encode: Callable[[T], bytes]
    decode: Callable[[bytes], T]


@dataclasses.dataclass(frozen=True)
class Output(Generic[T]):
    """A kind of output. Where a video has several, `{}` in the name stands for the unit."""

    name: str
    format: Format[T]

    def of(self, unit: int | str) -> "Output[T]":
        return Output(self.name.format(unit), self.format)

    def matches(self, name: str) -> bool:
        return name.startswith(self.name.partition("{")[0])


class OutputStore(ABC):
    """The outputs of one video. Each is written atomically, so a unit whose output exists is done."""

    @abstractmethod
    def names(self) -> set[str]:
        """Return the names of the outputs that exist now."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove an output, if it exists."""

    @abstractmethod
    def load(self, name: str) -> bytes:
        """Return an output's bytes, or raise FileNotFoundError."""

    @abstractmethod
    def save(self, name: str, data: bytes) -> None:
        """Store an output's bytes, whole or not at all."""

    def has(self, output: Output[Any]) -> bool:
        return output.name in self.names()

    def write(self, output: Output[T], value: T) -> None:
        self.save(output.name, output.format.encode(value))

    def read(self, output: Output[T]) -> T:
        """Return an output's value. One that is missing or cannot be decoded raises `DamagedFileError`."""
        try:
            data = self.load(output.name)
        except FileNotFoundError:
            raise DamagedFileError(output.name) from None
        try:
            return output.format.decode(data)
        except MemoryError:
            raise
        except Exception as error:  # The zip, zlib, JSON and Parquet readers each have their own errors.
            raise DamagedFileError(output.name) from error

    def read_list(self, output: Output[list[T]]) -> list[T]:
        """Return a list that jobs add to. If it is missing or damaged, it is empty and so is made again."""
        try:
            return self.read(output)
        except DamagedFileError:
            return []

    def discard_damaged(self, known: str, video: str) -> None:
        """Remove an output that is known to be damaged, and any other: one fault often damages several."""
        for name in sorted(self.names() | {known}):
            try:
                self.read(Output(name, _BY_SUFFIX.get(name.rpartition(".")[2], Format(bytes, bytes))))
                if name != known:
                    continue
            except DamagedFileError:
                pass
            log.warning("The stored output %s of %s is damaged, so that unit is redone.", name, video)
            self.delete(name)


class FolderStore(OutputStore):
    """A video's outputs in a run's `_work` folder."""

    def __init__(self, run: Location, key: str) -> None:
        self.folder = run / WORK / key

    def names(self) -> set[str]:
        return {name for name in self.folder.files(recursive=False) if not name.startswith(".")}

    def has(self, output: Output[Any]) -> bool:
        return (self.folder / output.name).exists()

    def delete(self, name: str) -> None:
        (self.folder / name).delete()

    def load(self, name: str) -> bytes:
        return (self.folder / name).read()

    def save(self, name: str, data: bytes) -> None:
        (self.folder / name).write(data)


class MemoryStore(OutputStore):
    """Outputs that live as long as this object. It may start from stored files, which it never changes."""

    def __init__(self, files: Mapping[str, Location] | None = None) -> None:
        self._outputs: dict[str, bytes | Location] = dict(files or {})

    def names(self) -> set[str]:
        return set(self._outputs)

    def delete(self, name: str) -> None:
        self._outputs.pop(name, None)

    def load(self, name: str) -> bytes:
        if name not in self._outputs:
            raise FileNotFoundError(name)
        output = self._outputs[name]
        return output if isinstance(output, bytes) else output.read()

    def save(self, name: str, data: bytes) -> None:
        self._outputs[name] = data


JSON: Format[Any] = Format(lambda value: json.dumps(value).encode(), json.loads)


def as_json(kind: Callable[..., T]) -> Format[T]:
    """The format of a dataclass of plain values."""
    return Format(
        lambda value: json.dumps(value, default=dataclasses.asdict).encode(),
        lambda data: kind(**json.loads(data)),
    )


def as_arrays(kind: Callable[..., T], stored_names: Mapping[str, str] | None = None) -> Format[T]:
    """The npz format of a dataclass or dict of arrays. `stored_names` renames fields in the file."""
    in_file = dict(stored_names or {})
    in_class = {stored: name for name, stored in in_file.items()}

    def encode(record: Any) -> bytes:
        values = (
            record
            if isinstance(record, dict)
            else {f.name: getattr(record, f.name) for f in dataclasses.fields(record)}
        )
        fields = {in_file.get(name, name): value for name, value in values.items()}
        np.savez_compressed(buffer := io.BytesIO(), **fields)
        return buffer.getvalue()

    def decode(data: bytes) -> T:
        with np.load(io.BytesIO(data)) as arrays:
            return kind(**{in_class.get(n, n): v if v.ndim else v.item() for n, v in arrays.items()})

    return Format(encode, decode)


Arrays = dict[str, Any]  # numpy arrays, and perhaps a few scalars, by name
ARRAYS: Format[Arrays] = as_arrays(dict)


def parquet_bytes(table: pa.Table) -> bytes:
    pq.write_table(table, stream := pa.BufferOutputStream())
    return bytes(stream.getvalue())


def parquet_table(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


_BY_SUFFIX: dict[str, Format[Any]] = {
    "json": JSON,
    "npz": ARRAYS,
    "parquet": Format(parquet_bytes, parquet_table),
}


# With it, a video opens without being read through.
INDEX = Output("index.npz", as_arrays(VideoIndex, {"end": "duration"}))


def require_work_folder(run: Location) -> None:
    if not (run / WORK).exists():
        raise InputError(
            f"{run} has no {WORK} folder, so it can be read but its tables cannot be rebuilt: "
            "restore that folder or use a new --out"
        )
