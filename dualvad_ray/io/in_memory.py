"""Tables that a caller holds in memory: a pandas or Polars DataFrame, or an Arrow table."""

from typing import Any, Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.csv

from dualvad_ray.errors import InputError, first_line

NAME = "the given table"


@runtime_checkable
class TableLike(Protocol):
    """Whatever gives its rows to Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def as_arrow(table: TableLike) -> pa.Table:
    try:
        return pa.table(table)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"cannot read {NAME}: {first_line(error)}") from error


def as_csv(table: TableLike) -> str:
    """Return the text that a file of the table would hold."""
    try:
        pyarrow.csv.write_csv(as_arrow(table), stream := pa.BufferOutputStream())
    except pa.ArrowException as error:
        raise InputError(f"{NAME} should hold only text and numbers: {first_line(error)}") from error
    return bytes(stream.getvalue()).decode()
