"""Tables that users bring: Parquet files, and pandas, Polars or Arrow tables in memory."""

from typing import Any, Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from dualvad_ray.datasets.text import column_name
from dualvad_ray.errors import InputError, first_line
from dualvad_ray.storage import Location, Where

IN_MEMORY = "the given table"


def read_parquet(file: Where) -> pa.Table:
    """Read a Parquet file, or a folder of them."""
    location = Location.of(file)
    try:
        return pq.read_table(location.path, filesystem=location.filesystem)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {file} as Parquet: {first_line(error)}") from error


def named_columns(table: pa.Table, columns: tuple[str, ...], file: object) -> pa.Table:
    """Return some columns of a table, whatever their letter case. `file` names it in an error."""
    table = table.rename_columns([column_name(name) for name in table.column_names])
    for column in columns:
        if table.column_names.count(column) != 1 or table[column].null_count:
            raise InputError(f"{file} needs one column {column.replace(' ', '_')}, with no empty cell")
    return table.select(list(columns))


def is_parquet(file: Where) -> bool:
    return Location.of(file).name.lower().endswith((".parquet", ".pq")) or Location.of(file).is_folder()


@runtime_checkable
class TableLike(Protocol):
    """Whatever gives its rows to Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def as_arrow(table: TableLike) -> pa.Table:
    try:
        return pa.table(table)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"cannot read {IN_MEMORY}: {first_line(error)}") from error


def as_csv(table: TableLike) -> str:
    """Return the text that a file of the table would hold."""
    try:
        pyarrow.csv.write_csv(as_arrow(table), stream := pa.BufferOutputStream())
    except pa.ArrowException as error:
        raise InputError(f"{IN_MEMORY} should hold only text and numbers: {first_line(error)}") from error
    return bytes(stream.getvalue()).decode()
