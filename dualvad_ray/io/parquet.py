"""Parquet tables that users bring."""

import pyarrow as pa
import pyarrow.parquet as pq

from dualvad_ray.errors import InputError, first_line
from dualvad_ray.io.storage import Location, Where
from dualvad_ray.io.text import column_name


def read_parquet(file: Where, columns: tuple[str, ...]) -> pa.Table:
    """Return the named columns of a Parquet file or folder, whatever their letter case."""
    location = Location.of(file)
    try:
        table = pq.read_table(location.path, filesystem=location.filesystem)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {file} as Parquet: {first_line(error)}") from error
    return named_columns(table, columns, file)


def named_columns(table: pa.Table, columns: tuple[str, ...], file: object) -> pa.Table:
    """Return some columns of a table, whatever their letter case. `file` names it in an error."""
    table = table.rename_columns([column_name(name) for name in table.column_names])
    for column in columns:
        if table.column_names.count(column) != 1 or table[column].null_count:
            raise InputError(f"{file} needs one column {column.replace(' ', '_')}, with no empty cell")
    return table.select(list(columns))


def is_parquet(file: Where) -> bool:
    return Location.of(file).name.lower().endswith((".parquet", ".pq")) or Location.of(file).is_folder()
