"""Write, check and move the files of shards, for the job that holds a run."""

import time
import uuid
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.io import version_1
from dualvad_ray.io.parts import parquet_bytes
from dualvad_ray.io.shards import CATALOG, PEAKS, SPARE, WAITING, Shard, TableFile
from dualvad_ray.io.storage import Location
from dualvad_ray.io.tables import SCHEMAS

TABLES = (*SCHEMAS, CATALOG, WAITING, PEAKS)
SPARE_SECONDS = 600  # A reader has this long to finish with a state that is no longer the published one.


def write_shard(run: Location, tables: Mapping[str, pa.Table], rest_from: Shard | None = None) -> Shard:
    """Write the tables as spare files. `rest_from` is a shard whose other files stay as they are."""
    shard = Shard() if rest_from is None else Shard.from_json(rest_from.to_json())
    name = f"part-{time.time_ns():x}-{uuid.uuid4().hex[:8]}.parquet"
    for table, rows in tables.items():
        data = parquet_bytes(rows)
        shard.files[table] = TableFile(table, name, len(data))
        shard.files[table].spare(run).write(data)
        if table == "videos":
            shard.videos = len(rows)
        elif table == "timeline":
            shard.steps = len(rows)
        elif table == PEAKS:
            shard.highest_peak = pc.max(rows["peak_score"]).as_py()
    return shard


def damaged_files(run: Location, shards: Iterable[Shard]) -> dict[Shard, TableFile]:
    """Return the shards with a file that is missing or has another size than it was written with."""
    sizes = {
        (run / folder / name): info.size
        for folder in (*TABLES, SPARE)
        for name, info in (run / folder).files().items()
    }
    return {
        shard: file
        for shard in shards
        for file in shard.files.values()
        if sizes.get(file.published(run), sizes.get(file.spare(run))) != file.size
    }


def put_in_place(run: Location, shards: Iterable[Shard]) -> None:
    """Make the tables' folders hold exactly the published files, and clear out old spare ones."""
    published = {(file.table, file.name): file for shard in shards for file in shard.files.values()}
    for table in TABLES:
        for name in (run / table).files(recursive=False):
            if published.pop((table, name), None):
                continue
            if name.endswith(".tmp") or version_1.CLIPS_FILE.fullmatch(name):  # These are copied to `_work`.
                (run / table / name).delete()
            elif name.startswith("part-"):
                (run / table / name).move_to(TableFile(table, name).spare(run))
    for file in published.values():
        file.spare(run).move_to(file.published(run))
    for name, info in (run / SPARE).files().items():
        if time.time() - info.mtime_ns / 1e9 > SPARE_SECONDS:
            (run / SPARE / name).delete()
