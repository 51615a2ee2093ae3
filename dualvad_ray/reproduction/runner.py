"""Run a table's rows, and put our figures beside the published ones."""

import logging
import os
from collections.abc import Sequence
from itertools import product
from typing import Any

from dualvad_ray.config import load_settings
from dualvad_ray.distributed.capacity import capacity
from dualvad_ray.errors import InputError
from dualvad_ray.reproduction.recipe import (
    Row,
    read_datasets,
    read_recipe,
)
from dualvad_ray.reproduction.shared_work import SharedWork
from dualvad_ray.storage import Location, Where
from dualvad_ray.vlm.weights import with_absolute_paths
from dualvad_ray.wording import some

log = logging.getLogger(__name__)


def reproduce(
    recipe: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: Where,
    *,
    configs: Sequence[str] = (),
    overrides: Sequence[str] = (),
    rows: Sequence[str] = (),
    allow_missing: bool = False,
    dry_run: bool = False,
    trial: bool = False,
) -> dict[str, Any]:
    """Run a table's rows into `out`, or resume them, and return our figures beside the published ones.

    `configs` and `overrides` apply to every row, before its own settings. `rows` names the only ones to run.
    A `dry_run` only lists the work that is left, and a `trial` also estimates its time.
    """
    table, datasets = read_recipe(recipe), read_datasets(data)
    columns = {at: column for at, column in enumerate(table.columns) if column.dataset in datasets}
    if lacking := {column.dataset for column in table.columns} - datasets.keys():
        if not columns:
            raise InputError(f"this table needs {some(lacking)}, which {data} does not name")
        log.warning("%s does not name %s, so those columns are left out.", data, some(lacking))
    chosen, configs = _chosen(table.rows, rows), [*table.config, *configs]
    common = load_settings(*configs, overrides=overrides, count_gpus=lambda: capacity().gpus_for_the_preset())
    hardware = "gpu" if common.model.device == "cuda" else "cpu"
    settings = [
        with_absolute_paths(load_settings(hardware, *configs, overrides=[*overrides, *row.set]))
        for row in chosen
    ]
    work = {
        name: SharedWork(name, datasets[name], Location.of(out) / name, common.timeline, allow_missing)
        for name in dict.fromkeys(column.dataset for column in columns.values())
    }
    for (row, own), column in product(zip(chosen, settings, strict=True), columns.values()):
        work[column.dataset].check(row, column, own)
    if dry_run or trial:
        left = [
            {"row": row.name, **planned._asdict()}
            for (row, own), column in product(zip(chosen, settings, strict=True), columns.values())
            for planned in work[column.dataset].forecast(row, column, own, trial)
        ]
        return {"title": table.title, "left": left}
    results = []
    for number, (row, own) in enumerate(zip(chosen, settings, strict=True), 1):
        log.info("Row %d of %d: %s", number, len(chosen), row.name)
        cells = [
            work[column.dataset].measure(row, column, own)
            | {"published": row.published[at] if row.published else None}
            for at, column in columns.items()
        ]
        results.append({"name": row.name, "cells": cells})
    names = [column.name for column in columns.values()]
    return {
        "title": table.title,
        "note": table.note,
        "model": common.model.name,
        "columns": names,
        "rows": results,
    }


def _chosen(rows: Sequence[Row], names: Sequence[str]) -> list[Row]:
    wanted = {name.casefold() for name in names}
    if unknown := wanted - {row.name.casefold() for row in rows}:
        raise InputError(
            f"the table has no row {min(unknown)!r}, only: {'; '.join(row.name for row in rows)}"
        )
    return [row for row in rows if not wanted or row.name.casefold() in wanted]
