"""Read a stored run."""

from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from dualvad_ray.config import Settings
from dualvad_ray.errors import InputError, first_line
from dualvad_ray.io.storage import Location, Where, read_manifest
from dualvad_ray.io.tables import SCHEMAS

FORMAT_VERSION = 1
MANIFEST = "run.json"


class Run:
    """A run folder. Each table is an Arrow table, read when it is first used."""

    def __init__(self, folder: Where) -> None:
        self.folder = Location.of(folder)
        self.info = read_manifest(self.folder / MANIFEST, "a run", FORMAT_VERSION, ("finished", "settings"))
        self.settings = Settings.model_validate(self.info["settings"])

    @cached_property
    def videos(self) -> pa.Table:
        return self.table("videos")

    @cached_property
    def clips(self) -> pa.Table:
        return self.table("clips").sort_by([("video", "ascending"), ("frame", "ascending")])

    @cached_property
    def timeline(self) -> pa.Table:
        return self.table("timeline")

    @cached_property
    def events(self) -> pa.Table:
        """The events of all videos, highest first."""
        return self.table("events")

    @cached_property
    def segments(self) -> pa.Table:
        return self.table("segments")

    @property
    def failed(self) -> dict[str, str]:
        """Why each failed video failed."""
        return {row["video"]: row["error"] for row in self.videos.to_pylist() if row["status"] == "failed"}

    def table(self, name: str, where: Any = None) -> pa.Table:
        """Read a table, or just the rows that a `pyarrow.compute` expression selects."""
        if not self.info["finished"] and name != "clips":
            raise InputError(f"{self.folder} is not finished: run the same probe command again to resume it")
        folder = self.folder / name
        if name in ("clips", "segments") and not folder.exists():
            return SCHEMAS[name].empty_table()
        try:
            parts = pyarrow.dataset.dataset(folder.path, SCHEMAS[name], "parquet", folder.filesystem)
            return parts.to_table(filter=where)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"cannot read {folder}: {first_line(error)}") from error
