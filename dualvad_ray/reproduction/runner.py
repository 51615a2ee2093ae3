"""Run a table's rows. Work is stored under a hash of its settings, so rows and tables share it."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import pyarrow.compute as pc

from dualvad_ray.config import Settings, flatten, load_settings
from dualvad_ray.distributed.capacity import capacity
from dualvad_ray.distributed.probe import probe_dataset
from dualvad_ray.distributed.qa import build_qa
from dualvad_ray.distributed.train import train
from dualvad_ray.errors import InputError, counted, some
from dualvad_ray.evaluation.evaluate import evaluate
from dualvad_ray.evaluation.readouts import Readout, read_as
from dualvad_ray.io.annotations import read_annotations
from dualvad_ray.io.content import short_hash
from dualvad_ray.io.lists import read_list
from dualvad_ray.io.parts import WORK
from dualvad_ray.io.run import Run
from dualvad_ray.io.storage import Location, Where
from dualvad_ray.probing.weights import with_absolute_paths
from dualvad_ray.reproduction.recipe import (
    RANKING_METRICS,
    Column,
    DatasetFiles,
    Row,
    read_datasets,
    read_recipe,
)

log = logging.getLogger(__name__)

# The settings that leave each kind of work as it is, as prefixes.
SHAPES_NOTHING = (
    *("pools.", "serve.", "evaluation.", "timeline.", "model.batch_clips", "video.threads"),
    *("job.attempts", "job.stall_seconds", "job.wait_seconds", "train.checkpoint_steps"),
    *("teacher.api_key_env", "teacher.requests_per_minute", "teacher.max_requests", "teacher.retries"),
    *("teacher.backoff_seconds", "teacher.timeout_seconds"),
)
ONLY_FOR_PROBING = ("allocation.predict", "allocation.clips_per_minute")
IGNORED = {
    "qa": (*SHAPES_NOTHING, *ONLY_FOR_PROBING, "train."),
    "tuned": (*SHAPES_NOTHING, *ONLY_FOR_PROBING),
    "run": (*SHAPES_NOTHING, "qa.", "teacher.", "train.", "events."),
}


def reproduce(
    recipe: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: Where,
    *,
    configs: Sequence[str] = (),
    overrides: Sequence[str] = (),
    rows: Sequence[str] = (),
    allow_missing: bool = False,
) -> dict[str, Any]:
    """Run a table's rows into `out`, or resume them, and return our figures beside the published ones.

    `configs` and `overrides` apply to every row, before its own settings. `rows` names the only ones to run.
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
    # Whatever can be refused is refused before the first hour is spent.
    settings = [
        with_absolute_paths(load_settings(hardware, *configs, overrides=[*overrides, *row.set]))
        for row in chosen
    ]
    work = {
        name: SharedWork(
            name, datasets[name], Location.of(out) / name, allow_missing, any(row.tuned for row in chosen)
        )
        for name in dict.fromkeys(column.dataset for column in columns.values())
    }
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


class SharedWork:
    """The QA sets, adapters and runs of one dataset. Each is made once, however many cells rest on it."""

    def __init__(
        self, dataset: str, files: DatasetFiles, folder: Location, allow_missing: bool, tunes: bool
    ) -> None:
        self.dataset, self.files, self.folder, self.allow_missing = dataset, files, folder, allow_missing
        if tunes and not (files.train_list and files.test_list):
            raise InputError(f"this table fine-tunes, so {dataset} needs a train_list and a test_list")
        read_annotations(files.annotations)
        for file in filter(None, (files.test_list, files.train_list)):
            read_list(file)
        self._runs: dict[str, Run] = {}
        self._adapters: dict[str, str] = {}
        self._evaluate = cache(self._evaluation)

    def measure(self, row: Row, column: Column, settings: Settings) -> dict[str, Any]:
        """Return a cell: its value, its 95% interval if it has one, and the run that it comes from."""
        run = self._run(settings, row.tuned)
        cell = {"column": column.name, "run": str(run.folder), "interval": None}
        if column.metric in COSTS:
            return cell | {"value": COSTS[column.metric](run)}
        scan = self._run(_screening(settings), tuned=False) if "retrieval" in column.vera else None
        options = settings.evaluation.protocol, settings.timeline.sigma, column.video_score, column.vera
        result = self._evaluate(run, row.read, scan, *options)
        value, interval = result[column.metric], result["intervals"].get(column.metric)
        scale = 100 if column.metric in RANKING_METRICS else 1
        return cell | {
            "value": value and scale * value,
            "interval": interval and [scale * end for end in interval],
        }

    def _evaluation(
        self,
        run: Run,
        readout: Readout,
        scan: Run | None,
        protocol: str,
        sigma: float,
        video_score: str,
        vera: Sequence[str],
    ) -> dict[str, Any]:
        options: dict[str, Any] = {f"vera_{step}": True for step in vera}
        result = evaluate(
            read_as(run, readout),
            self.files.annotations,
            self.files.test_list,
            dataset=self.dataset,
            protocol=protocol,
            sigma=sigma,
            video_score=video_score,
            embeddings=scan,
            allow_missing=self.allow_missing,
            **options,
        )
        if left_out := result["videos_left_out"]:
            log.warning(
                "This leaves out %s of %s, so it is not the paper's test set.",
                counted(left_out, "video"),
                self.dataset,
            )
        return result

    def _run(self, settings: Settings, tuned: bool) -> Run:
        name = _folder_name("run", settings, _folder_name("tuned", settings) if tuned else "")
        if name not in self._runs:
            if tuned:
                settings = settings.replace("model", adapter=self._adapter(settings))
            self._runs[name] = probe_dataset(
                self.files.videos, self.folder / name, settings, only=self.files.test_list
            )
        return self._runs[name]

    def _adapter(self, settings: Settings) -> str:
        if (name := _folder_name("tuned", settings)) not in self._adapters:
            qa, files = self.folder / _folder_name("qa", settings), self.files
            summary = build_qa(files.videos, qa, settings, only=files.train_list, test_list=files.test_list)
            if summary["failed"]:
                log.warning("These videos failed, and are not learnt from: %s.", some(summary["failed"]))
            self._adapters[name] = str(train(qa, self.folder / name, settings))
        return self._adapters[name]


def _folder_name(kind: str, settings: Settings, adapter: str = "") -> str:
    """Only what differs from the defaults counts, so a new setting renames nothing."""
    changed = flatten(settings.model_dump(mode="json", exclude_defaults=True))
    shaping = sorted((key, value) for key, value in changed.items() if not key.startswith(IGNORED[kind]))
    return f"{kind}-{short_hash(repr(shaping), adapter)[:10]}"


def _screening(settings: Settings) -> Settings:
    """Return the settings of a scan that only stores embeddings, on the same hardware."""
    scan = load_settings(
        "scan", overrides={"allocation.clips_per_minute": 0, "cameras.join": False}, count_gpus=None
    )
    same = {section: getattr(settings, section) for section in ("model", "video", "job", "pools")}
    return scan.model_copy(update=same).replace("screen", model=settings.screen.model)


def _frames_per_second(run: Run) -> float | None:
    """Count each frame as often as it is shown, as Probe-VAD does, over the model workers' time."""
    shown, seconds = (
        pc.sum(pc.list_value_length(run.clips["frame_indices"])).as_py(),
        run.info["timings"]["model_seconds"],
    )
    return shown / seconds if shown and seconds else None


def _megabytes(run: Run) -> float:
    return sum(file.size for file in (run.folder / WORK).files().values()) / 1e6


COSTS = {"frames_per_second": _frames_per_second, "megabytes": _megabytes}
