"""Write a run: open or create its folder, and keep each video's committed parts."""

import dataclasses
import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dualvad_ray.config import Settings
from dualvad_ray.io.run import FORMAT_VERSION, MANIFEST
from dualvad_ray.io.sources import VideoFile
from dualvad_ray.io.storage import Location

T = TypeVar("T")

WORK = "_work"


@dataclasses.dataclass(frozen=True)
class VideoWork:
    """One video's parts. Each is written once and atomically, so a part that exists is whole."""

    run: Location
    video: VideoFile

    def __truediv__(self, name: str) -> Location:
        return self.run / WORK / self.video.key / name

    def clips(self, part: str) -> Location:
        return self.run / "clips" / f"{self.video.key}-{part}.parquet"

    def fail(self, reason: str) -> None:
        (self / "failed.json").write_json({"error": reason})

    def why_failed(self) -> str:
        return str((self / "failed.json").read_json()["error"])


def committed(run: Location) -> dict[str, set[str]]:
    """List the whole run at once: for each video's key, its work files and its parts of `clips/`."""
    parts = defaultdict(set)
    for folder, separator in ((WORK, "/"), ("clips", "-")):
        for path in (run / folder).files():
            key, _, name = path.partition(separator)
            if name:
                parts[key].add(name if folder == WORK else f"clips/{name.removesuffix('.parquet')}")
    return parts


def discard(run: Location, key: str, parts: set[str]) -> None:
    for part in parts:
        if part.startswith("clips/"):
            (run / "clips" / f"{key}-{part.removeprefix('clips/')}.parquet").delete()
    (run / WORK / key).delete()


def write_manifest(run: Location, settings: Settings, finished: bool, **details: Any) -> None:
    dumped = settings.model_dump(mode="json")
    (run / MANIFEST).write_json(
        {"format_version": FORMAT_VERSION, "finished": finished, **details, "settings": dumped}
    )


def read_videos(folder: Location) -> list[VideoFile]:
    file = folder / WORK / "videos.json"
    return [VideoFile(*fields) for fields in file.read_json()] if file.exists() else []


def write_videos(folder: Location, videos: Sequence[VideoFile]) -> None:
    (folder / WORK / "videos.json").write(
        json.dumps([dataclasses.astuple(video) for video in videos]).encode()
    )


def write_table(file: Location, table: pa.Table, note: Mapping[str, Any] | None = None) -> None:
    """Write a Parquet file. The note travels in it, so both are committed together."""
    with file.writing() as stream:
        pq.write_table(table.replace_schema_metadata(note and {"dualvad": json.dumps(note)}), stream)


def read_table(file: Location) -> tuple[pa.Table, dict[str, Any]]:
    table = pq.ParquetFile(pa.BufferReader(file.read())).read(use_threads=False)
    return table.replace_schema_metadata(None), json.loads(table.schema.metadata[b"dualvad"])


def write_arrays(file: Location, record: Any) -> None:
    """Store a dataclass of arrays and plain values."""
    buffer = io.BytesIO()
    np.savez_compressed(
        buffer, **{field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    )
    file.write(buffer.getvalue())


def read_arrays(file: Location, kind: type[T]) -> T:
    with np.load(io.BytesIO(file.read())) as arrays:
        return kind(**{name: value if value.ndim else value.item() for name, value in arrays.items()})
